//! `eventfan replay`.

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use eventfan_core::time::parse_moment_or_ago;
use eventfan_core::{Pattern, Position};
use eventfan_decode::Record;
use eventfan_engine::{Rate, Tally, Task};
use serde_json::json;

use crate::invocation::Invocation;
use crate::output;
use crate::output::say;

/// So many refusals with no success between them are taken for an outage, which must not fill the dead letters.
const OUTAGE: u64 = 2000;

/// Send a time range of events to one sink again, by today's routes
///
/// Workers can keep running. Deliveries keep their ids, and no committed offset changes.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan replay --sink crm --since 2h --dry-run\n  \
    eventfan replay --sink crm --since 2027-01-31T09:00Z --until 2027-01-31T11:00Z --rate 100/s"
)]
pub struct Replay {
    /// The sink
    #[arg(long)]
    sink: String,
    /// Records written at or after this time: 2h, 2027-01-31, 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    since: DateTime<Utc>,
    /// Records written before this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_moment_or_ago)]
    until: Option<DateTime<Utc>>,
    /// Only events of this type pattern
    #[arg(long = "type", value_name = "PATTERN")]
    ty: Option<Pattern>,
    /// Only this route's deliveries: its `name`, or else its first pattern
    #[arg(long)]
    route: Option<String>,
    /// At most this many: 50, 50/s, 600/m [default: the sink's rate]
    #[arg(long)]
    rate: Option<Rate>,
    /// Count the deliveries, and make none
    #[arg(long)]
    dry_run: bool,
}

impl Replay {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        let mut replay =
            eventfan_engine::Replay::new(&app.engine, &self.sink, self.rate, &invocation.actor())?;
        app.kafka.check_input_topics().await?;
        let mut reader = app
            .kafka
            .reader(&app.topics_of(&self.sink), Some(self.since))
            .await?;
        let bar = output::progress_bar(reader.total());
        let mut planned = 0;
        while let Some(tasks) = reader
            .next(|record, position| self.tasks(&mut replay, record, &position))
            .await?
        {
            planned += tasks.len();
            if !self.dry_run {
                replay.add(tasks).await?;
                replay.endings.clear();
                ensure!(
                    replay.tally.refused_in_a_row < OUTAGE,
                    "stopped after {} deliveries, since `{}` refused {OUTAGE} in a row; see `eventfan dead list --sink {1}`",
                    replay.tally.delivered,
                    self.sink
                );
            }
            bar.inc(1);
        }
        while !replay.is_done() {
            replay.step().await?;
        }
        bar.finish_and_clear();
        let Tally {
            delivered, refused, ..
        } = replay.tally;
        match (self.dry_run, invocation.json) {
            (true, true) => say!("{}", json!({ "planned": planned })),
            (true, false) => say!(
                "Would make {planned} {} to {}.",
                if planned == 1 {
                    "delivery"
                } else {
                    "deliveries"
                },
                self.sink
            ),
            (false, true) => output::json_lines([replay.tally]),
            (false, false) => say!("Delivered {delivered} to {}.", self.sink),
        }?;
        ensure!(
            refused == 0,
            "{refused} were refused; see `eventfan dead list --sink {}`",
            self.sink
        );
        Ok(())
    }

    fn tasks(
        &self,
        replay: &mut eventfan_engine::Replay,
        record: &Record,
        position: &Position,
    ) -> Vec<Task> {
        let in_range = position
            .timestamp
            .is_none_or(|time| time >= self.since && self.until.is_none_or(|until| time < until));
        let mut tasks = if in_range {
            replay.plan(record, position)
        } else {
            Vec::new()
        };
        tasks.retain(|task| {
            self.ty
                .as_ref()
                .is_none_or(|pattern| pattern.matches(task.delivery().event().ty()))
                && self
                    .route
                    .as_ref()
                    .is_none_or(|route| *route == task.planned.route.name)
        });
        tasks
    }
}
