//! Decides where to read a partition from, even when Kafka no longer has the place where it was left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use eventfan_engine::{Checkpoint, Offsets, Partition, Scheduler};

use super::drain::Drain;
use super::member::{Member, Occasion, Phase};
use super::messages::{Action, Gap, Notice, Survey, SurveyRequest};
use super::partitions::{ClientPosition, PartitionState};
use crate::kafka::{Bounds, ReadSoFar};

impl Member {
    /// The answer to [`Action::Survey`].
    pub fn on_survey<T>(&mut self, scheduler: &mut Scheduler<T>, survey: Survey, now: Instant) {
        let Phase::Surveying(occasion) = self.phase else {
            return;
        };
        self.take_on_new_partitions(scheduler, &survey);
        // What is under way on a log that was cut must end first, or it would be delivered again.
        let cut = survey
            .cuts
            .keys()
            .filter_map(|partition| self.partitions.get(partition));
        let drain = Drain::begin(
            scheduler,
            cut.map(|state| state.assignment).collect(),
            self.drain_for,
            now,
        );
        self.phase = Phase::Rewinding {
            drain,
            survey,
            occasion,
        };
    }

    pub(super) fn begin_survey<T>(
        &mut self,
        scheduler: &Scheduler<T>,
        partitions: Vec<Partition>,
        occasion: Occasion,
    ) {
        let mut read = BTreeMap::new();
        for state in partitions
            .iter()
            .filter_map(|partition| self.partitions.get(partition))
        {
            let next = scheduler.offsets(state.assignment).checkpoint().next;
            // The epochs of a recreated topic have nothing to do with the old one's.
            let leader_epoch = state.read_epoch.filter(|_| !state.commit_vanished);
            read.insert(state.partition.clone(), ReadSoFar { next, leader_epoch });
        }
        self.phase = Phase::Surveying(occasion);
        self.actions
            .push_back(Action::Survey(SurveyRequest { partitions, read }));
    }

    /// The offset to fetch next, for each surveyed partition.
    pub(super) fn locate<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        survey: &Survey,
        now: Instant,
    ) -> Offsets {
        let mut positions = Offsets::new();
        for (partition, bounds) in &survey.bounds {
            if let Some(cut) = survey.cuts.get(partition) {
                self.rewind(scheduler, partition, *cut, now);
            }
            positions.insert(
                partition.clone(),
                self.position_within(scheduler, partition, *bounds, now),
            );
            let state = self.state_of(partition);
            state.seen_epoch = state.seen_epoch.max(bounds.leader_epoch);
            // No record that has been read is from a later leader. Without this, a partition whose commit has no epoch
            // and that stays quiet would never get one, and a cut of its log would go unseen.
            state.read_epoch = state.read_epoch.max(bounds.leader_epoch);
            state.client_position = ClientPosition::AwaitsSeek;
        }
        positions
    }

    fn take_on_new_partitions<T>(&mut self, scheduler: &mut Scheduler<T>, survey: &Survey) {
        let mut topics_with_no_commit = BTreeSet::new();
        for partition in survey.bounds.keys() {
            if self.partitions.get(partition).is_some() {
                continue;
            }
            let Some(commit) = survey.committed.get(partition) else {
                topics_with_no_commit.insert(partition.topic.clone());
                self.start_at(
                    scheduler,
                    partition,
                    &Checkpoint::at(survey.beginnings[partition]),
                );
                continue;
            };
            let checkpoint = Checkpoint::decode(commit.offset, &commit.metadata);
            let state = self.start_at(scheduler, partition, &checkpoint);
            state.committed = Some(checkpoint);
            state.read_epoch = commit.leader_epoch;
        }
        self.actions.extend(
            topics_with_no_commit
                .into_iter()
                .map(|topic| Action::Report(Notice::NoCommit(topic))),
        );
    }

    /// Goes back to where the log was cut, keeping what is known of the records before that.
    fn rewind<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partition: &Partition,
        cut: i64,
        now: Instant,
    ) {
        let checkpoint = scheduler
            .offsets(self.state_of(partition).assignment)
            .checkpoint();
        self.report(Gap {
            partition: partition.clone(),
            cause: "an unclean leader election cut the log",
            offset: cut,
            missed: checkpoint.next - cut,
            resumes_at: cut,
        });
        self.forget(scheduler, partition, now);
        self.start_at(scheduler, partition, &checkpoint.cut_at(cut));
    }

    /// The offset to read next. If Kafka no longer has it, that is reported, and reading goes on from the earliest.
    fn position_within<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partition: &Partition,
        bounds: Bounds,
        now: Instant,
    ) -> i64 {
        let state = self.state_of(partition);
        let assignment = state.assignment;
        let commit_vanished = state.commit_vanished;
        let seen_end = state.seen_end;
        let offsets = scheduler.offsets(assignment);
        let position = offsets.read_position();
        let checkpoint = offsets.checkpoint();
        let gap = |cause, missed| Gap {
            partition: partition.clone(),
            cause,
            offset: position,
            missed,
            resumes_at: bounds.start,
        };

        if commit_vanished || checkpoint.next > bounds.end {
            self.report(gap(
                "the topic was recreated or cut short",
                checkpoint.next.max(seen_end) - offsets.finished(),
            ));
            self.forget(scheduler, partition, now);
            self.start_at(scheduler, partition, &Checkpoint::at(bounds.start));
            return bounds.start;
        }
        if position < bounds.start {
            let unfinished = checkpoint
                .unfinished
                .iter()
                .filter(|offset| (position..bounds.start).contains(offset));
            let never_read = (bounds.start - checkpoint.next).max(0);
            self.report(gap(
                "retention passed the sink",
                unfinished.count() as i64 + never_read,
            ));
            scheduler.advance(assignment, bounds.start);
            return bounds.start;
        }
        position
    }

    fn start_at<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        partition: &Partition,
        from: &Checkpoint,
    ) -> &mut PartitionState {
        self.partitions.insert(PartitionState::new(
            partition.clone(),
            scheduler.assign(from),
        ))
    }

    fn state_of(&mut self, partition: &Partition) -> &mut PartitionState {
        self.partitions
            .get_mut(partition)
            .expect("a surveyed partition is held")
    }

    fn report(&mut self, gap: Gap) {
        self.actions.push_back(Action::Report(Notice::Gap(gap)));
    }
}
