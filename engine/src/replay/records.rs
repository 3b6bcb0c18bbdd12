//! Delivers records to one sink again, outside its consumer group and by today's routes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_core::Position;
use eventfan_decode::Record;
use serde::Serialize;

use crate::client::SinkClient;
use crate::config::Rate;
use crate::dispatch::{Dispatcher, Ended, ReplayLog, Task};
use crate::engine::Engine;
use crate::pace::Pace;
use crate::scheduler::{AssignmentId, Checkpoint, Lot, RecordInfo, Scheduler};

/// How long a replay goes on with no delivery ending, beyond what the sink's time-out and rate explain.
const PATIENCE: Duration = Duration::from_secs(30);

/// The most that a replay retries one delivery for.
const RETRY_FOR: Duration = Duration::from_secs(5);

/// What a replay has done so far.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub delivered: u64,
    /// These are dead letters now.
    pub refused: u64,
    #[serde(skip)]
    pub refused_in_a_row: u64,
}

/// Keeps key order across all that it is given, whatever partitions that came from.
pub struct Replay {
    pub tally: Tally,
    /// By the number that [`add`](Self::add) gave: the deliveries that have ended.
    /// The caller takes them out.
    pub endings: HashMap<i64, Vec<Ended>>,
    engine: Arc<Engine>,
    sink: Arc<SinkClient>,
    dispatcher: Dispatcher,
    assignment: AssignmentId,
    added: i64,
    patience: Duration,
}

impl Replay {
    pub fn new(engine: &Arc<Engine>, sink: &str, rate: Option<Rate>, actor: &str) -> Result<Self> {
        let sink = engine.sinks().named(sink)?.clone();
        if sink.is_paused() {
            bail!("the sink `{}` is paused", sink.name);
        }
        let now = Instant::now();
        let mut dispatcher = Dispatcher::new(engine.clone(), engine.routing(), vec![sink.clone()]);
        let scheduler = &mut dispatcher.schedulers[0];
        if let Some(rate) = rate {
            scheduler.share_pace(Pace::new(Some(rate.0), now));
        }
        let assignment = scheduler.assign(&Checkpoint::at(0), Lot::default(), now);
        let limits = scheduler.limits_mut();
        limits.parked = None;
        // Somebody is waiting, and what is given up on is a dead letter that can be replayed again.
        limits.retry_for = limits.retry_for.min(RETRY_FOR);
        let patience = PATIENCE
            + sink.settings.timeout.0
            + rate
                .or(sink.settings.rate)
                .map_or(Duration::ZERO, |rate| rate.0);
        dispatcher.replay = Some(ReplayLog {
            actor: actor.into(),
            endings: Vec::new(),
        });
        Ok(Self {
            tally: Tally::default(),
            endings: HashMap::new(),
            engine: engine.clone(),
            sink,
            assignment,
            dispatcher,
            added: 0,
            patience,
        })
    }

    /// The tasks that today's routes make of a record.
    pub fn plan(&mut self, record: &Record, position: &Position) -> Vec<Task> {
        let router = &mut self.dispatcher.router;
        let (decoded, is_activity) = router.decode(&self.engine.decoders, record);
        Task::all_of(record, position, decoded, is_activity, router, |_| true)
    }

    /// Queues one record's tasks, waiting for room first. Gives a number to ask [`is_finished`](Self::is_finished) with.
    pub async fn add(&mut self, tasks: Vec<Task>) -> Result<i64> {
        while self.scheduler().fullness(self.assignment) >= 1.0 {
            self.step().await?;
        }
        let bytes = tasks.iter().map(Task::size).sum();
        let record = RecordInfo {
            offset: self.added,
            bytes,
            time: None,
        };
        let jobs = tasks.into_iter().map(Task::into_job);
        self.dispatcher.schedulers[0].admit(self.assignment, record, jobs, Instant::now());
        self.added += 1;
        Ok(record.offset)
    }

    /// Whether all tasks of that record have ended, and their receipts and dead letters are safe.
    pub fn is_finished(&self, number: i64) -> bool {
        self.scheduler()
            .offsets(self.assignment)
            .is_finished(number)
    }

    pub fn is_done(&self) -> bool {
        self.scheduler().jobs() == 0
    }

    fn scheduler(&self) -> &Scheduler<Task> {
        &self.dispatcher.schedulers[0]
    }

    /// Works until something has happened. Fails if the sink takes nothing for a long time.
    pub async fn step(&mut self) -> Result<()> {
        let patience = self.patience;
        let before = self.scheduler().jobs();
        let work = async {
            while self.scheduler().jobs() == before {
                self.dispatcher.step().await?;
            }
            anyhow::Ok(())
        };
        let progressed = tokio::time::timeout(patience, work)
            .await
            .ok()
            .transpose()?
            .is_some();
        for ended in self
            .dispatcher
            .replay
            .iter_mut()
            .flat_map(|log| log.endings.drain(..))
        {
            if ended.is_delivered {
                self.tally.delivered += 1;
                self.tally.refused_in_a_row = 0;
            } else {
                self.tally.refused += 1;
                self.tally.refused_in_a_row += 1;
            }
            self.endings.entry(ended.offset).or_default().push(ended);
        }
        if !progressed {
            let cause = self
                .sink
                .status
                .now
                .lock()
                .last_error
                .clone()
                .unwrap_or("Kafka does not answer".into());
            bail!(
                "stopped after {} deliveries, since the sink `{}` takes no more: {cause}",
                self.tally.delivered,
                self.sink.name
            );
        }
        Ok(())
    }
}
