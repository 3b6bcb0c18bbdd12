//! `eventfan audit search`.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;

use anyhow::{Result, anyhow, ensure};
use chrono::SecondsFormat;
use eventfan_audit::Reader;
use eventfan_core::Event;
use eventfan_core::store::{Group, Grouping, Hit, Query};
use eventfan_json as json;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use serde_json::json;

use crate::history::{CountBy, Filter};
use crate::invocation::Invocation;
use crate::output;
use crate::output::say;

const TABLE_ROWS: usize = 50;
const FOLLOW_BACKLOG: usize = 10;
const CSV_HEAD: [&str; 7] = ["time", "type", "source", "id", "subject", "case", "event"];

/// Find events, newest first
///
/// A terminal gets a table. A pipe gets every match, as one CloudEvent a line.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan audit search jose muller --since 7d\n  \
    eventfan audit search --type '#.ContractCreatedEvent' --where data.planId=Gold\n  \
    eventfan audit search --since 2027-01-01 --csv > events.csv\n  eventfan audit search --count-by day"
)]
pub struct Search {
    #[command(flatten)]
    filter: Filter,
    /// At most this many [default: 50 in a table, 10 before following, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Print counts instead of events
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["follow", "limit"])]
    count_by: Option<CountBy>,
    /// Go on printing matches as they are stored, oldest first
    #[arg(long, short)]
    follow: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Table,
    Json,
    Csv,
}

impl Search {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        ensure!(
            !(self.csv && invocation.json),
            "give either --csv or --json"
        );
        let format = match self.csv {
            true => Format::Csv,
            false if invocation.json || !io::stdout().is_terminal() => Format::Json,
            false => Format::Table,
        };
        let query = self
            .filter
            .into_query()
            .map_err(|problem| anyhow!(problem))?;
        let history = invocation.history()?;
        if let Some(by) = self.count_by {
            return print_counts(history.count(&query, by.into()).await?, by, format);
        }
        if self.follow {
            print_head(format)?;
            return history
                .follow(&query, self.limit.unwrap_or(FOLLOW_BACKLOG), |hits| {
                    print(hits, format)
                })
                .await;
        }
        match format {
            Format::Table => print_table(&history, &query, self.limit.unwrap_or(TABLE_ROWS)).await,
            _ => export(&history, &query, self.limit.unwrap_or(usize::MAX), format).await,
        }
    }
}

async fn print_table(history: &Reader, query: &Query, limit: usize) -> Result<()> {
    let rows = history
        .pages(query, limit.saturating_add(1))
        .map_ok(|page| page.iter().map(row).collect::<Vec<_>>());
    let rows = rows.try_concat().await?;
    if rows.is_empty() {
        return Ok(say!("No event matches.")?);
    }
    let has_more = rows.len() > limit;
    output::table(
        ["TIME", "TYPE", "ID", "CASE", "ABOUT"],
        rows.into_iter().take(limit),
    )?;
    if has_more {
        say!("\nThese are the newest {limit}. Raise --limit, or add --json or --csv for all.")?;
    }
    Ok(())
}

async fn export(history: &Reader, query: &Query, limit: usize, format: Format) -> Result<()> {
    let mut pages = pin!(history.pages(query, limit));
    let mut bar = ProgressBar::hidden();
    if io::stderr().is_terminal() && !io::stdout().is_terminal() {
        let total: u64 = history
            .count(query, Grouping::Type)
            .await?
            .iter()
            .map(|(_, count)| count)
            .sum();
        bar = output::progress_bar(total.min(limit as u64));
    }
    print_head(format)?;
    while let Some(page) = pages.try_next().await? {
        print(&page, format)?;
        bar.inc(page.len() as u64);
    }
    Ok(())
}

fn print_head(format: Format) -> Result<()> {
    if format == Format::Csv {
        print_csv([CSV_HEAD.map(String::from)])
    } else {
        Ok(())
    }
}

fn print(hits: &[Hit], format: Format) -> Result<()> {
    let lines: String = match format {
        Format::Csv => return print_csv(hits.iter().map(csv_row)),
        Format::Json => hits
            .iter()
            .flat_map(|hit| [json::one_line(hit.json.trim()), "\n".into()])
            .collect(),
        Format::Table => hits
            .iter()
            .map(|hit| output::plain(&row(hit).join("  ")) + "\n")
            .collect(),
    };
    Ok(io::stdout().write_all(lines.as_bytes())?)
}

fn print_counts(counts: Vec<(Group, u64)>, by: CountBy, format: Format) -> Result<()> {
    let name = match by {
        CountBy::Type => "type",
        CountBy::Day => "day",
    };
    let counts = counts.into_iter().map(|(group, count)| match group {
        Group::Type(ty) => (ty, count),
        Group::Time(day) => (day.date_naive().to_string(), count),
    });
    let cells = |(group, count): (String, u64)| [group, count.to_string()];
    match format {
        Format::Table => Ok(output::table(
            [&name.to_uppercase(), "COUNT"],
            counts.map(cells),
        )?),
        Format::Json => Ok(output::json_lines(
            counts.map(|(group, count)| json!({ name: group, "count": count })),
        )?),
        Format::Csv => print_csv(
            [[name.into(), "count".into()]]
                .into_iter()
                .chain(counts.map(cells)),
        ),
    }
}

fn print_csv<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    // A spreadsheet would run such a cell as a formula.
    let inert = |cell: String| {
        if cell.trim_start().starts_with(['=', '+', '-', '@']) {
            format!("'{cell}")
        } else {
            cell
        }
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter()
        .try_for_each(|row| writer.write_record(row.map(inert)))?;
    Ok(io::stdout().write_all(&writer.into_inner()?)?)
}

/// The text of these attributes, which a damaged entry lacks.
fn attributes<const N: usize>(hit: &Hit, names: [&str; N]) -> [String; N] {
    let event = Event::parse(&hit.json).ok();
    names.map(|name| {
        event
            .as_ref()
            .and_then(|event| event.attribute(name))
            .unwrap_or_default()
            .into()
    })
}

fn csv_row(hit: &Hit) -> [String; 7] {
    let [ty, source, id, subject] = attributes(hit, ["type", "source", "id", "subject"]);
    let time = hit.time.to_rfc3339_opts(SecondsFormat::Millis, true);
    let case = hit.case.clone().unwrap_or_default();
    [
        time,
        ty,
        source,
        id,
        subject,
        case,
        json::one_line(&hit.json).into(),
    ]
}

fn row(hit: &Hit) -> [String; 5] {
    let cut =
        |text: &str, width| console::truncate_str(&output::plain(text), width, "…").into_owned();
    let [ty, id, data] = attributes(hit, ["type", "id", "data"]);
    // Activity goes by what it tells of, and its own id is long and says nothing.
    let (id, about) = if hit.is_activity {
        ("-".into(), eventfan_audit::Step::from(hit.clone()).detail)
    } else {
        (id, data)
    };
    let case = hit.case.as_deref().unwrap_or_default();
    [
        output::time(hit.time),
        cut(eventfan_audit::short_type(&ty), 48),
        cut(&id, 40),
        cut(case, 40),
        cut(&about, 300),
    ]
}
