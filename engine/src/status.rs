//! What this worker knows of a sink: its state and counts, for metrics, the API and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use chrono::{DateTime, TimeDelta, Utc};
use eventfan_core::{FailureKind, Verdict};
use eventfan_decode::Skip;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::partition::Offsets;

pub struct SinkStatus {
    pub now: Mutex<Snapshot>,
    /// Records that this sink has read.
    pub records: AtomicU64,
    /// Those that held no event, by [`Skip::ALL`].
    pub skipped: [AtomicU64; Skip::ALL.len()],
    pub unreadable: AtomicU64,
    /// Records that Kafka removed before this sink had read them.
    pub missed: AtomicU64,
    /// Seconds that each call took.
    pub latency: Histogram,
    /// The first and the latest failure of a call from a lookup or another sink, since the last that was answered.
    failing_calls: Mutex<Option<(DateTime<Utc>, DateTime<Utc>)>>,
    /// By route. Lookups and calls from other sinks count under [`CALLS`](Self::CALLS).
    pub routes: Mutex<BTreeMap<String, Arc<RouteCounts>>>,
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub state: State,
    /// The latest failure's cause, or what the sink is waiting for.
    pub last_error: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
    /// Why the sink is failing now, if it is.
    pub trouble: Option<String>,
    /// Some delivery is unfinished or parked.
    pub has_work: bool,
    /// The group in which this worker reads for the sink, if it does.
    pub group: Option<String>,
    /// It has joined that group.
    pub is_member: bool,
    /// Which skip this worker has carried out, by its offset in the control topic.
    pub skip: Option<i64>,
    /// Unfinished offsets on this worker's partitions, as of a few seconds ago.
    pub lag: u64,
    /// Parked deliveries of those partitions.
    pub parked: usize,
    /// How many of those partitions the sink does not read together with the most advanced sink.
    pub detached: usize,
    /// The time of the oldest unfinished record that has been read.
    pub oldest: Option<DateTime<Utc>>,
    /// For each of this worker's partitions: the next offset to read, less the unfinished records before it.
    pub finished: Offsets,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// This worker does not run the sink, no route leads to it, or it has not started yet.
    #[default]
    Idle,
    /// The sink must be told where to start.
    Waiting,
    Running,
    Failing,
    Paused,
}

/// Attempts by verdict, and dead letters.
#[derive(Debug, Default)]
pub struct RouteCounts {
    pub done: AtomicU64,
    pub unavailable: AtomicU64,
    pub retry: AtomicU64,
    pub reject: AtomicU64,
    pub dead: AtomicU64,
    /// Deliveries that were not made, since their event was a repeat.
    pub suppressed: AtomicU64,
}

impl Default for SinkStatus {
    fn default() -> Self {
        Self {
            now: Mutex::default(),
            records: AtomicU64::default(),
            skipped: Default::default(),
            unreadable: AtomicU64::default(),
            missed: AtomicU64::default(),
            latency: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
            failing_calls: Mutex::default(),
            routes: Mutex::default(),
        }
    }
}

impl SinkStatus {
    pub const CALLS: &str = "(calls)";

    /// A route's counts, which last through reloads.
    pub fn route(&self, name: &str) -> Arc<RouteCounts> {
        self.routes.lock().entry(name.into()).or_default().clone()
    }

    /// Counts a call from a lookup or another sink. One that is rejected shows that the receiver is there.
    pub fn count_call(&self, verdict: &Verdict) {
        self.route(Self::CALLS).count(verdict);
        let has_failed = verdict
            .as_ref()
            .is_err_and(|failure| failure.kind != FailureKind::Reject);
        let now = Utc::now();
        let mut failing = self.failing_calls.lock();
        let first = failing.map_or(now, |(first, _)| first);
        *failing = has_failed.then_some((first, now));
    }

    /// When such a call last failed, if they have been failing for longer than a hiccup lasts.
    pub fn calls_keep_failing(&self) -> Option<DateTime<Utc>> {
        const HICCUP: TimeDelta = TimeDelta::seconds(3);
        let (first, latest) = (*self.failing_calls.lock())?;
        (latest - first >= HICCUP).then_some(latest)
    }

    pub fn set_error(&self, cause: &str) {
        let mut now = self.now.lock();
        now.last_error = Some(cause.into());
        now.last_error_at = Some(Utc::now());
    }
}

impl Snapshot {
    /// Works out the lag from where the partitions end.
    pub fn note_ends(&mut self, ends: &Offsets) {
        self.lag = 0;
        for (partition, finished) in &self.finished {
            self.lag += ends
                .get(partition)
                .map_or(0, |end| (end - finished).max(0).unsigned_abs());
        }
    }
    /// The age of the oldest unfinished record.
    pub fn lag_seconds(&self) -> f64 {
        self.oldest.map_or(0.0, |oldest| {
            (Utc::now() - oldest).as_seconds_f64().max(0.0)
        })
    }
}

impl RouteCounts {
    pub fn count(&self, verdict: &Verdict) {
        let counter = match verdict.as_ref().map_err(|failure| failure.kind) {
            Ok(_) => &self.done,
            Err(FailureKind::Unavailable) => &self.unavailable,
            Err(FailureKind::Retry) => &self.retry,
            Err(FailureKind::Reject) => &self.reject,
        };
        counter.fetch_add(1, Relaxed);
    }
}
