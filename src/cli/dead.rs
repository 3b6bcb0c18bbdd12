//! `eventfan dead`.

use anyhow::{Result, bail, ensure};
use eventfan_engine::{DeadLetter, Omitted, Rate, Sinks};
use serde_json::json;

use super::waiting::{Submitter, Waiting};
use crate::config::Need;
use crate::dead::{Cutoff, DeadIndex, Depth, Order, Selection, Worklist};
use crate::invocation::Invocation;
use crate::jobs::{View, Work};
use crate::output;
use crate::output::{plain, say};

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
        /// At most this many, within each sink's own rate: 50, 50/s, 600/m
        #[arg(long)]
        rate: Option<Rate>,
        /// List them, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        waiting: Waiting,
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
        #[command(flatten)]
        waiting: Waiting,
    },
}

impl Dead {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let json = invocation.json;
        match self {
            Self::List(selection) => list(&Letters::read(invocation, selection).await?, json),
            Self::Show(selection) => {
                let letters = Letters::read(invocation, selection).await?;
                match json {
                    true => list(&letters, true),
                    false => letters.whole().try_for_each(|letter| show(&letter?)),
                }
            }
            Self::Replay {
                selection,
                dry_run: true,
                ..
            } => {
                let letters = Letters::read(invocation, selection).await?;
                rehearse("replay", &letters, letters.count_held()?, json)
            }
            Self::Drop {
                selection,
                dry_run: true,
                ..
            } => rehearse(
                "drop",
                &Letters::read(invocation, selection).await?,
                0,
                json,
            ),
            Self::Replay {
                selection,
                rate,
                waiting,
                ..
            } => {
                let submitter = submitter_for(invocation, &selection).await?;
                let work = Work::DeadReplay(selection);
                let Some(job) = submitter.perform(work, rate, waiting).await? else {
                    return Ok(());
                };
                match json {
                    true => output::json_lines([job.recovered])?,
                    false => say!("Delivered and cleared {}.", job.recovered.delivered)?,
                }
                conclude(&job)
            }
            Self::Drop {
                selection,
                all,
                waiting,
                ..
            } => {
                ensure!(
                    all || !selection.is_everything(),
                    "say which dead letters to drop, or pass --all"
                );
                let submitter = submitter_for(invocation, &selection).await?;
                let work = Work::DeadDrop(selection);
                let Some(job) = submitter.perform(work, None, waiting).await? else {
                    return Ok(());
                };
                match json {
                    true => say!("{}", json!({ "dropped": job.dropped }))?,
                    false => say!("Dropped {}.", job.dropped)?,
                }
                conclude(&job)
            }
        }
    }
}

async fn submitter_for<'a>(
    invocation: &'a Invocation,
    selection: &Selection,
) -> Result<Submitter<'a>> {
    let submitter = Submitter::connect(invocation).await?;
    let sinks = submitter.app.engine.sinks();
    let selection = selection.clone().under_all_names(&sinks);
    let check = move |index: &DeadIndex| check_for_typos(index, &selection, &sinks);
    submitter.dead.ask(check).await?;
    Ok(submitter)
}

fn check_for_typos(index: &DeadIndex, selection: &Selection, sinks: &Sinks) -> Result<()> {
    // The letters of a sink that has left the config are still found.
    if let Some(sink) = &selection.sink
        && index.count(selection)? == 0
    {
        sinks.named(sink)?;
    }
    for id in &selection.ids {
        let one = Selection {
            ids: vec![id.clone()],
            ..selection.clone()
        };
        ensure!(
            index.count(&one)? > 0,
            "found no dead letter whose id starts with `{id}`; see `eventfan dead list`"
        );
    }
    Ok(())
}

fn conclude(job: &View) -> Result<()> {
    if let Some(trouble) = job.trouble() {
        bail!(trouble);
    }
    if job.handled < job.total {
        let others = job.total - job.handled;
        tracing::warn!(
            "{others} of the letters are not counted: another job came to them first, or a worker crashed"
        );
    }
    Ok(())
}

/// The selected letters. Only one is in memory at a time.
struct Letters {
    index: DeadIndex,
    rows: Vec<i64>,
    selection: Selection,
    sinks: Sinks,
}

impl Letters {
    async fn read(invocation: &Invocation, selection: Selection) -> Result<Self> {
        let app = invocation.app_with(&[Need::Kafka])?;
        let sinks = app.engine.sinks();
        let selection = selection.under_all_names(&sinks);
        let index = DeadIndex::read(&app.kafka, Depth::Records).await?;
        check_for_typos(&index, &selection, &sinks)?;
        Ok(Self {
            rows: index.find(&selection, Order::AsRecords, 0, usize::MAX)?,
            index,
            selection,
            sinks,
        })
    }

    fn whole(&self) -> impl Iterator<Item = Result<DeadLetter>> {
        self.rows.iter().map(|row| self.index.letter(*row))
    }

    /// How many a replay would leave behind an earlier letter.
    fn count_held(&self) -> Result<u64> {
        let cutoff = Cutoff::Refused(self.index.newest_time()?);
        let list = Worklist::new(&self.index, &self.selection, cutoff, &self.sinks)?;
        let (_, held) = list.counts()?;
        Ok(held)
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

fn rehearse(verb: &str, letters: &Letters, held: u64, json: bool) -> Result<()> {
    list(letters, json)?;
    if json {
        return Ok(());
    }
    say!("Would {verb} {}.", letters.rows.len() as u64 - held)?;
    if held > 0 {
        say!("{held} would stay behind an earlier letter of the same case or key.")?;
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
