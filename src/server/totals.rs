//! Counts over the whole deployment. They cost Kafka or the store some work, so callers share them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_approval::{Approvals, State};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::control::{Control, Generation};
use crate::dead::{DeadIndex, DeadMirror};
use crate::deployment::{Backlogs, DeadCounts};
use crate::kafka::Kafka;

/// How long a caller waits for a new count before it takes the last one.
const PATIENCE: Duration = Duration::from_secs(2);
/// A count is reused for this many times as long as it took.
const REST: u32 = 10;
/// It is at most this long for what Kafka gives, so that a console does not lag behind `status`.
const KAFKA_REST: Duration = Duration::from_millis(500);
const STORE_REST: Duration = Duration::from_secs(60);
/// A count that is overdue by more than this is no longer shown.
const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Totals {
    backlogs: Arc<Cached<Backlogs>>,
    dead: Arc<Cached<DeadCounts>>,
    approvals: Arc<Cached<ApprovalCounts>>,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct ApprovalCounts {
    pub pending: u64,
    pub failed: u64,
}

impl Totals {
    pub async fn backlogs(
        &self,
        kafka: Arc<Kafka>,
        control: Arc<Control>,
        generation: Generation,
    ) -> Option<Backlogs> {
        let read = async move { Backlogs::read(&kafka, &control, &generation).await.ok() };
        self.backlogs.get(read, KAFKA_REST).await
    }

    pub async fn dead(&self, mirror: &Arc<DeadMirror>) -> Option<DeadCounts> {
        let mirror = mirror.clone();
        let count = async move { mirror.ask(DeadIndex::count_by_sink).await.ok() };
        self.dead.get(count, KAFKA_REST).await
    }

    /// Has the next caller count the dead letters anew.
    pub fn dead_changed(&self) {
        *self.dead.good_until.lock() = Instant::now();
    }

    pub async fn approvals(&self, approvals: Approvals) -> Option<ApprovalCounts> {
        let count = async move {
            Some(ApprovalCounts {
                pending: approvals.count(State::Pending).await.ok()?,
                failed: approvals.count(State::Failed).await.ok()?,
            })
        };
        self.approvals.get(count, STORE_REST).await
    }
}

struct Cached<T> {
    /// `None` if the latest count failed.
    value: Mutex<Option<T>>,
    good_until: Mutex<Instant>,
    counting: Arc<Semaphore>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self {
            value: Mutex::new(None),
            good_until: Mutex::new(Instant::now()),
            counting: Arc::new(Semaphore::new(1)),
        }
    }
}

impl<T: Clone + Send + 'static> Cached<T> {
    async fn get(
        self: &Arc<Self>,
        count: impl Future<Output = Option<T>> + Send + 'static,
        longest_rest: Duration,
    ) -> Option<T> {
        let refresh = async {
            let turn = self.counting.clone().acquire_owned().await;
            let cached = self.clone();
            let start = Instant::now();
            if *self.good_until.lock() <= start {
                let counting = tokio::spawn(async move {
                    let value = count.await;
                    *cached.value.lock() = value;
                    *cached.good_until.lock() =
                        Instant::now() + longest_rest.min(start.elapsed() * REST);
                    drop(turn);
                });
                let _ = counting.await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, refresh).await;
        let is_current = self.good_until.lock().elapsed() < OVERDUE;
        self.value.lock().clone().filter(|_| is_current)
    }
}
