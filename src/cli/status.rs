//! `eventfan status`.

use anyhow::Result;
use serde::Serialize;

use super::{Invocation, output};
use crate::App;
use crate::dead;
use crate::engine::{GroupProgress, ends_of, unasked_history};
use crate::kafka::Offsets;
use crate::sink_handle::SinkHandle;

/// Show each sink's lag, health and dead letters, over all workers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eventfan status\n  eventfan status --json | jq 'select(.lag > 1000)'")]
pub struct Status;

#[derive(Serialize)]
struct Row<'a> {
    sink: &'a str,
    kind: &'a str,
    state: &'a str,
    workers: usize,
    lag: u64,
    dead: usize,
    cause: Option<String>,
}

impl Status {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        app.kafka.check_input_topics().await?;
        let ends = ends_of(&app, &app.all_topics()).await?;
        let dead = dead::count_by_sink(&app).await?;
        let mut rows = futures::future::try_join_all(app.sinks().iter().map(|sink| row(&app, sink, &ends))).await?;
        for row in &mut rows {
            row.dead = dead.get(&Some(row.sink.into())).copied().unwrap_or(0);
        }
        if invocation.json {
            return Ok(output::json_lines(rows)?);
        }
        let cells = |row: Row| {
            let [workers, dead] = [row.workers, row.dead].map(|count| count.to_string());
            [
                row.sink.into(),
                row.kind.into(),
                row.state.into(),
                workers,
                row.lag.to_string(),
                dead,
                row.cause.unwrap_or_default(),
            ]
        };
        output::table(["SINK", "KIND", "STATE", "WORKERS", "LAG", "DEAD", "CAUSE"], rows.into_iter().map(cells))?;
        if let Some(count) = dead.get(&None) {
            output::say!("\nUnreadable records: {count}. See `eventfan dead list`.")?;
        }
        Ok(())
    }
}

async fn row<'a>(app: &'a App, sink: &'a SinkHandle, ends: &Offsets) -> Result<Row<'a>> {
    let (group, topics) = (app.config.group(&sink.name), app.topics_of(&sink.name));
    let workers = app.kafka.inspector()?.members(group).await?;
    let progress = GroupProgress::of(app, sink)?.read(ends).await?;
    let state = match workers {
        _ if topics.is_empty() => "no routes",
        _ if app.routing().is_paused(&sink.name) => "paused",
        _ if !unasked_history(app, sink, &topics).await?.is_empty() => "needs start",
        0 => "stopped",
        _ if progress.failure.is_some() => "failing",
        _ => "running",
    };
    let (lag, cause) = (progress.lag, progress.failure);
    Ok(Row { sink: &sink.name, kind: &sink.settings.kind, state, workers, lag, dead: 0, cause })
}
