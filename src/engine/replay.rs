//! Delivers records to one sink again, outside its consumer group and by today's routes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use eventfan_core::{DeliveryId, Position};
use serde::Serialize;

use super::dispatcher::{Dispatcher, ReplayLog};
use super::scheduler::{Checkpoint, Claim, RecordInfo};
use super::task::Task;
use crate::app::App;
use crate::config::Rate;
use crate::decode::Record;
use crate::routes::Router;
use crate::sink_handle::SinkHandle;

/// How long a replay goes on with no delivery ending, beyond what the sink's time-out and rate explain.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a replay has done so far.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub delivered: u64,
    /// These are dead letters now.
    pub refused: u64,
}

/// Keeps key order across all that it is given, whatever partitions that came from.
pub struct Replay {
    pub tally: Tally,
    /// By the number that [`add`](Self::add) gave: the deliveries that have ended, and whether they were delivered.
    /// The caller takes them out.
    pub endings: HashMap<i64, Vec<(DeliveryId, bool)>>,
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    router: Router,
    dispatcher: Dispatcher,
    claim: Claim,
    added: i64,
    patience: Duration,
}

impl Replay {
    pub fn new(app: &Arc<App>, sink: &str, rate: Option<Rate>, actor: &str) -> Result<Self> {
        let sink = app.sink(sink)?.clone();
        if app.routing().is_paused(&sink.name) {
            bail!("the sink `{}` is paused", sink.name);
        }
        let mut limits = Dispatcher::limits_of(&sink);
        limits.interval = rate.map(|rate| rate.0).or(limits.interval);
        // Somebody is waiting, and what is given up on is a dead letter that can be replayed again.
        limits.retry_for = limits.retry_for.min(PATIENCE / 6);
        let patience = PATIENCE + sink.settings.timeout.0 + limits.interval.unwrap_or_default();
        let mut dispatcher = Dispatcher::new(app.clone(), sink.clone(), limits);
        dispatcher.replay = Some(ReplayLog { actor: actor.into(), endings: Vec::new() });
        Ok(Self {
            tally: Tally::default(),
            endings: HashMap::new(),
            app: app.clone(),
            router: Router::new(app.routing(), &sink.name),
            sink,
            claim: dispatcher.scheduler.assign(&Checkpoint::at(0)),
            dispatcher,
            added: 0,
            patience,
        })
    }

    /// The tasks that today's routes make of a record.
    pub fn plan(&mut self, record: &Record, position: &Position) -> Vec<Task> {
        let (decoded, is_activity) = self.router.decode(&self.app, record, self.sink.detail());
        Task::all_of(record, position, decoded, is_activity, &mut self.router, &self.sink)
    }

    /// Queues one record's tasks, waiting for room first. Gives a number to ask [`is_finished`](Self::is_finished) with.
    pub async fn add(&mut self, tasks: Vec<Task>) -> Result<i64> {
        while self.dispatcher.scheduler.fill(self.claim) >= 1.0 {
            self.step().await?;
        }
        let bytes = tasks.iter().map(|task| task.delivery().event().size()).sum();
        let record = RecordInfo { offset: self.added, bytes, time: None };
        self.dispatcher.scheduler.admit(self.claim, record, tasks.into_iter().map(Task::into_job));
        self.added += 1;
        Ok(record.offset)
    }

    /// Whether all tasks of that record have ended, and their receipts and dead letters are safe.
    pub fn is_finished(&self, number: i64) -> bool {
        self.dispatcher.scheduler.ledger(self.claim).is_finished(number)
    }

    pub fn is_done(&self) -> bool {
        self.dispatcher.scheduler.jobs() == 0
    }

    /// Works until something has happened. Fails if the sink takes nothing for a long time.
    pub async fn step(&mut self) -> Result<()> {
        let (deadline, before) = (Instant::now() + self.patience, self.dispatcher.scheduler.jobs());
        let progressed = self.dispatcher.work_until(deadline, |scheduler| scheduler.jobs() != before).await;
        for (number, id, delivered) in self.dispatcher.replay.iter_mut().flat_map(|log| log.endings.drain(..)) {
            *(if delivered { &mut self.tally.delivered } else { &mut self.tally.refused }) += 1;
            self.endings.entry(number).or_default().push((id, delivered));
        }
        if !progressed {
            let cause = self.sink.status.now.lock().last_error.clone().unwrap_or("Kafka does not answer".into());
            bail!(
                "stopped after {} deliveries, since the sink `{}` takes no more: {cause}",
                self.tally.delivered,
                self.sink.name
            );
        }
        Ok(())
    }
}
