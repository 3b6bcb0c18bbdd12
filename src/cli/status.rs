//! `eventfan status`.

use std::time::Duration;

use anyhow::Result;
use eventfan_approval::{Approval, State};
use serde::Serialize;

use crate::app::App;
use crate::config::Need;
use crate::dead::{DeadIndex, Depth};
use crate::deployment::{Backlogs, Overview, SinkOverview, WorkerOverview};
use crate::invocation::Invocation;
use crate::output::{self, say};

/// A store that is down must not hide what Kafka knows.
const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// Show each sink's lag, health, parked deliveries and dead letters, and the workers that run them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan status\n  eventfan status --json | jq 'select(.lag > 1000)'\n  eventfan status --workers --json"
)]
pub struct Status {
    /// Show only the workers. With --json, they are shown only if this is given
    #[arg(long)]
    workers: bool,
}

#[derive(Serialize)]
struct Row {
    sink: String,
    kind: String,
    state: &'static str,
    workers: usize,
    lag: Option<u64>,
    parked: Option<usize>,
    dead: Option<usize>,
    cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<ApprovalCounts>,
}

/// A count is unknown if the store does not answer.
#[derive(Serialize)]
struct ApprovalCounts {
    pending: Option<u64>,
    failed: Option<u64>,
}

impl Status {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[Need::Kafka])?;
        let (kafka, control) = (&app.kafka, &app.control);
        kafka.check_input_topics().await?;
        let (dead, ()) = tokio::try_join!(
            DeadIndex::read(kafka, Depth::Summaries),
            control.connect_and_listen()
        )?;
        let dead = dead.count_by_sink()?;
        let generation = control.generation_in_effect(&app.engine.routing()).await?;
        let backlogs = Backlogs::read(kafka, control, &generation).await?;
        let overview = Overview::new(&control.table(), &generation, &backlogs, Some(&dead));
        match (self.workers, invocation.json) {
            (true, true) => return Ok(output::json_lines(overview.workers)?),
            (true, false) => return print_workers(&overview.workers),
            (false, _) => {}
        }

        let mut rows = Vec::new();
        for sink in overview.sinks {
            rows.push(Row::of(&app, sink).await);
        }
        if invocation.json {
            return Ok(output::json_lines(rows)?);
        }
        print_sinks(&rows)?;
        for (sink, count) in &overview.dead_of_former_sinks {
            say!(
                "\nDead letters of {}, which is no longer a sink: {count}.",
                output::plain(sink)
            )?;
        }
        if let Some(count) = dead.get(&None) {
            say!("\nUnreadable records: {count}. See `eventfan dead list`.")?;
        }
        say!()?;
        print_workers(&overview.workers)
    }
}

impl Row {
    async fn of(app: &App, sink: SinkOverview) -> Self {
        let sinks = app.engine.sinks();
        let approval = sinks
            .named(&sink.name)
            .ok()
            .and_then(|sink| sink.downcast::<Approval>());
        let approvals = match approval {
            Some(approval) => Some(approvals_of(&approval).await),
            None => None,
        };
        Self {
            sink: sink.name,
            kind: sink.kind,
            state: sink.state,
            workers: sink.workers,
            lag: sink.lag,
            parked: sink.parked,
            dead: sink.dead,
            cause: sink.cause,
            approvals,
        }
    }
}

fn print_sinks(rows: &[Row]) -> Result<()> {
    let cells = |row: &Row| {
        [
            row.sink.clone(),
            row.kind.clone(),
            row.state.into(),
            row.workers.to_string(),
            or_unknown(row.lag),
            or_unknown(row.parked),
            or_unknown(row.dead),
            row.cause.clone().unwrap_or_default(),
        ]
    };
    let head = [
        "SINK", "KIND", "STATE", "WORKERS", "LAG", "PARKED", "DEAD", "CAUSE",
    ];
    output::table(head, rows.iter().map(cells))?;
    for row in rows {
        if let Some(ApprovalCounts { pending, failed }) = row.approvals {
            say!(
                "\nApprovals of {}: {} pending, {} failed.",
                row.sink,
                or_unknown(pending),
                or_unknown(failed)
            )?;
        }
    }
    Ok(())
}

fn print_workers(workers: &[WorkerOverview]) -> Result<()> {
    if workers.is_empty() {
        return Ok(say!("No worker runs.")?);
    }
    let cells = |worker: &WorkerOverview| {
        [
            worker.worker.clone(),
            worker.state.into(),
            worker.version.clone(),
            worker.generation.clone(),
            worker.partitions.to_string(),
            output::time(worker.started),
        ]
    };
    let head = [
        "WORKER",
        "STATE",
        "VERSION",
        "GENERATION",
        "PARTITIONS",
        "STARTED",
    ];
    output::table(head, workers.iter().map(cells))
}

async fn approvals_of(sink: &Approval) -> ApprovalCounts {
    let count = async |state| {
        tokio::time::timeout(STORE_PATIENCE, sink.count(state))
            .await
            .ok()?
            .ok()
    };
    let (pending, failed) = tokio::join!(count(State::Pending), count(State::Failed));
    ApprovalCounts { pending, failed }
}

fn or_unknown(count: Option<impl ToString>) -> String {
    count.map_or("?".into(), |count| count.to_string())
}
