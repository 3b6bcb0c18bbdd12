//! Finds the approvals that have something to do, and sees their tasks through.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{Failure, Setup, Throttle, Worker};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::expressions::Expressions;
use crate::links;
use crate::links::Signer;
use crate::storage::Storage;
use crate::workflow::{Job, LEASE, Record, TaskResult};

/// How often the store is asked for timers, retries and the work of workers that died.
const POLL: Duration = Duration::from_secs(1);
const VOTER_PATIENCE: Duration = Duration::from_secs(3);
const HELD_UP: &str = "approvals are held up";

/// More changes than this are left to the poll, since this process may not run the sink at all.
const MAX_WOKEN: usize = 10_000;
/// An approval that waits for a slow receiver costs little, and must leave room for other approvals' deadlines.
const DRIVES_PER_CALL: usize = 4;

pub struct Driver {
    pub sink: String,
    pub worker: Arc<dyn Worker>,
    pub storage: Storage,
    pub expressions: Expressions,
    pub signer: Signer,
    patience: Duration,
    max_drives: usize,
    drives: TaskTracker,
    /// What the poll started and has not seen end. A listing may be old, and name them again.
    polled: Mutex<HashSet<String>>,
    woken: Mutex<Vec<String>>,
    wake: Notify,
    stopping: CancellationToken,
    /// An allowance of log lines for each message.
    warnings: Mutex<HashMap<&'static str, Throttle>>,
}

impl Driver {
    pub fn new(setup: &Setup, expressions: Expressions) -> Self {
        Self {
            sink: setup.name.clone(),
            worker: setup.worker.clone(),
            storage: Storage {
                worker: setup.worker.clone(),
            },
            expressions,
            signer: Signer::new(),
            patience: setup.timeout / 2,
            max_drives: setup.concurrency * DRIVES_PER_CALL,
            drives: TaskTracker::new(),
            polled: Mutex::default(),
            woken: Mutex::default(),
            wake: Notify::new(),
            stopping: CancellationToken::new(),
            warnings: Mutex::default(),
        }
    }

    /// Works on an approval, and waits a while for that to end, so that the case's next event finds it done.
    pub async fn follow(self: &Arc<Self>, id: &str) {
        let driver = self.clone();
        let id = id.to_owned();
        let _still_going = timeout(
            self.patience,
            self.drives.spawn(async move { driver.drive(&id).await }),
        )
        .await;
    }

    /// Finds the step that follows a vote, so that the voter can be told if theirs was the last one.
    ///
    /// This sends nothing, so it takes no lease. If it fails, the task stays for whoever runs the sink.
    pub async fn begin_next_step(&self, record: Record) -> Record {
        let begin = async {
            let task = record
                .tasks
                .iter()
                .find(|task| matches!(task.job, Job::Begin { .. }))?;
            let outcome = self
                .perform(&record, task.clone(), &CancellationToken::new())
                .await;
            outcome.result.as_ref().ok()?;
            self.storage
                .update(&record.id, |record, now| record.finish(&outcome, now))
                .await
                .ok()?
        };
        match timeout(VOTER_PATIENCE, begin).await {
            Ok(Some((begun, ()))) => begun,
            _ => record,
        }
    }

    /// Has [`run`](Self::run) work on an approval at once.
    pub fn wake(&self, id: &str) {
        let mut woken = self.woken.lock();
        if woken.len() < MAX_WOKEN {
            woken.push(id.into());
            self.wake.notify_one();
        }
    }

    /// An outage holds up every approval, and must not flood the log. Nor must one kind of trouble hide another.
    pub fn warn(&self, message: &'static str, approval: Option<&str>, failure: &Failure) {
        if let Some(suppressed) = self.warnings.lock().entry(message).or_default().allow() {
            tracing::warn!(
                sink = self.sink,
                approval,
                suppressed,
                cause = failure.cause,
                "{message}"
            );
        }
    }

    pub async fn is_idle(&self) -> bool {
        self.drives.is_empty() && matches!(self.storage.has_work(&self.sink).await, Ok(false))
    }

    pub async fn run(self: &Arc<Self>, stop: CancellationToken) {
        stop.run_until_cancelled(async { tokio::join!(self.poll(), self.answer_wakes()) })
            .await;
        self.stopping.cancel();
        self.drives.close();
        self.drives.wait().await;
    }

    async fn answer_wakes(self: &Arc<Self>) {
        loop {
            self.wake.notified().await;
            for id in std::mem::take(&mut *self.woken.lock()) {
                let driver = self.clone();
                self.drives.spawn(async move { driver.drive(&id).await });
            }
        }
    }

    async fn poll(self: &Arc<Self>) {
        let mut is_behind = false;
        loop {
            let due = self
                .storage
                .due(&self.sink, self.max_drives, is_behind)
                .await;
            let mut due = due
                .inspect_err(|failure| self.warn(HELD_UP, None, failure))
                .unwrap_or_default();
            is_behind = due.len() >= self.max_drives;
            // Every worker sees the same list, and should not start at the same end.
            fastrand::shuffle(&mut due);
            for id in due {
                self.start_polled(id);
            }
            sleep(if is_behind { POLL / 10 } else { POLL }).await;
        }
    }

    fn start_polled(self: &Arc<Self>, id: String) {
        let mut polled = self.polled.lock();
        if polled.len() < self.max_drives && polled.insert(id.clone()) {
            let driver = self.clone();
            self.drives.spawn(async move {
                driver.drive(&id).await;
                driver.polled.lock().remove(&id);
            });
        }
    }

    async fn drive(self: &Arc<Self>, id: &str) {
        if let Err(failure) = self.work_on(id).await {
            self.warn(HELD_UP, Some(id), &failure);
        }
    }

    /// Each turn is one write: it reports the tasks that ended, renews the leases of the rest, and claims more.
    async fn work_on(self: &Arc<Self>, id: &str) -> Result<(), Failure> {
        let mut running = JoinSet::new();
        let mut ended: Vec<TaskResult> = Vec::new();
        let holder = hex::encode(links::random::<8>());
        // The tasks that were started here, and what withdraws each. A write that seemed to fail may have claimed others.
        let mut started: HashMap<u64, CancellationToken> = HashMap::new();
        let mut last_write = Instant::now();
        loop {
            let turn = self.storage.update(id, |record, now| {
                for outcome in &ended {
                    record.finish(outcome, now);
                }
                record.renew(&holder, &started.keys().copied().collect(), now);
                if self.stopping.is_cancelled() {
                    Vec::new()
                } else {
                    record.claim(&holder, &self.signer, now)
                }
            });
            let (record, claimed) = match turn.await {
                Ok(Some(turn)) => turn,
                Ok(None) => return Ok(()),
                // An outcome that is lost means a repeat, so it is worth holding on to while the lease lasts.
                Err(_) if !started.is_empty() && last_write.elapsed() < LEASE => {
                    sleep(POLL).await;
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            last_write = Instant::now();
            for outcome in ended.drain(..) {
                started.remove(&outcome.task.id);
            }
            let obsolete = started
                .iter()
                .filter(|(id, _)| record.tasks.iter().all(|task| task.id != **id));
            obsolete.for_each(|(_, withdrawn)| withdrawn.cancel());
            let record = Arc::new(record);
            for task in claimed {
                let withdrawn = started.entry(task.id).or_default().clone();
                let driver = self.clone();
                let record = record.clone();
                running.spawn(async move { driver.perform(&record, task, &withdrawn).await });
            }
            match timeout(LEASE / 3, running.join_next()).await {
                Ok(None) => return Ok(()),
                Ok(Some(outcome)) => ended.push(outcome.map_err(Failure::retry)?),
                Err(_time_to_renew) => {}
            }
            while let Some(outcome) = running.try_join_next() {
                ended.push(outcome.map_err(Failure::retry)?);
            }
        }
    }
}
