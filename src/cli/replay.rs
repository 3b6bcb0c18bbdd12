//! `eventfan replay`.

use anyhow::{Result, bail};
use eventfan_engine::{Rate, Recovered};
use serde_json::json;

use super::waiting::{Submitter, Waiting};
use crate::invocation::Invocation;
use crate::jobs::{self, Span, Work};
use crate::output::{self, say};

/// Send a time range of events to one sink again, by today's routes
///
/// It is a job that a worker runs, or this command if none does. Deliveries keep their ids, and no committed offset changes.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan replay --sink crm --since 2h --dry-run\n  \
    eventfan replay --sink crm --since 2027-01-31T09:00Z --until 2027-01-31T11:00Z --rate 100/s"
)]
pub struct Replay {
    #[command(flatten)]
    span: Span,
    /// At most this many, within the sink's own rate: 50, 50/s, 600/m
    #[arg(long)]
    rate: Option<Rate>,
    /// Count the deliveries, and make none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Replay {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        if self.dry_run {
            return rehearse(&self.span, invocation).await;
        }
        let submitter = Submitter::connect(invocation).await?;
        submitter.app.kafka.check_input_topics().await?;
        let work = Work::Replay(self.span.clone());
        let Some(job) = submitter.perform(work, self.rate, self.waiting).await? else {
            return Ok(());
        };
        let Recovered {
            delivered, refused, ..
        } = job.recovered;
        match invocation.json {
            true => output::json_lines([json!({ "delivered": delivered, "refused": refused })])?,
            false => say!("Delivered {delivered} to {}.", self.span.sink)?,
        }
        match job.trouble() {
            Some(trouble) => bail!(trouble),
            None => Ok(()),
        }
    }
}

async fn rehearse(span: &Span, invocation: &Invocation) -> Result<()> {
    let app = invocation.app()?;
    app.engine.sinks().named(&span.sink)?;
    app.kafka.check_input_topics().await?;
    let bar = output::progress_bar(0);
    let on_record = |total| {
        bar.set_length(total);
        bar.inc(1);
    };
    let planned = jobs::count_deliveries(&app.kafka, &app.engine, span, on_record).await?;
    bar.finish_and_clear();
    match planned {
        _ if invocation.json => say!("{}", json!({ "planned": planned }))?,
        1 => say!("Would make 1 delivery to {}.", span.sink)?,
        _ => say!("Would make {planned} deliveries to {}.", span.sink)?,
    }
    Ok(())
}
