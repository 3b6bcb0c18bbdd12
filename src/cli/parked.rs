//! `eventfan parked`.

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use eventfan_engine::{Loaded, Loading, OrderKind, Parked, copy_of};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::dead::show_fields;
use crate::app::App;
use crate::config::Need;
use crate::invocation::Invocation;
use crate::output::{self, say};

/// How many orders are on their way to Kafka at a time.
const ORDERS_AT_ONCE: usize = 1000;

/// List, show, retry or give up deliveries that wait for another attempt
#[derive(clap::Subcommand)]
pub enum ParkedCommand {
    /// List parked deliveries, in their records' order: what waits, why, and until when
    #[command(
        after_help = "Examples:\n  eventfan parked list\n  eventfan parked list --sink crm --cause 404"
    )]
    List(Filter),
    /// Show parked deliveries whole, with their records
    #[command(after_help = "Example:\n  eventfan parked show 3fa85f64")]
    Show(Filter),
    /// Have the workers try parked deliveries now, each key's in order
    #[command(after_help = "Example:\n  eventfan parked retry --sink crm")]
    Retry {
        #[command(flatten)]
        filter: Filter,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Have the workers make dead letters of parked deliveries, so that those behind them go on
    #[command(
        after_help = "Examples:\n  eventfan parked give-up 3fa85f64\n  eventfan parked give-up --sink crm --cause 404"
    )]
    GiveUp {
        #[command(flatten)]
        filter: Filter,
        /// Give up every parked delivery
        #[arg(long)]
        all: bool,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// Every filter that is given must hold.
#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Deliveries by id, or by the start of it
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Waiting for this sink
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    sink: Option<String>,
    /// Sent by this route: its `name`, or else its first pattern
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    route: Option<String>,
    /// Of the events with this id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    event: Option<String>,
    /// Of this case
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    case: Option<String>,
    /// Whose cause holds this text, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    cause: Option<String>,
}

impl Filter {
    fn nothing_found(&self) -> &'static str {
        if *self == Self::default() {
            "No parked deliveries."
        } else {
            "No parked deliveries match."
        }
    }
    fn matches(&self, row: &Parked) -> bool {
        let is = |wanted: &Option<String>, value: Option<&String>| {
            wanted.is_none() || wanted.as_ref() == value
        };
        let has_cause =
            |cause: &String| row.reason().to_lowercase().contains(&cause.to_lowercase());
        (self.ids.is_empty() || self.ids.iter().any(|start| starts_with(row, start)))
            && is(&self.route, Some(&row.delivery.route))
            && is(&self.event, Some(&row.delivery.event.id))
            && is(&self.case, row.delivery.case.as_ref())
            && self.cause.as_ref().is_none_or(has_cause)
    }
}

fn starts_with(row: &Parked, start: &str) -> bool {
    !start.is_empty() && row.id.starts_with(start)
}

/// What is parked, and the filter to read it through.
struct Table<'a> {
    loading: Loading,
    filter: &'a Filter,
}

impl ParkedCommand {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[Need::Kafka])?;
        let (Self::List(filter)
        | Self::Show(filter)
        | Self::Retry { filter, .. }
        | Self::GiveUp { filter, .. }) = &self;
        if let Self::GiveUp {
            all: false,
            dry_run: false,
            ..
        } = self
        {
            ensure!(
                *filter != Filter::default(),
                "say which deliveries to give up, or pass --all"
            );
        }
        let table = Table::read(&app, filter).await?;
        match self {
            Self::List(_)
            | Self::Retry { dry_run: true, .. }
            | Self::GiveUp { dry_run: true, .. } => table.list(invocation.json),
            Self::Show(_) => table.show(invocation.json),
            Self::Retry { .. } => table.order(&app, OrderKind::Retry, invocation).await,
            Self::GiveUp { .. } => table.order(&app, OrderKind::GiveUp, invocation).await,
        }
    }
}

impl<'a> Table<'a> {
    async fn read(app: &App, filter: &'a Filter) -> Result<Self> {
        let mut loading = Loading::default();
        let mut reader = app
            .kafka
            .reader(std::slice::from_ref(&app.kafka.parked_topic), None)
            .await?;
        let sink = filter.sink.as_deref();
        while let Some(read) = reader
            .next(|record, _| loading.read(record, |key| sink.is_none_or(|sink| key.sink == sink)))
            .await?
        {
            read?;
        }
        if let Some(sink) = sink.filter(|_| loading.0.is_empty()) {
            // What is parked for a sink that has left the config is still found. With nothing, it may be a typo.
            app.engine.sinks().named(sink)?;
        }

        let table = Self { loading, filter };
        let mut unmatched: Vec<_> = filter.ids.iter().collect();
        for found in table.selected().take_while(|_| !filter.ids.is_empty()) {
            let (_, row) = found?;
            unmatched.retain(|start| !starts_with(&row, start));
        }
        if let Some(id) = unmatched.first() {
            anyhow::bail!(
                "found no parked delivery whose id starts with `{id}`; see `eventfan parked list`"
            );
        }
        Ok(table)
    }

    fn selected(&self) -> impl Iterator<Item = Result<(&Loaded, Parked)>> {
        let all = self
            .loading
            .0
            .values()
            .flat_map(|loaded| loaded.deliveries().map(move |row| Ok((loaded, row?))));
        all.filter(|found: &Result<(_, Parked)>| {
            found
                .as_ref()
                .map_or(true, |(_, row)| self.filter.matches(row))
        })
    }

    fn list(&self, json: bool) -> Result<()> {
        let mut rows = self.selected().map(|found| Ok(found?.1)).peekable();
        if json {
            return rows.try_for_each(|row: Result<_>| Ok(output::json_lines([describe(&row?)])?));
        }
        if rows.peek().is_none() {
            return Ok(say!("{}", self.filter.nothing_found())?);
        }
        let cells = |row: Parked| {
            let event = &row.delivery.event;
            let event = format!(
                "{} {}",
                event.ty.rsplit('.').next().unwrap_or_default(),
                event.id
            );
            [
                format!("{:.12}", row.id),
                output::time(row.since),
                row.delivery.sink.clone(),
                format!("{event:.60}"),
                row.delivery.attempts.to_string(),
                row.due().map_or("-".into(), output::time),
                row.reason().into(),
            ]
        };
        output::long_table(
            ["ID", "SINCE", "SINK", "EVENT", "ATTEMPTS", "NEXT", "CAUSE"],
            rows.map(|row| row.map(cells)),
        )
    }

    fn show(&self, json: bool) -> Result<()> {
        for found in self.selected() {
            let (loaded, row) = found?;
            let original = copy_of(&loaded.lot, &row)?.unwrap_or_default();
            if json {
                let mut described = describe(&row);
                described["record"] = json!(original);
                output::json_lines([described])?;
                continue;
            }
            let mut times = vec![("since", output::time(row.since))];
            times.extend(row.due().map(|due| ("next", output::time(due))));
            show_fields(
                &row.as_letter(row.since, row.reason()).with_record(original),
                times,
            )?;
        }
        Ok(())
    }

    async fn order(&self, app: &App, kind: OrderKind, invocation: &Invocation) -> Result<()> {
        let actor = invocation.actor();
        let mut count = 0;
        // A delivery has one row for its order, so a retry would take the place of a give-up that still waits.
        let is_given_up = |(loaded, row): &(&Loaded, Parked)| {
            let order = loaded.orders.get(&(row.slip.offset, row.slip.mark));
            order.is_some_and(|order| order.kind == OrderKind::GiveUp)
        };
        let is_left_out =
            |found: &Result<_>| kind == OrderKind::Retry && found.as_ref().is_ok_and(is_given_up);
        let mut selected = self
            .selected()
            .filter(|found| !is_left_out(found))
            .peekable();
        while selected.peek().is_some() {
            let mut sending = Vec::new();
            for found in selected.by_ref().take(ORDERS_AT_ONCE) {
                sending.push(
                    app.engine
                        .journal
                        .send_parked(&found?.1.order(kind, &actor)),
                );
            }
            count += try_join_all(sending)
                .await
                .context("cannot write to Kafka")?
                .len();
        }
        if invocation.json {
            return Ok(say!("{}", json!({ "asked": count }))?);
        }
        let noun = if count == 1 { "delivery" } else { "deliveries" };
        Ok(match kind {
            _ if count == 0 => say!("{}", self.filter.nothing_found()),
            OrderKind::Retry => say!(
                "Asked the workers to try {count} {noun} as soon as the sink and each key's order allow."
            ),
            OrderKind::GiveUp => say!(
                "Asked the workers to give up {count} {noun}. They do so within seconds, or when they next run."
            ),
        }?)
    }
}

/// With the names that a dead letter has.
fn describe(row: &Parked) -> Value {
    let mut fields = json!(row.delivery);
    fields["id"] = json!(row.id);
    fields["since"] = json!(row.since);
    fields["next"] = json!(row.due());
    fields["cause"] = json!(row.reason());
    fields["position"] = json!(row.position);
    fields
}
