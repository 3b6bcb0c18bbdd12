//! Sends a time range of records to one sink again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use eventfan_core::{Position, settings};
use eventfan_decode::Record;
use eventfan_engine::{AssignmentId, Checkpoint, Engine, Replay, Task};
use futures::FutureExt;

use super::rows::{Span, Stretch};
use super::turn::Turn;
use crate::kafka::Kafka;

/// So many refusals with no success between them are taken for an outage, which must not fill the dead letters.
const OUTAGE: u64 = 2000;
/// Checkpoints cost too much to be taken after every delivery.
const NOTING_INTERVAL: Duration = Duration::from_millis(100);

struct RangeWork<'a> {
    turn: &'a Turn<'a>,
    span: &'a Span,
    replay: Replay,
    /// One for each of the job's stretches.
    streams: Vec<AssignmentId>,
    refused_in_a_row: u64,
    noted_at: Instant,
}

pub async fn replay_range(turn: &Turn<'_>, kafka: &Kafka, span: &Span) -> Result<()> {
    check_route(turn.engine, span)?;
    let mut replay = turn.replay_to(&span.sink)?;
    let saved = turn.progress.lock().checkpoints.clone();
    let mut streams = Vec::new();
    for (place, stretch) in turn.job.extent.stretches.iter().enumerate() {
        let checkpoint = match saved.get(place) {
            Some((offset, metadata)) => Checkpoint::decode(*offset, metadata),
            None => Checkpoint::at(stretch.offsets.start),
        };
        streams.push(replay.open(&checkpoint));
    }
    let mut work = RangeWork {
        turn,
        span,
        replay,
        streams,
        refused_in_a_row: 0,
        noted_at: Instant::now(),
    };
    let fed = turn.halt.run_until_cancelled(work.feed(kafka)).await;
    work.replay.wind_down().await;
    work.note_progress();
    fed.unwrap_or(Ok(()))
}

impl RangeWork<'_> {
    async fn feed(&mut self, kafka: &Kafka) -> Result<()> {
        let stretches = &self.turn.job.extent.stretches;
        let rest = stretches
            .iter()
            .zip(&self.streams)
            .map(|(stretch, stream)| {
                let start = self.replay.checkpoint(*stream).offset();
                (stretch.partition(), start..stretch.offsets.end)
            });
        let mut reader = kafka.reader_of(rest.collect())?;
        while let Some((tasks, position)) = reader
            .next(|record, position| {
                (
                    plan(&mut self.replay, self.span, record, &position),
                    position,
                )
            })
            .await?
        {
            let is_it = |stretch: &Stretch| {
                stretch.partition == position.partition && *stretch.topic == *position.topic
            };
            let place = stretches.iter().position(is_it);
            let stream = self.streams[place.expect("only the stretches are read")];
            while !self.replay.has_room(stream) {
                self.step().await?;
            }
            self.replay.add(stream, position.offset, tasks);
            // Where few records have a delivery, the window may never fill.
            if self.noted_at.elapsed() >= NOTING_INTERVAL {
                // One poll starts the calls that are due, and takes those that have ended.
                self.step().now_or_never().transpose()?;
                self.note_progress();
            }
        }
        while !self.replay.is_done() {
            self.step().await?;
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        self.replay.step().await?;
        self.count_endings();
        ensure!(
            self.refused_in_a_row < OUTAGE,
            "`{}` refused {OUTAGE} in a row; see `eventfan dead list --sink {0}`",
            self.span.sink
        );
        if self.noted_at.elapsed() >= NOTING_INTERVAL {
            self.note_progress();
        }
        Ok(())
    }

    fn count_endings(&mut self) {
        let recovered = &mut self.turn.progress.lock().recovered;
        for ended in self.replay.take_endings() {
            if ended.is_delivered {
                recovered.delivered += 1;
                self.refused_in_a_row = 0;
            } else {
                recovered.refused += 1;
                self.refused_in_a_row += 1;
            }
        }
    }

    fn note_progress(&mut self) {
        self.count_endings();
        let extent = &self.turn.job.extent;
        let mut progress = self.turn.progress.lock();
        progress.checkpoints.clear();
        progress.records = extent.total;
        for (stretch, stream) in extent.stretches.iter().zip(&self.streams) {
            let checkpoint = self.replay.checkpoint(*stream);
            progress.records -= checkpoint.unfinished_before(stretch.offsets.end);
            let commit = (checkpoint.offset(), checkpoint.encode());
            progress.checkpoints.push(commit);
        }
        self.noted_at = Instant::now();
    }
}

/// How many deliveries a replay would make. `on_record` is called for each record, with the count of all.
pub async fn count_deliveries(
    kafka: &Kafka,
    engine: &Arc<Engine>,
    span: &Span,
    on_record: impl Fn(u64),
) -> Result<usize> {
    check_route(engine, span)?;
    let mut replay = Replay::new(engine, &span.sink, None, "")?;
    let routing = engine.routing();
    let topics = kafka.topics_of(&routing, &routing.sinks.named(&span.sink)?.name);
    let mut reader = kafka.reader(&topics, Some(span.since)).await?;
    let total = reader.total();
    let mut deliveries = 0;
    while let Some(tasks) = reader
        .next(|record, position| plan(&mut replay, span, record, &position))
        .await?
    {
        deliveries += tasks.len();
        on_record(total);
    }
    Ok(deliveries)
}

/// A mistyped route would match nothing, and the replay would seem to have succeeded.
fn check_route(engine: &Engine, span: &Span) -> Result<()> {
    let routing = engine.routing();
    let routes = routing.routes_to(&routing.sinks.named(&span.sink)?.name);
    let names = routes.iter().map(|route| &route.name);
    match &span.route {
        Some(name) if names.clone().all(|known| known != name) => {
            bail!(settings::unknown("route", name, names))
        }
        _ => Ok(()),
    }
}

fn plan(replay: &mut Replay, span: &Span, record: &Record, position: &Position) -> Vec<Task> {
    let is_in_span = |time| time >= span.since && span.until.is_none_or(|until| time < until);
    if !position.timestamp.is_none_or(is_in_span) {
        return Vec::new();
    }
    let mut tasks = replay.plan(record, position);
    if let Some(pattern) = &span.ty {
        tasks.retain(|task| pattern.matches(task.delivery().event().ty()));
    }
    if let Some(route) = &span.route {
        tasks.retain(|task| task.planned.route.name == *route);
    }
    tasks
}
