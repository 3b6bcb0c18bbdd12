//! Counts over the whole deployment. They cost Kafka or the store some work, so callers share them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_approval::{Approval, Desk, State};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::app::App;
use crate::dead;

/// How long a caller waits for a new count before it takes the last one.
const PATIENCE: Duration = Duration::from_secs(2);
/// A count is reused for this many times as long as it took.
const REST: u32 = 10;

#[derive(Default)]
pub struct Totals {
    dead: Arc<Cached<HashMap<Option<String>, usize>>>,
    approvals: Arc<Cached<Approvals>>,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Approvals {
    pub pending: u64,
    pub failed: u64,
}

impl Totals {
    /// The dead letters that stand, by sink. Unreadable records count under `None`.
    pub async fn dead(&self, app: &Arc<App>) -> Option<HashMap<Option<String>, usize>> {
        let app = app.clone();
        self.dead.get(async move { dead::count_by_sink(&app).await.ok() }).await
    }

    /// Has the next caller count the dead letters anew.
    pub fn dead_changed(&self) {
        *self.dead.good_until.lock() = Instant::now();
    }

    /// `None` if no sink makes approvals.
    pub async fn approvals(&self, app: &Arc<App>) -> Option<Approvals> {
        let _any = app.sinks().of_kind::<Approval>().next()?;
        let desk = Desk::new(app.clone(), []);
        let count = async move {
            Some(Approvals {
                pending: desk.count(State::Pending).await.ok()?,
                failed: desk.count(State::Failed).await.ok()?,
            })
        };
        self.approvals.get(count).await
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
        Self { value: Mutex::new(None), good_until: Mutex::new(Instant::now()), counting: Arc::new(Semaphore::new(1)) }
    }
}

impl<T: Clone + Send + 'static> Cached<T> {
    async fn get(self: &Arc<Self>, count: impl Future<Output = Option<T>> + Send + 'static) -> Option<T> {
        const LONGEST_REST: Duration = Duration::from_secs(60);
        let refresh = async {
            let turn = self.counting.clone().acquire_owned().await;
            let (cached, start) = (self.clone(), Instant::now());
            if *self.good_until.lock() <= start {
                let counting = tokio::spawn(async move {
                    let value = count.await;
                    *cached.value.lock() = value;
                    *cached.good_until.lock() = Instant::now() + LONGEST_REST.min(start.elapsed() * REST);
                    drop(turn);
                });
                let _ = counting.await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, refresh).await;
        self.value.lock().clone()
    }
}
