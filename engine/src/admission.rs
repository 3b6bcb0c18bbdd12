//! A sink's one concurrency and one rate, which all its callers share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::pace::Pace;

pub struct Admission {
    /// One for each call that may be under way.
    pub slots: Arc<Semaphore>,
    /// The scheduler takes turns from it for the routes' deliveries, and [`admit`](Self::admit) for all others.
    pub pace: Pace,
    /// How many waits for lookups its calls are in. They hold no slot meanwhile.
    pub lookup_waits: AtomicUsize,
    /// Callers queue here, so that they go in order, and only one of them holds a slot while it waits for a turn.
    queue: Mutex<()>,
}

impl Admission {
    pub fn new(concurrency: usize, interval: Option<Duration>) -> Self {
        Self {
            slots: Arc::new(Semaphore::new(concurrency)),
            pace: Pace::new(interval, Instant::now()),
            lookup_waits: AtomicUsize::new(0),
            queue: Mutex::new(()),
        }
    }

    /// Waits for a slot and a turn.
    pub async fn admit(&self) -> OwnedSemaphorePermit {
        let _is_next = self.queue.lock().await;
        let slot = self.slots.clone().acquire_owned().await;
        while let Err(later) = self.pace.take_for_caller(Instant::now()) {
            tokio::time::sleep_until(later.into()).await;
        }
        slot.expect("the semaphore is never closed")
    }
}
