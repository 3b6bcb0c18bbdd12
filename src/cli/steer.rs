//! `eventfan pause`, `resume` and `skip`.

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_core::time::parse_moment_or_ago;
use serde_json::json;

use crate::app::App;
use crate::config::Need;
use crate::deployment::{Operator, Skipped};
use crate::invocation::Invocation;
use crate::output::{self, say};

/// Stop calling a sink, on every worker, until `resume`
///
/// Its events wait in Kafka. Calls that are under way finish.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eventfan pause crm")]
pub struct Pause {
    sink: String,
}

/// Let a paused sink go on, on every worker
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eventfan resume crm")]
pub struct Resume {
    sink: String,
}

/// Have a sink pass over its backlog up to a time, on every worker
///
/// What is parked for the skipped records becomes dead letters. `replay` delivers skipped events after all.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan skip mail --until 2h --dry-run\n  eventfan skip mail --until 2027-01-31T09:00:00Z\n  eventfan skip mail --until now"
)]
pub struct Skip {
    sink: String,
    /// Go on with the records written at or after this time: now, 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    until: DateTime<Utc>,
    /// Count the records, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Pause {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        set_paused(invocation, &self.sink, true).await
    }
}

impl Resume {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        set_paused(invocation, &self.sink, false).await
    }
}

impl Skip {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[Need::Kafka])?;
        let actor = invocation.actor();
        let operator = operator(&app, &actor).await?;
        let skipped = operator.skip(&self.sink, self.until, self.dry_run).await?;
        if invocation.json {
            return Ok(output::json_lines([skipped])?);
        }
        self.describe(&skipped)
    }

    fn describe(&self, skipped: &Skipped) -> Result<()> {
        let sink = &self.sink;
        let until = output::time(self.until);
        if skipped.is_nothing() {
            return Ok(say!(
                "Nothing to skip: {sink} has finished all records before {until}."
            )?);
        }
        if !skipped.ranges.is_empty() {
            let rows = skipped.ranges.iter().map(|range| {
                let [from, to] = [range.from, range.to].map(|offset| offset.to_string());
                [range.topic.clone(), range.partition.to_string(), from, to]
            });
            output::table(["TOPIC", "PARTITION", "FROM", "GOES ON AT"], rows)?;
        }
        let will = if self.dry_run { "would" } else { "will" };
        say!(
            "{sink} {will} go on from {until}. Records skipped: {}.",
            skipped.records
        )?;
        if skipped.parked > 0 {
            say!(
                "Parked deliveries that {will} become dead letters: {}.",
                skipped.parked
            )?;
        }
        Ok(())
    }
}

async fn set_paused(invocation: &Invocation, sink: &str, is_paused: bool) -> Result<()> {
    let app = invocation.app_with(&[Need::Kafka])?;
    let actor = invocation.actor();
    let has_changed = operator(&app, &actor)
        .await?
        .set_paused(sink, is_paused)
        .await?;
    let line = match (is_paused, has_changed) {
        _ if invocation.json => {
            json!({ "sink": sink, "paused": is_paused, "changed": has_changed }).to_string()
        }
        (true, true) => {
            format!("Paused {sink}. Its events wait in Kafka until `eventfan resume {sink}`.")
        }
        (true, false) => format!("{sink} is paused already."),
        (false, true) => format!("Resumed {sink}."),
        (false, false) => format!("{sink} is not paused."),
    };
    Ok(say!("{line}")?)
}

async fn operator<'a>(app: &'a App, name: &'a str) -> Result<Operator<'a>> {
    app.kafka.check_input_topics().await?;
    app.control.connect_and_listen().await?;
    Ok(Operator {
        name,
        kafka: &app.kafka,
        control: &app.control,
        engine: &app.engine,
    })
}
