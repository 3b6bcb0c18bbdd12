//! `eventfan dead`.

use anyhow::{Result, bail, ensure};
use eventfan_engine::{DeadLetter, Rate, Recovered, Replayed, drop_letters, replay_letters};
use serde_json::json;

use crate::dead::Selection;
use crate::invocation::Invocation;
use crate::output::{plain, say};
use crate::{dead, output};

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
        let app = invocation.app()?;
        let (Self::List(selection)
        | Self::Show(selection)
        | Self::Replay { selection, .. }
        | Self::Drop { selection, .. }) = &self;
        let letters = dead::find(&app.kafka, selection).await?;
        if letters.is_empty()
            && let Some(sink) = &selection.sink
        {
            // The letters of a sink that has left the config are still found. With none, it may be a typo.
            app.engine.sinks.named(sink)?;
        }
        if let Some(id) = selection
            .ids
            .iter()
            .find(|id| !letters.iter().any(|letter| letter.id.starts_with(*id)))
        {
            bail!("found no dead letter whose id starts with `{id}`; see `eventfan dead list`");
        }
        let actor = invocation.actor();
        let bar = || output::progress_bar(letters.len() as u64);
        match self {
            Self::List(_) => list(&letters, invocation.json),
            Self::Replay { dry_run: true, .. } => rehearse("replay", &letters, invocation.json),
            Self::Drop { dry_run: true, .. } => rehearse("drop", &letters, invocation.json),
            Self::Show(_) if invocation.json => Ok(output::json_lines(&letters)?),
            Self::Show(_) => letters.iter().try_for_each(show),
            Self::Replay { rate, .. } => {
                let bar = bar();
                let replayed =
                    replay_letters(&app.engine, &letters, rate, &actor, &|| bar.inc(1)).await?;
                bar.finish_and_clear();
                summarize(replayed, invocation.json)
            }
            Self::Drop { selection, all, .. } => {
                ensure!(
                    all || !selection.is_everything(),
                    "say which dead letters to drop, or pass --all"
                );
                let bar = bar();
                drop_letters(&app.engine, &letters, &actor, &|| bar.inc(1)).await?;
                bar.finish_and_clear();
                Ok(if invocation.json {
                    say!("{}", json!({ "dropped": letters.len() }))
                } else {
                    say!("Dropped {}.", letters.len())
                }?)
            }
        }
    }
}

fn list(letters: &[DeadLetter], json: bool) -> Result<()> {
    let cells = |letter: &DeadLetter| {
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
    Ok(match letters {
        _ if json => output::json_lines(letters),
        [] => say!("No dead letters."),
        _ => output::table(
            ["ID", "REFUSED", "SINK", "EVENT", "CAUSE"],
            letters.iter().map(cells),
        ),
    }?)
}

fn rehearse(verb: &str, letters: &[DeadLetter], json: bool) -> Result<()> {
    list(letters, json)?;
    if !json {
        say!("Would {verb} {}.", letters.len())?;
    }
    Ok(())
}

fn show(letter: &DeadLetter) -> Result<()> {
    let text = |bytes: Option<&[u8]>| {
        bytes.map_or("(none)".into(), |bytes| {
            String::from_utf8_lossy(bytes).into_owned()
        })
    };
    let record = letter.as_record();
    let mut fields = vec![
        ("id", letter.id.clone()),
        ("refused", output::time(letter.time)),
        ("cause", letter.cause.clone()),
    ];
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
        problems.join("; ")
    );
    ensure!(
        refused + unrouted == 0,
        "{refused} were refused again, and {unrouted} are unreadable or have no route today; see `eventfan dead list`"
    );
    Ok(())
}
