//! Decides whether to poll, whether a record is new, and which partitions to pause.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eventfan_engine::{AssignmentId, Partition, Scheduler};

use super::member::{FullWindow, Member};
use super::messages::Action;
use super::partitions::{ClientPosition, PartitionState, Pause, PauseCause};
use crate::kafka::Bounds;

/// How long the client goes unpolled before its partitions are paused instead.
const PATIENCE: Duration = Duration::from_secs(1);

/// A record as the client has fetched it.
pub struct Fetched<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
}

impl Member {
    /// Whether to take the next record from the client now.
    pub fn may_poll<T>(&mut self, scheduler: &Scheduler<T>, now: Instant) -> bool {
        self.full_window
            .take_if(|full| scheduler.fullness(full.assignment) < 1.0);
        let must_poll = std::mem::take(&mut self.must_poll);
        if !self.is_reading() || self.full_window.is_some() || !self.in_doubt.is_empty() {
            return false;
        }
        must_poll || !scheduler.is_stocked(now)
    }

    /// Whether more records could do nothing but wait.
    pub fn is_window_full(&self) -> bool {
        self.full_window.is_some()
    }

    /// Gives the record's partition if the record is to be admitted to the scheduler. Call
    /// [`on_admitted`](Self::on_admitted) after that.
    pub fn on_record<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        record: &Fetched,
    ) -> Option<&PartitionState> {
        let state = self.partitions.find(record.topic, record.partition)?;
        if record.leader_epoch > state.seen_epoch {
            // A new leader may have cut the log, so the record is fetched again once that is known.
            state.seen_epoch = record.leader_epoch;
            state.client_position = ClientPosition::AwaitsSeek;
            self.in_doubt.insert(state.partition.clone());
            return None;
        }
        state.client_position = ClientPosition::Trusted;
        state.read_epoch = state.read_epoch.max(record.leader_epoch);

        let offsets = scheduler.offsets(state.assignment);
        // The client can fetch a record again after a pause. A recreated topic shows in its vanished commit instead.
        if record.offset < offsets.read_position() {
            return None;
        }
        if offsets.is_finished(record.offset) {
            scheduler.advance(state.assignment, record.offset + 1);
            return None;
        }
        Some(state)
    }

    pub fn on_admitted<T>(
        &mut self,
        scheduler: &Scheduler<T>,
        assignment: AssignmentId,
        now: Instant,
    ) {
        if scheduler.fullness(assignment) >= 1.0 {
            self.full_window = Some(FullWindow {
                assignment,
                since: now,
            });
        }
    }

    /// The client has asked for an offset that the broker does not have, and does not say of which partition.
    pub fn on_offset_out_of_range(&mut self) {
        self.in_doubt
            .extend(self.partitions.iter().map(|state| state.partition.clone()));
    }

    /// What the partitions hold. A log that is cut and then stays quiet brings no record to tell of its new leader.
    pub fn on_bounds(&mut self, bounds: &BTreeMap<Partition, Bounds>) {
        for state in self.partitions.iter_mut() {
            let Some(bounds) = bounds.get(&state.partition) else {
                continue;
            };
            state.seen_end = bounds.end;
            if bounds.leader_epoch > state.seen_epoch {
                state.seen_epoch = bounds.leader_epoch;
                self.in_doubt.insert(state.partition.clone());
            }
        }
    }

    /// Where the client stands. Transaction markers and aborted records take offsets but never arrive, and would
    /// otherwise show as lag for ever.
    pub fn on_position<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partition: &Partition,
        position: i64,
    ) {
        let is_reading = self.is_reading();
        let Some(state) = self.partitions.get(partition).filter(|_| is_reading) else {
            return;
        };
        let is_trusted = match state.client_position {
            ClientPosition::AwaitsSeek => false,
            ClientPosition::Stale(old) | ClientPosition::StaleUntilCommit(old) => {
                old != Some(position)
            }
            ClientPosition::Trusted => true,
        };
        if is_trusted {
            scheduler.advance(state.assignment, position);
        }
    }

    /// An `Assign` or `Seek` has worked. The client has fetched nothing yet, but may report an older `position`.
    pub fn on_fetch_began(&mut self, partition: &Partition, position: Option<i64>) {
        if let Some(state) = self.partitions.get_mut(partition) {
            state.client_position = ClientPosition::Stale(position);
        }
    }

    /// Pausing throws away what was fetched, so a sink that is merely busy is waited for instead.
    /// A partition is paused when waiting would starve the others, or keep the client from its group.
    pub(super) fn pause_and_resume<T>(&mut self, scheduler: &Scheduler<T>, now: Instant) {
        let is_starved = scheduler.is_starved(now);
        let must_pause = self
            .full_window
            .take_if(|full| is_starved || now - full.since > PATIENCE)
            .is_some();
        for state in self.partitions.iter_mut() {
            let offsets = scheduler.offsets(state.assignment);
            let fullness = scheduler.fullness(state.assignment);
            let Some(pause) = &state.pause else {
                if must_pause && fullness >= 1.0 {
                    let cause = if offsets.commit_fullness() < 1.0 {
                        PauseCause::Memory
                    } else {
                        PauseCause::CommitSize
                    };
                    state.pause = Some(Pause { since: now, cause });
                    self.actions
                        .push_back(Action::Pause(state.partition.clone()));
                }
                continue;
            };
            // Resuming at the first free place would pause it again at once.
            let is_half_empty = match pause.cause {
                PauseCause::Memory => fullness < 0.5,
                PauseCause::CommitSize => offsets.commit_fullness() < 0.5,
            };
            let is_needed = is_starved && fullness < 1.0 && now - pause.since > PATIENCE;
            if is_half_empty || is_needed {
                state.pause = None;
                self.actions.push_back(Action::Resume(
                    state.partition.clone(),
                    offsets.read_position(),
                ));
            }
        }
    }
}
