//! What the work on a job is given, for as long as one process may do it.

use std::sync::Arc;

use eventfan_core::redact;
use eventfan_engine::{Engine, Rate, Replay, UnknownSink};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::rows::{Job, Progress};

pub struct Turn<'a> {
    pub job: &'a Job,
    pub engine: &'a Arc<Engine>,
    /// It may be saved at any moment.
    pub progress: Mutex<Progress>,
    /// Once it is cancelled, the work starts no more calls, waits for those under way, and returns.
    pub halt: CancellationToken,
}

impl Turn<'_> {
    pub fn is_halted(&self) -> bool {
        self.halt.is_cancelled()
    }

    pub fn replay_to(&self, sink: &str) -> Result<Replay, UnknownSink> {
        let rate = self.job.interval.map(Rate);
        Replay::new(self.engine, sink, rate, &self.job.actor)
    }

    pub fn give_up_on(&self, sink: &str, error: &anyhow::Error) {
        let problem = redact(&format!("{error:#}"));
        self.progress.lock().problems.insert(sink.into(), problem);
    }
}
