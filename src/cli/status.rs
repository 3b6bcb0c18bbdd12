//! `eventfan status`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use eventfan_approval::{Approval, State};
use eventfan_engine::{Offsets, SinkClient};
use serde::Serialize;

use crate::app::App;
use crate::config::Need;
use crate::consumer::{progress_of, unasked_history};
use crate::dead::{DeadIndex, Depth};
use crate::invocation::Invocation;
use crate::output;

/// A store that is down must not hide what Kafka knows.
const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// Show each sink's lag, health, parked deliveries and dead letters, over all workers
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan status\n  eventfan status --json | jq 'select(.lag > 1000)'"
)]
pub struct Status;

#[derive(Serialize)]
struct Row<'a> {
    sink: &'a str,
    kind: &'a str,
    state: &'a str,
    /// Unknown if the broker does not list groups.
    workers: Option<usize>,
    lag: u64,
    parked: usize,
    dead: usize,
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
        app.kafka.check_input_topics().await?;
        let ends = app.kafka.ends_of(&app.kafka.routed_topics()).await?;
        let dead = DeadIndex::read(&app.kafka, Depth::Summaries)
            .await?
            .count_by_sink()?;
        let sinks: Vec<_> = app.engine.sinks.iter().cloned().collect();
        let unasked = unasked_history(&app.kafka, &app.engine.routing(), &sinks).await?;
        let mut rows = Vec::new();
        for (sink, unasked) in sinks.iter().zip(unasked) {
            let mut row = row(&app, sink, &ends, !unasked.is_empty()).await?;
            row.dead = dead.get(&Some(sink.name.clone())).copied().unwrap_or(0);
            rows.push(row);
        }
        if invocation.json {
            return Ok(output::json_lines(rows)?);
        }
        let cells = |row: &Row| {
            [
                row.sink.into(),
                row.kind.into(),
                row.state.into(),
                or_unknown(row.workers),
                row.lag.to_string(),
                row.parked.to_string(),
                row.dead.to_string(),
                row.cause.clone().unwrap_or_default(),
            ]
        };
        output::table(
            [
                "SINK", "KIND", "STATE", "WORKERS", "LAG", "PARKED", "DEAD", "CAUSE",
            ],
            rows.iter().map(cells),
        )?;
        for row in &rows {
            if let Some(ApprovalCounts { pending, failed }) = row.approvals {
                output::say!(
                    "\nApprovals of {}: {} pending, {} failed.",
                    row.sink,
                    or_unknown(pending),
                    or_unknown(failed)
                )?;
            }
        }
        if let Some(count) = dead.get(&None) {
            output::say!("\nUnreadable records: {count}. See `eventfan dead list`.")?;
        }
        Ok(())
    }
}

async fn row<'a>(
    app: &'a App,
    sink: &'a Arc<SinkClient>,
    ends: &Offsets,
    needs_start: bool,
) -> Result<Row<'a>> {
    let topics = app.topics_of(&sink.name);
    let workers = if topics.is_empty() {
        Some(0)
    } else {
        app.kafka.workers_in(&sink.settings.group).await
    };
    let progress = progress_of(&app.kafka, &app.engine.routing(), sink, ends).await?;
    let state = match workers {
        _ if topics.is_empty() && !is_called(app, &sink.name) => "no routes",
        _ if sink.is_paused() => "paused",
        _ if topics.is_empty() => "called",
        _ if needs_start => "needs start",
        Some(0) => "stopped",
        _ if progress.failure.is_some() => "failing",
        Some(_) => "running",
        None => "unknown",
    };
    let lag = progress.lag;
    let cause = progress.failure;
    let approvals = match sink.downcast::<Approval>() {
        Some(sink) => Some(approvals_of(&sink).await),
        None => None,
    };
    Ok(Row {
        sink: &sink.name,
        kind: &sink.settings.kind,
        state,
        workers,
        lag,
        parked: progress.parked,
        dead: 0,
        cause,
        approvals,
    })
}

/// Whether a lookup or another sink calls it.
fn is_called(app: &App, name: &str) -> bool {
    app.config
        .lookups
        .values()
        .any(|lookup| lookup.call == name)
        || app
            .engine
            .sinks
            .iter()
            .flat_map(|caller| caller.call_sites())
            .any(|site| site.sink == name)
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
