//! Obeys `Retry-After` for the URL that it came from, so that one tenant's limit holds up no other tenant.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use eventfan_core::{Backoff, Basis, Failure, FailureKind};
use parking_lot::{Mutex, RwLock};

/// Beyond this, a hold is not remembered. Its own delivery still waits.
const MAX_HOLDS: usize = 10_000;

#[derive(Default)]
pub struct Holds {
    /// The target of each `with` table. `None` stands for those whose target depends on the event.
    targets: Mutex<HashSet<Option<String>>>,
    /// Until when, by path and query.
    held: RwLock<HashMap<String, Instant>>,
}

impl Holds {
    pub fn note_target(&self, fixed: Option<String>) {
        self.targets.lock().insert(fixed);
    }

    /// Fails while the receiver wants this target left alone.
    pub fn check(&self, target: &str) -> Result<(), Failure> {
        let until = self.held.read().get(target).copied();
        match until.and_then(|until| until.checked_duration_since(Instant::now())) {
            Some(wait) => Err(Failure {
                retry_after: Some(wait),
                ..Failure::unavailable("its URL is held back by Retry-After")
                    .based_on(Basis::NotSent)
            }),
            None => Ok(()),
        }
    }

    /// Holds back what the failure's `Retry-After` is about: the whole sink if it has one URL, and otherwise the target.
    pub fn heed(&self, target: String, failure: Failure) -> Failure {
        if failure.retry_after.is_none() || failure.kind != FailureKind::Unavailable {
            return failure;
        }
        if self.has_one_url() {
            return failure.based_on(Basis::Outage);
        }
        let now = Instant::now();
        let mut held = self.held.write();
        if held.len() == held.capacity().min(MAX_HOLDS) {
            held.retain(|_, until| *until > now);
        }
        if held.len() < MAX_HOLDS {
            held.insert(
                target,
                now + Backoff::heeding(Duration::ZERO, failure.retry_after),
            );
        }
        failure
    }

    fn has_one_url(&self) -> bool {
        let targets = self.targets.lock();
        targets.len() == 1 && !targets.contains(&None)
    }
}
