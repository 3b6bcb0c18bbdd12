//! Lets one process at a time work on a job, and one job at a time on a sink.
//!
//! Whoever wants to run a job writes a claim. All read the rows in one order, so claims form a queue, and the first
//! one's holder may work. A holder that no longer renews its claim is taken for dead, and its claim is removed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use eventfan_engine::random_id;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout, timeout_at};

use super::rows::Job;
use crate::control::{Control, Row, Table};

const RENEWAL: Duration = Duration::from_secs(1);
/// A holder starts calls only for this long after sending a renewal that it has read back.
const LEASE: Duration = Duration::from_secs(5);
/// The others wait this long for a renewal, by their own clocks. So the holder has stopped by then.
const ABANDONED: Duration = Duration::from_secs(6);

#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    job: String,
    sinks: BTreeSet<String>,
    /// See [`Job::rank`].
    rank: u64,
    /// The offset at which it was first written. That first row cannot know it.
    place: Option<i64>,
    /// These two are only shown.
    is_first: bool,
    renewed: DateTime<Utc>,
}

impl Row for Claim {
    const KIND: &str = "claim";
}

impl Claim {
    /// Whether somebody works on the job.
    pub fn is_held(table: &Table, job: &str) -> bool {
        let is_held = |claim: &Self| claim.is_first && Utc::now() < claim.renewed + ABANDONED;
        let claims = table.all::<Self>();
        claims
            .iter()
            .any(|claim| claim.job == job && is_held(claim))
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.job == other.job || !self.sinks.is_disjoint(&other.sinks)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    First,
    Behind,
    /// A more urgent job waits behind this one. Withdraw the claim, and queue again.
    InTheWay,
    /// It was not renewed in time, so another process may be at work.
    Lapsed,
}

/// A claim of our own.
pub struct Ticket<'a> {
    control: &'a Control,
    name: String,
    claim: Claim,
    renewed: Instant,
    /// The other claims by name: the offset of each one's row, and when we first saw that.
    seen: HashMap<String, (i64, Instant)>,
}

impl<'a> Ticket<'a> {
    /// Joins the queue at its end.
    pub async fn take(control: &'a Control, job: &Job) -> Result<Self> {
        let name = format!("{:016x}", random_id() as u64);
        // Ending a cancelled job touches no sink.
        let is_cancelled = job.is_to_be_cancelled(&control.table());
        let sinks = (!is_cancelled).then(|| job.extent.sinks.clone());
        let mut claim = Claim {
            job: job.id.clone(),
            sinks: sinks.unwrap_or_default(),
            rank: job.rank(),
            place: None,
            is_first: false,
            renewed: Utc::now(),
        };
        let renewed = Instant::now();
        control.put(&name, &claim).await?;
        claim.place = control.table().offset_of::<Claim>(&name);
        Ok(Self {
            control,
            name,
            claim,
            renewed,
            seen: HashMap::new(),
        })
    }

    /// Call it a few times a second, since it also renews the claim. It returns before the lease ends.
    pub async fn standing(&mut self) -> Standing {
        let lease_end = self.renewed + LEASE;
        if Instant::now() >= lease_end || !self.is_in_table() {
            return Standing::Lapsed;
        }
        match timeout_at(lease_end, self.keep_up()).await {
            Ok(Ok(standing)) => standing,
            Ok(Err(_)) | Err(_) => Standing::Lapsed,
        }
    }

    /// If not, another process has taken us for dead.
    pub fn is_in_table(&self) -> bool {
        let table = self.control.table();
        table.offset_of::<Claim>(&self.name).is_some()
    }

    /// Spares the others the wait for its silence.
    pub async fn withdraw(self) {
        let _ = timeout(LEASE, self.control.remove::<Claim>(&self.name)).await;
    }

    async fn keep_up(&mut self) -> Result<Standing> {
        for name in self.abandoned_claims() {
            self.control.remove::<Claim>(&name).await?;
        }
        let standing = self.standing_in(&self.control.table());
        let has_become_first = standing == Standing::First && !self.claim.is_first;
        if has_become_first || self.renewed.elapsed() >= RENEWAL {
            let sent = Instant::now();
            self.claim.is_first |= has_become_first;
            self.claim.renewed = Utc::now();
            self.control.put(&self.name, &self.claim).await?;
            self.renewed = sent;
        }
        Ok(standing)
    }

    fn abandoned_claims(&mut self) -> Vec<String> {
        let table = self.control.table();
        let mut seen = HashMap::new();
        for name in table.names::<Claim>() {
            let offset = table.offset_of::<Claim>(&name).unwrap_or_default();
            let unchanged = self.seen.remove(&name).filter(|(seen, _)| *seen == offset);
            seen.insert(name, unchanged.unwrap_or((offset, Instant::now())));
        }
        self.seen = seen;
        let seen = self.seen.iter();
        let abandoned = seen.filter(|(_, (_, since))| since.elapsed() >= ABANDONED);
        abandoned.map(|(name, _)| name.clone()).collect()
    }

    fn standing_in(&self, table: &Table) -> Standing {
        let mut standing = Standing::First;
        for name in table.names::<Claim>() {
            let other = table.get::<Claim>(&name);
            let Some(other) = other.filter(|other| other.conflicts_with(&self.claim)) else {
                continue;
            };
            let place = other.place.or(table.offset_of::<Claim>(&name));
            if place < self.claim.place {
                standing = Standing::Behind;
            } else if other.rank < self.claim.rank {
                return Standing::InTheWay;
            }
        }
        standing
    }
}
