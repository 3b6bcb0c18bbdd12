//! `eventfan audit verify`.

use std::io;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use eventfan_audit::{Audit, Finding};
use eventfan_core::time::parse_moment_or_ago;

use super::verification::{Difference, Summary, Unchecked, Verification};
use crate::config::Need;
use crate::invocation::Invocation;
use crate::output;
use crate::output::say;

/// Compare the history with what Kafka still retains, and name missing and altered events
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan audit verify\n  eventfan audit verify --since 7d --repair"
)]
pub struct Verify {
    /// Only records written from this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    since: Option<DateTime<Utc>>,
    /// Store the missing events
    #[arg(long)]
    repair: bool,
}

impl Verify {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app =
            invocation.app_with(&[Need::Kafka, Need::Store, Need::Masks, Need::Sinks("audit")])?;
        let all = app.engine.sinks();
        let sinks: Vec<_> = all
            .of_kind::<Audit>()
            .filter(|(name, _)| !app.topics_of(name).is_empty())
            .collect();
        ensure!(
            !sinks.is_empty(),
            "no route leads to a sink of kind `audit`"
        );
        let mut missing = 0;
        let mut altered = 0;
        let mut removed_topics = Vec::new();
        for sink in sinks {
            let mut verification = Verification::start(&app, sink, self.since, self.repair).await?;
            let bar = output::progress_bar(verification.reader.total());
            while let Some(differences) = verification.next().await? {
                // A closed pipe must not turn a difference into success.
                let _ = bar.suspend(|| print_differences(differences, invocation.json));
                bar.set_position(verification.read);
            }
            bar.finish_and_clear();
            let summary = verification.summary;
            missing += summary.missing - summary.repaired;
            altered += summary.altered;
            let removed = summary
                .unchecked
                .iter()
                .filter(|(_, why)| **why == Unchecked::AllRemoved);
            removed_topics.extend(removed.map(|(topic, _)| topic.clone()));
            let _ = if invocation.json {
                output::json_lines([summary])
            } else {
                print_summary(&summary)
            };
        }
        if self.repair {
            app.store.refresh().await?;
        }
        let hint = if missing > 0 {
            "; --repair stores the missing ones"
        } else {
            ""
        };
        ensure!(
            missing + altered == 0,
            "the history differs from Kafka: {missing} missing, {altered} altered{hint}"
        );
        ensure!(
            removed_topics.is_empty(),
            "nothing of {} could be checked",
            removed_topics.join(", ")
        );
        Ok(())
    }
}

fn print_differences(differences: Vec<Difference>, json: bool) -> io::Result<()> {
    if json {
        return output::json_lines(differences);
    }
    differences.into_iter().try_for_each(
        |Difference {
             finding,
             source,
             id,
             ty,
             position,
             repaired,
         }| {
            let word = match finding {
                _ if repaired => "repaired",
                Finding::Altered => "altered",
                _ => "missing",
            };
            say!(
                "{}",
                output::plain(&format!("{word}  {ty} {id} from {source} at {position}"))
            )
        },
    )
}

fn print_summary(
    Summary {
        checked,
        missing,
        altered,
        repaired,
        pending,
        expired,
        back_to,
        unchecked,
    }: &Summary,
) -> io::Result<()> {
    let others = [
        (repaired, "repaired"),
        (pending, "still on their way"),
        (expired, "older than `retain`"),
    ];
    let others: String = others
        .iter()
        .filter(|(count, _)| **count > 0)
        .map(|(count, what)| format!(", {count} {what}"))
        .collect();
    say!("Checked {checked} events: {missing} missing, {altered} altered{others}.")?;
    for (topic, time) in back_to {
        say!("{topic} was checked back to {}.", output::time(*time))?;
    }
    for (topic, why) in unchecked {
        let why = match why {
            Unchecked::AllRemoved => "Kafka retains none of its records",
            Unchecked::Empty => "it has never held a record",
            Unchecked::NoneInRange => "it has no record in the time that was asked for",
        };
        say!("{topic} was not checked: {why}.")?;
    }
    Ok(())
}
