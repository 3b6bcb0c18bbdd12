//! Delivers records to one sink again, outside its consumer group and by today's routes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_core::Position;
use eventfan_decode::Record;
use tokio::time::timeout;

use crate::client::SinkClient;
use crate::config::Rate;
use crate::dispatch::{Dispatcher, Ended, ReplayLog, Task};
use crate::engine::Engine;
use crate::pace::Pace;
use crate::scheduler::{AssignmentId, Checkpoint, Lot, RecordInfo, Scheduler};
use crate::sinks::UnknownSink;

/// How long a replay goes on with nothing but failures, beyond what the sink's time-out and rate explain.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most that a replay retries one delivery for.
const RETRY_FOR: Duration = Duration::from_secs(5);
/// How soon a replay notices a pause, and its caller can stop it.
const LONGEST_STEP: Duration = Duration::from_millis(100);

/// Its calls count against the sink's rate and concurrency, and wait while the sink is paused.
pub struct Replay {
    pub(super) engine: Arc<Engine>,
    sink: Arc<SinkClient>,
    dispatcher: Dispatcher,
    streams: Vec<AssignmentId>,
    patience: Duration,
}

impl Replay {
    /// `rate` slows it further.
    pub fn new(
        engine: &Arc<Engine>,
        sink: &str,
        rate: Option<Rate>,
        actor: &str,
    ) -> Result<Self, UnknownSink> {
        let routing = engine.routing();
        let sink = routing.sinks.named(sink)?.clone();
        let mut dispatcher = Dispatcher::new(engine.clone(), routing, vec![sink.clone()]);
        dispatcher.replay = Some(ReplayLog {
            actor: actor.into(),
            endings: Vec::new(),
            failing: None,
        });
        let scheduler = &mut dispatcher.schedulers[0];
        scheduler.slow_down_to(Pace::new(rate.map(|rate| rate.0), Instant::now()));
        let limits = scheduler.limits_mut();
        limits.parked = None;
        // Somebody is waiting, and what is given up on is a dead letter that can be replayed again.
        limits.retry_for = limits.retry_for.min(RETRY_FOR);
        let intervals = [rate, sink.settings.rate].into_iter().flatten();
        let interval = intervals.map(|rate| rate.0).max().unwrap_or_default();
        Ok(Self {
            engine: engine.clone(),
            patience: PATIENCE + sink.settings.timeout.0 + interval,
            sink,
            dispatcher,
            streams: Vec::new(),
        })
    }

    /// Begins a stream of records, such as a partition's. Within it, deliveries with one key go in order.
    pub fn open(&mut self, from: &Checkpoint) -> AssignmentId {
        let stream = self.dispatcher.schedulers[0].assign(from, Lot::default(), Instant::now());
        self.streams.push(stream);
        stream
    }

    /// The tasks that today's routes make of a record.
    pub fn plan(&mut self, record: &Record, position: &Position) -> Vec<Task> {
        let router = &mut self.dispatcher.router;
        let (decoded, is_activity) = router.decode(&self.engine.decoders, record);
        Task::all_of(record, position, decoded, is_activity, router, |_| true)
    }

    /// If not, [`step`](Self::step) before adding more.
    pub fn has_room(&self, stream: AssignmentId) -> bool {
        self.scheduler().fullness(stream) < 1.0
    }

    /// Queues the tasks of the stream's next record, except those that its checkpoint has as finished.
    pub fn add(&mut self, stream: AssignmentId, offset: i64, mut tasks: Vec<Task>) {
        if self.is_finished(stream, offset) {
            tasks.clear();
        }
        let record = RecordInfo {
            offset,
            bytes: tasks.iter().map(Task::size).sum(),
            time: None,
        };
        let jobs = tasks.into_iter().map(Task::into_job);
        self.dispatcher.schedulers[0].admit(stream, record, jobs, Instant::now());
    }

    /// Whether all tasks of that record have ended, and their receipts and dead letters are safe.
    pub fn is_finished(&self, stream: AssignmentId, offset: i64) -> bool {
        self.scheduler().offsets(stream).is_finished(offset)
    }

    /// From where another replay could go on with the stream.
    pub fn checkpoint(&self, stream: AssignmentId) -> Checkpoint {
        self.scheduler().checkpoint(stream)
    }

    pub fn is_done(&self) -> bool {
        self.scheduler().jobs() == 0
    }

    /// The deliveries that have ended since the last call.
    pub fn take_endings(&mut self) -> Vec<Ended> {
        std::mem::take(&mut self.log().endings)
    }

    /// Works for a moment. Fails once the sink has done nothing but fail for a long time.
    pub async fn step(&mut self) -> Result<()> {
        self.dispatcher.on_tick(&[], Instant::now());
        let stepped = timeout(LONGEST_STEP, self.dispatcher.step()).await;
        stepped.unwrap_or(Ok(()))?;
        if self.sink.is_paused() {
            self.log().failing = None;
        }
        if let Some((since, cause)) = self.log().failing.clone()
            && since.elapsed() > self.patience
        {
            bail!("the sink `{}` takes no more: {cause}", self.sink.name);
        }
        Ok(())
    }

    /// Starts no more calls, and waits for those that are under way and for their receipts.
    pub async fn wind_down(&mut self) {
        for stream in &self.streams {
            self.dispatcher.schedulers[0].freeze(*stream);
        }
        let patience = PATIENCE + self.sink.settings.timeout.0;
        let quiet = async { while !self.is_quiet() && self.dispatcher.step().await.is_ok() {} };
        // What does not end in time counts as unfinished.
        let _ = timeout(patience, quiet).await;
    }

    fn is_quiet(&self) -> bool {
        let mut streams = self.streams.iter();
        streams.all(|stream| self.scheduler().is_quiet(*stream))
    }

    fn scheduler(&self) -> &Scheduler<Task> {
        &self.dispatcher.schedulers[0]
    }

    fn log(&mut self) -> &mut ReplayLog {
        self.dispatcher.replay.as_mut().expect("`new` has set it")
    }
}
