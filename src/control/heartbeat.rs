//! What each worker tells the others, once a second.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use chrono::{DateTime, Utc};
use eventfan_engine::{RouteCounts, SinkClient};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    /// It is new at each start, and is the record's key.
    pub id: String,
    /// The host and process, for people.
    pub name: String,
    /// eventfan's.
    pub release: String,
    pub started: DateTime<Utc>,
    pub role: Role,
    pub generation: String,
    /// See [`Generation::number`](super::Generation::number).
    pub generation_number: u64,
    /// Which SQLite file it uses, if any.
    pub store: Option<String>,
    /// By id.
    pub sinks: BTreeMap<String, SinkReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It has yet to learn whether it may work.
    Starting,
    Working,
    /// A newer config runs, so it reads nothing.
    Standby,
    Stopping,
}

/// How a sink stands on one worker.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkReport {
    /// The group in which the worker reads for it, if it does.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// It has joined that group.
    #[serde(skip_serializing_if = "is_default")]
    pub is_member: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub detached: usize,
    /// Why it is failing now, if it is.
    #[serde(skip_serializing_if = "is_default")]
    pub trouble: Option<String>,
    /// When a call from a lookup or another sink last failed, if those keep failing.
    #[serde(skip_serializing_if = "is_default")]
    pub calls_failed_at: Option<DateTime<Utc>>,
    /// Some delivery is unfinished or parked.
    #[serde(skip_serializing_if = "is_default")]
    pub has_work: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: Option<(DateTime<Utc>, String)>,
    /// The time of the oldest unfinished record that has been read.
    #[serde(skip_serializing_if = "is_default")]
    pub oldest: Option<DateTime<Utc>>,
    /// Since the worker's start.
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Counts,
    /// The same for each of its busiest routes.
    #[serde(skip_serializing_if = "is_default")]
    pub routes: BTreeMap<String, Counts>,
    /// The offset of the row of the skip that it has carried out on those partitions.
    #[serde(skip_serializing_if = "is_default")]
    pub skip: Option<i64>,
    /// Calls wait for its `rate`.
    #[serde(skip_serializing_if = "is_default")]
    pub wants_turns: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub last_turn: Option<DateTime<Utc>>,
}

/// Attempts by verdict, dead letters, and repeats that were not delivered.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub done: u64,
    pub unavailable: u64,
    pub retry: u64,
    pub reject: u64,
    pub dead: u64,
    pub suppressed: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn on_wall_clock(time: Instant) -> DateTime<Utc> {
    match time.checked_duration_since(Instant::now()) {
        Some(ahead) => Utc::now() + ahead,
        None => Utc::now() - time.elapsed(),
    }
}

impl SinkReport {
    pub fn of(sink: &SinkClient, most_routes: usize) -> Self {
        /// A heartbeat holds two of these for each sink, and must stay far below a record's limit.
        const CAUSE_LENGTH: usize = 300;
        let shortened = |cause: String| cause.chars().take(CAUSE_LENGTH).collect();
        let status = sink.status.now.lock().clone();
        let mut routes = Vec::new();
        for (route, counts) in sink.status.routes.lock().iter() {
            let counts = Counts::of(counts);
            if !is_default(&counts) {
                routes.push((route.clone(), counts));
            }
        }
        routes.sort_by_key(|(_, counts)| Reverse(counts.done));
        let now = Instant::now();
        Self {
            group: status.group,
            is_member: status.is_member,
            partitions: status.finished.len(),
            detached: status.detached,
            trouble: status.trouble.map(shortened),
            calls_failed_at: sink.status.calls_keep_failing(),
            has_work: status.has_work,
            last_error: status.last_error_at.zip(status.last_error.map(shortened)),
            oldest: status.oldest,
            skip: status.skip,
            counts: routes.iter().map(|(_, counts)| *counts).sum(),
            routes: routes.into_iter().take(most_routes).collect(),
            wants_turns: sink.pace().is_wanted(now),
            last_turn: sink.pace().last_turn().map(on_wall_clock),
        }
    }
}

impl Counts {
    fn of(counts: &RouteCounts) -> Self {
        Self {
            done: counts.done.load(Relaxed),
            unavailable: counts.unavailable.load(Relaxed),
            retry: counts.retry.load(Relaxed),
            reject: counts.reject.load(Relaxed),
            dead: counts.dead.load(Relaxed),
            suppressed: counts.suppressed.load(Relaxed),
        }
    }

    /// Attempts that did not succeed.
    pub fn failed(&self) -> u64 {
        self.unavailable + self.retry + self.reject
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            done: operation(self.done, other.done),
            unavailable: operation(self.unavailable, other.unavailable),
            retry: operation(self.retry, other.retry),
            reject: operation(self.reject, other.reject),
            dead: operation(self.dead, other.dead),
            suppressed: operation(self.suppressed, other.suppressed),
        }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, counts| {
            sum.combine(counts, u64::saturating_add)
        })
    }
}
