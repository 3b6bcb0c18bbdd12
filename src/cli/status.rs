//! `eventfan status`.

use std::time::Duration;

use anyhow::Result;
use eventfan_approval::{Approval, State};
use eventfan_engine::{Offsets, SinkClient};
use serde::Serialize;

use crate::app::App;
use crate::consumer::{GroupProgress, unasked_history};
use crate::invocation::Invocation;
use crate::{dead, output};

/// A store that is down must not hide what Kafka knows.
const STORE_PATIENCE: Duration = Duration::from_secs(5);

/// Show each sink's lag, health and dead letters, over all workers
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
        let app = invocation.app()?;
        app.kafka.check_input_topics().await?;
        let ends = app.kafka.ends_of(&app.kafka.routed_topics()).await?;
        let dead = dead::count_by_sink(&app.kafka).await?;
        let mut rows = futures::future::try_join_all(
            app.engine.sinks.iter().map(|sink| row(&app, sink, &ends)),
        )
        .await?;
        for row in &mut rows {
            row.dead = dead.get(&Some(row.sink.into())).copied().unwrap_or(0);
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
                row.dead.to_string(),
                row.cause.clone().unwrap_or_default(),
            ]
        };
        output::table(
            ["SINK", "KIND", "STATE", "WORKERS", "LAG", "DEAD", "CAUSE"],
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

async fn row<'a>(app: &'a App, sink: &'a SinkClient, ends: &Offsets) -> Result<Row<'a>> {
    let group = app.kafka.group(&sink.name);
    let topics = app.topics_of(&sink.name);
    let workers = app.kafka.inspector()?.members(group).await.ok();
    let progress = GroupProgress::of(&app.kafka, &app.engine.routing(), sink)?
        .read(ends)
        .await?;
    let state = match workers {
        _ if topics.is_empty() && !is_called(app, &sink.name) => "no routes",
        _ if sink.is_paused() => "paused",
        _ if topics.is_empty() => "called",
        _ if !unasked_history(&app.kafka, sink, &topics).await?.is_empty() => "needs start",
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
