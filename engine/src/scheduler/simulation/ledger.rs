//! The input of a schedule, what has become of each delivery, and the promises about that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eventfan_core::{Basis, Failure, FailureKind};
use fastrand::Rng;

use super::table::{RowKey, Table};
use crate::scheduler::failures::basis_of;
use crate::scheduler::{Checkpoint, Job};

pub const PARTITIONS: usize = 2;
pub const RETRY_FOR: Duration = Duration::from_secs(60);
/// The most jobs that one record can become.
pub const WIDEST_RECORD: usize = 8;

/// A delivery, by its place in the ledger.
pub type Id = usize;

#[derive(Default)]
pub struct Delivery {
    partition: usize,
    offset: i64,
    key: Option<u64>,
    /// What every attempt at it meets, until it is mended.
    pub defect: Option<Failure>,
    /// It is replaced by these: recipients, or none for a false condition.
    pub parts: Option<Vec<Id>>,
    /// The delivery that it is a part of.
    whole: Option<Id>,
    is_received: bool,
    /// Its receipt is in Kafka.
    has_receipt: bool,
    has_dead_letter: bool,
    /// When it first failed in a way that counts against the budget, for whatever reason.
    first_failed_at: Option<Instant>,
    /// How many successes had gone before its first such failure that was its own and followed any.
    failed_after_successes: Option<usize>,
    has_failed_by_itself: bool,
}

#[derive(Default)]
pub struct Log {
    pub records: BTreeMap<i64, Vec<Id>>,
    pub end: i64,
}

#[derive(Default)]
pub struct Ledger {
    pub deliveries: Vec<Delivery>,
    pub logs: Vec<Log>,
    /// Workers crash and lose partitions in this schedule.
    pub is_rough: bool,
    successes: usize,
}

/// Any failure but an outage.
pub fn any_failure(random: &mut Rng, retry_after: Duration) -> Failure {
    let failure = match random.u8(..4) {
        0 => Failure::retry("500"),
        1 => Failure::unavailable("502").based_on(Basis::Answer),
        2 => Failure::unavailable("429").based_on(Basis::Throttling),
        _ => Failure::unavailable("its lookup is down").based_on(Basis::NotSent),
    };
    let retry_after = (random.u8(..3) == 0).then_some(retry_after);
    Failure {
        retry_after,
        ..failure
    }
}

fn counts(failure: &Failure) -> bool {
    matches!(basis_of(failure), None | Some(Basis::Answer))
}

/// The input.
impl Ledger {
    pub fn new(random: &mut Rng) -> Self {
        let mut ledger = Self {
            is_rough: random.bool(),
            ..Self::default()
        };
        for partition in 0..PARTITIONS {
            ledger.add_log(partition, random);
        }
        let percent_bad = [0, 10, 20, 40, 90][random.usize(..5)];
        for delivery in &mut ledger.deliveries {
            if random.u8(..100) < percent_bad {
                delivery.defect = Some(match random.u8(..3) {
                    0 => Failure::reject("400"),
                    _ => any_failure(random, Duration::from_secs(3600)),
                });
            }
        }
        ledger
    }

    fn add_log(&mut self, partition: usize, random: &mut Rng) {
        let mut log = Log::default();
        let keys = [2, 3, 4, 10][random.usize(..4)];
        for _ in 0..random.usize(..16) {
            let offset = log.end + [0, 0, 0, 1, 40, 100_000][random.usize(..6)];
            let count = [0, 1, 1, 1, 2][random.usize(..5)];
            let events = (0..count).map(|_| self.add_event(partition, offset, keys, random));
            log.records.insert(offset, events.collect());
            log.end = offset + random.i64(1..3);
        }
        self.logs.push(log);
    }

    fn add_event(&mut self, partition: usize, offset: i64, keys: u64, random: &mut Rng) -> Id {
        let key = Some(random.u64(..keys)).filter(|key| *key > 0);
        let id = self.deliveries.len();
        self.deliveries.push(Delivery {
            partition,
            offset,
            key,
            ..Delivery::default()
        });
        if random.u8(..3) == 0 {
            for recipient in 1..=random.u64(..4) {
                let key = key.map(|key| key + 10 * recipient);
                self.deliveries.push(Delivery {
                    partition,
                    offset,
                    key,
                    whole: Some(id),
                    ..Delivery::default()
                });
            }
            self.deliveries[id].parts = Some((id + 1..self.deliveries.len()).collect());
        }
        id
    }

    pub fn jobs(&self, ids: &[Id]) -> Vec<Job<Id>> {
        let job = |&id: &Id| Job {
            key: self.deliveries[id].key,
            mark: id as u64,
            rank: self.deliveries[id].whole.unwrap_or(id) as u64,
            payload: id,
        };
        ids.iter().map(job).collect()
    }

    pub fn row_key(&self, id: Id) -> RowKey {
        let Delivery {
            partition, offset, ..
        } = self.deliveries[id];
        RowKey {
            partition,
            offset,
            mark: Some(id as u64),
        }
    }

    pub fn mend_all(&mut self) {
        for delivery in &mut self.deliveries {
            delivery.defect = None;
        }
    }

    /// The deliveries that a receiver may get.
    fn leaves(&self) -> impl Iterator<Item = Id> {
        (0..self.deliveries.len()).filter(|id| self.deliveries[*id].parts.is_none())
    }

    fn with_whole(&self, id: Id) -> impl Iterator<Item = Id> + use<> {
        std::iter::once(id).chain(self.deliveries[id].whole)
    }

    /// The delivery, and those before it on its key.
    fn lane_up_to(&self, id: Id) -> impl Iterator<Item = Id> {
        let own = &self.deliveries[id];
        (0..=id).filter(move |&other| {
            let Delivery { partition, key, .. } = self.deliveries[other];
            other == id || (key.is_some() && key == own.key && partition == own.partition)
        })
    }

    fn has_ended(&self, id: Id) -> bool {
        self.deliveries[id].is_received || self.is_dead(id)
    }

    fn is_dead(&self, id: Id) -> bool {
        self.with_whole(id)
            .any(|id| self.deliveries[id].has_dead_letter)
    }
}

/// The promises.
impl Ledger {
    pub fn receive(&mut self, id: Id) {
        let is_in_order = self
            .lane_up_to(id)
            .filter(|&other| other != id && self.deliveries[other].parts.is_none())
            .all(|other| self.has_ended(other));
        assert!(is_in_order, "events with one key arrive in order");
        assert!(
            self.is_rough || !self.has_ended(id),
            "a drained handover repeats nothing"
        );
        self.deliveries[id].is_received = true;
        self.successes += 1;
    }

    /// A failure is not the delivery's own if another in its batch caused it.
    pub fn note_failure(&mut self, id: Id, failure: &Failure, is_own: bool, now: Instant) {
        if !counts(failure) {
            return;
        }
        let delivery = &mut self.deliveries[id];
        delivery.first_failed_at.get_or_insert(now);
        delivery.has_failed_by_itself |= is_own;
        if is_own && self.successes > 0 {
            delivery
                .failed_after_successes
                .get_or_insert(self.successes);
        }
    }

    pub fn check_giving_up(&self, id: Id, failure: &Failure, now: Instant) {
        let delivery = &self.deliveries[id];
        assert!(counts(failure), "no outage or 429 makes a dead letter");
        assert!(
            delivery.has_failed_by_itself,
            "a dead letter has failed by itself"
        );
        if failure.kind == FailureKind::Reject {
            return;
        }
        let has_had_its_time = self
            .lane_up_to(id)
            .filter_map(|other| self.deliveries[other].first_failed_at)
            .any(|since| now - since >= RETRY_FOR);
        assert!(
            has_had_its_time,
            "a dead letter's key has failed for `retry_for`"
        );
        let is_proven = delivery
            .failed_after_successes
            .is_some_and(|before| self.successes > before);
        assert!(
            is_proven || failure.kind == FailureKind::Retry,
            "a 502 ends a delivery only between two successes"
        );
    }

    pub fn write_report(&mut self, id: Id, is_delivered: bool) {
        if is_delivered {
            self.deliveries[id].has_receipt = true;
        } else {
            assert!(
                self.is_rough || !self.has_ended(id),
                "a drained handover repeats no dead letter"
            );
            self.deliveries[id].has_dead_letter = true;
        }
    }

    pub fn check_nothing_is_lost(&self, partition: usize, commit: &Checkpoint, table: &Table) {
        for id in self
            .leaves()
            .filter(|id| self.deliveries[*id].partition == partition)
        {
            let Delivery {
                offset,
                has_receipt,
                ..
            } = self.deliveries[id];
            let is_marked = |id| commit.finished_parts.contains(&(offset, id as u64));
            let is_passed = offset < commit.next && !commit.unfinished.contains(&offset);
            if has_receipt || self.is_dead(id) || !(is_passed || self.with_whole(id).any(is_marked))
            {
                continue;
            }
            let is_parked = self.with_whole(id).any(|id| table.holds(self.row_key(id)));
            assert!(is_parked, "nothing is lost");
        }
    }

    /// The deliveries that have no defect, and none before them on their key but ones that are rejected at once.
    pub fn healthy(&self) -> Vec<Id> {
        let goes_on = |id: Id| {
            let defect = self.deliveries[id].defect.as_ref();
            defect.is_none_or(|defect| defect.kind == FailureKind::Reject)
        };
        let is_healthy =
            |id: Id| self.deliveries[id].defect.is_none() && self.lane_up_to(id).all(goes_on);
        self.leaves()
            .filter(|id| self.with_whole(*id).all(is_healthy))
            .collect()
    }

    pub fn have_ended(&self, ids: &[Id]) -> bool {
        ids.iter().all(|id| self.has_ended(*id))
    }
}
