//! `eventfan dead`.

use std::ops::Range;

use anyhow::{Result, ensure};
use eventfan_engine::{
    DeadLetter, Omitted, Rate, Recovered, Replayed, drop_letters, replay_letters,
};
use serde_json::json;

use crate::config::Need;
use crate::dead::{DeadIndex, Depth, Order, Selection};
use crate::invocation::Invocation;
use crate::output;
use crate::output::{plain, say};

/// Letters are replayed or dropped this many at a time, or fewer if they are larger than that together.
const CHUNK_LETTERS: usize = 50_000;
const CHUNK_BYTES: usize = 64 << 20;

/// List, show, replay or drop dead letters
#[derive(clap::Subcommand)]
pub enum Dead {
    /// List dead letters, in their records' order
    #[command(
        after_help = "Examples:\n  eventfan dead list\n  eventfan dead list --sink crm --since 2h --cause 400"
    )]
    List(Selection),
    /// Show dead letters whole, with the receiver's own error and the record
    #[command(after_help = "Example:\n  eventfan dead show 3fa85f64")]
    Show(Selection),
    /// Deliver dead letters again, in key order and with their ids, and clear those that succeed
    #[command(
        after_help = "Examples:\n  eventfan dead replay --sink crm --since 3h --dry-run\n  eventfan dead replay --sink crm --rate 50/s"
    )]
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// At most this many: 50, 50/s, 600/m [default: the sink's rate]
        #[arg(long)]
        rate: Option<Rate>,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Clear dead letters without delivering them
    #[command(
        after_help = "Examples:\n  eventfan dead drop 3fa85f64\n  eventfan dead drop --sink mail --cause 'unknown user'"
    )]
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Drop every dead letter
        #[arg(long)]
        all: bool,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

impl Dead {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = match self {
            Self::Replay { dry_run: false, .. } => invocation.app()?,
            Self::Drop { dry_run: false, .. } => {
                invocation.app_with(&[Need::Kafka, Need::Masks])?
            }
            _ => invocation.app_with(&[Need::Kafka])?,
        };
        let (Self::List(selection)
        | Self::Show(selection)
        | Self::Replay { selection, .. }
        | Self::Drop { selection, .. }) = &self;
        let index = DeadIndex::read(&app.kafka, Depth::Records).await?;
        let letters = Letters {
            rows: index.find(selection, Order::AsRecords, 0, usize::MAX)?,
            index,
        };
        if letters.rows.is_empty()
            && let Some(sink) = &selection.sink
        {
            // The letters of a sink that has left the config are still found. With none, it may be a typo.
            app.engine.sinks().named(sink)?;
        }
        for id in &selection.ids {
            let one = Selection {
                ids: vec![id.clone()],
                ..selection.clone()
            };
            ensure!(
                letters.index.count(&one)? > 0,
                "found no dead letter whose id starts with `{id}`; see `eventfan dead list`"
            );
        }
        let actor = invocation.actor();
        let bar = || output::progress_bar(letters.rows.len() as u64);
        match self {
            Self::List(_) => list(&letters, invocation.json),
            Self::Replay { dry_run: true, .. } => rehearse("replay", &letters, invocation.json),
            Self::Drop { dry_run: true, .. } => rehearse("drop", &letters, invocation.json),
            Self::Show(_) if invocation.json => list(&letters, true),
            Self::Show(_) => letters.whole().try_for_each(|letter| show(&letter?)),
            Self::Replay { rate, .. } => {
                let bar = bar();
                let mut replayed = Replayed::default();
                for rows in letters.chunks()? {
                    let chunk = letters.read(rows)?;
                    replay_letters(
                        &app.engine,
                        &chunk,
                        rate,
                        &actor,
                        &|| bar.inc(1),
                        &mut replayed,
                    )
                    .await?;
                }
                bar.finish_and_clear();
                summarize(replayed, invocation.json)
            }
            Self::Drop { selection, all, .. } => {
                ensure!(
                    all || !selection.is_everything(),
                    "say which dead letters to drop, or pass --all"
                );
                let bar = bar();
                for rows in letters.chunks()? {
                    drop_letters(&app.engine, &letters.read(rows)?, &actor, &|| bar.inc(1)).await?;
                }
                bar.finish_and_clear();
                Ok(if invocation.json {
                    say!("{}", json!({ "dropped": letters.rows.len() }))
                } else {
                    say!("Dropped {}.", letters.rows.len())
                }?)
            }
        }
    }
}

/// The selected letters. Only a few are in memory at a time.
struct Letters {
    index: DeadIndex,
    rows: Vec<i64>,
}

impl Letters {
    fn whole(&self) -> impl Iterator<Item = Result<DeadLetter>> {
        self.rows.iter().map(|row| self.index.letter(*row))
    }

    fn read(&self, rows: Range<usize>) -> Result<Vec<DeadLetter>> {
        self.rows[rows]
            .iter()
            .map(|row| self.index.letter(*row))
            .collect()
    }

    fn chunks(&self) -> Result<Vec<Range<usize>>> {
        let mut chunks = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (place, row) in self.rows.iter().enumerate() {
            bytes += self.index.size(*row)?;
            let end = place + 1;
            if end == self.rows.len() || end - start == CHUNK_LETTERS || bytes >= CHUNK_BYTES {
                chunks.push(start..end);
                start = end;
                bytes = 0;
            }
        }
        Ok(chunks)
    }
}

fn list(letters: &Letters, json: bool) -> Result<()> {
    if json {
        return letters
            .whole()
            .try_for_each(|letter| Ok(output::json_lines([letter?])?));
    }
    if letters.rows.is_empty() {
        return Ok(say!("No dead letters.")?);
    }
    let cells = |letter: DeadLetter<Omitted>| {
        let (sink, event) = match &letter.delivery {
            Some(refused) => (
                refused.sink.clone(),
                format!(
                    "{} {}",
                    refused.event.ty.rsplit('.').next().unwrap_or_default(),
                    refused.event.id
                ),
            ),
            None => ("(unreadable)".into(), letter.position.to_string()),
        };
        [
            format!("{:.12}", letter.id),
            output::time(letter.time),
            sink,
            format!("{event:.60}"),
            letter.cause.clone(),
        ]
    };
    let rows = letters
        .rows
        .iter()
        .map(|row| letters.index.summary(*row).map(cells));
    output::long_table(["ID", "REFUSED", "SINK", "EVENT", "CAUSE"], rows)
}

fn rehearse(verb: &str, letters: &Letters, json: bool) -> Result<()> {
    list(letters, json)?;
    if !json {
        say!("Would {verb} {}.", letters.rows.len())?;
    }
    Ok(())
}

fn show(letter: &DeadLetter) -> Result<()> {
    show_fields(letter, vec![("refused", output::time(letter.time))])
}

/// Prints a letter, or a parked delivery in the form of one.
pub fn show_fields(letter: &DeadLetter, times: Vec<(&str, String)>) -> Result<()> {
    let text = |bytes: Option<&[u8]>| {
        bytes.map_or("(none)".into(), |bytes| {
            String::from_utf8_lossy(bytes).into_owned()
        })
    };
    let record = letter.as_record();
    let mut fields = vec![("id", letter.id.clone())];
    fields.extend(times);
    fields.push(("cause", letter.cause.clone()));
    if let Some(refused) = &letter.delivery {
        fields.extend([
            ("sink", refused.sink.clone()),
            ("route", refused.route.clone()),
            ("attempts", refused.attempts.to_string()),
        ]);
        fields.extend(
            refused
                .recipient
                .clone()
                .map(|recipient| ("recipient", recipient)),
        );
        fields.extend(refused.case.clone().map(|case| ("case", case)));
        fields.extend(refused.subject.clone().map(|subject| ("subject", subject)));
    }
    fields.extend([
        ("position", letter.position.to_string()),
        ("key", text(record.key)),
    ]);
    fields.extend(
        record
            .headers
            .iter()
            .map(|(name, value)| ("header", format!("{name}: {}", text(*value)))),
    );
    fields.push(("value", text(record.value)));
    fields
        .iter()
        .try_for_each(|(name, value)| say!("{name:<10} {}", plain(value)))?;
    Ok(say!()?)
}

fn summarize(
    Replayed {
        recovered,
        problems,
    }: Replayed,
    json: bool,
) -> Result<()> {
    let Recovered {
        delivered,
        refused,
        unrouted,
    } = recovered;
    if json {
        output::json_lines([recovered])
    } else {
        say!("Delivered and cleared {delivered}.")
    }?;
    ensure!(
        problems.is_empty(),
        "some letters stay: {}",
        problems.into_values().collect::<Vec<_>>().join("; ")
    );
    ensure!(
        refused + unrouted == 0,
        "{refused} were refused again, and {unrouted} are unreadable or have no route today; see `eventfan dead list`"
    );
    Ok(())
}
