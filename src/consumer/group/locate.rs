//! Decides where each sink goes on from, even when Kafka no longer has the place where it was left.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use eventfan_engine::{AssignmentId, Checkpoint, Partition, Past, PastStart, Scheduler};

use super::drain::Drain;
use super::member::{Member, Phase};
use super::messages::{Action, Found, Gap, Notice, Survey, SurveyRequest};
use super::partitions::{PartitionState, Seat, Standing, Waiting};
use crate::kafka::{Bounds, ReadSoFar};

impl Member {
    /// The answer to [`Action::Survey`].
    pub fn on_survey<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        mut survey: Survey,
        now: Instant,
    ) {
        if !matches!(self.phase, Phase::Surveying) {
            return;
        }
        // What is under way on a log that was cut must end first, or it would be delivered again.
        let mut on_cut_logs = Vec::new();
        for partition in survey.bounds.keys() {
            let Some(state) = self.partitions.get(partition) else {
                continue;
            };
            for (sink, seat) in state.seats() {
                if cut_for(state, sink, &schedulers[sink], &survey).is_some() {
                    on_cut_logs.push((sink, seat.assignment));
                }
            }
        }
        let drain = Drain::begin(schedulers, on_cut_logs, self.drain_for, now);
        self.take_on_new_partitions(schedulers, &mut survey, now);
        self.phase = Phase::Rewinding { drain, survey };
    }

    pub(super) fn survey_new(&mut self, partitions: Vec<Partition>) {
        self.phase = Phase::Surveying;
        self.actions.push_back(Action::Survey(SurveyRequest {
            partitions,
            read: None,
        }));
    }

    /// Surveys the partitions that are in doubt, if there are any.
    pub(super) fn survey_doubts<T>(&mut self, schedulers: &[Scheduler<T>]) {
        let mut partitions = Vec::new();
        let mut read = Vec::new();
        for state in self.partitions.iter_mut() {
            if state.standing != Standing::InDoubt {
                continue;
            }
            state.standing = Standing::Surveyed;
            partitions.push(state.partition.clone());
            for (sink, seat) in state.seats() {
                read.push(read_so_far(state, seat, &schedulers[sink]));
            }
        }
        if !partitions.is_empty() {
            self.phase = Phase::Surveying;
            self.actions.push_back(Action::Survey(SurveyRequest {
                partitions,
                read: Some(read),
            }));
        }
    }

    /// Puts each sink at an offset that Kafka has, and lets the surveyed partitions be read.
    pub(super) fn locate<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        survey: &Survey,
        now: Instant,
    ) -> Result<()> {
        for (partition, bounds) in &survey.bounds {
            for (sink, _) in self.state_of(partition).assignments() {
                let state = self.state_of(partition);
                let cut = cut_for(state, sink, &schedulers[sink], survey);
                let gaps = mend(state, sink, &mut schedulers[sink], cut, *bounds, now)?;
                for gap in gaps {
                    self.actions
                        .push_back(Action::Report(Notice::Gap(sink, gap)));
                }
            }
            let state = self.state_of(partition);
            if state.commit_vanished {
                state.commit_vanished = false;
                state.has_commit = false;
                state.read_epoch = None;
                state.seen_epoch = None;
            }
            state.seen_epoch = state.seen_epoch.max(bounds.leader_epoch);
            // No record that has been read is from a later leader. Without this, a partition whose commit has no epoch
            // and that stays quiet would never get one, and a cut of its log would go unseen.
            state.read_epoch = state.read_epoch.max(bounds.leader_epoch);
            if state.standing == Standing::Surveyed {
                state.standing = Standing::Readable;
            }
        }
        self.seat_waiting_sinks(schedulers, now);
        Ok(())
    }

    fn take_on_new_partitions<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        survey: &mut Survey,
        now: Instant,
    ) {
        for partition in survey.bounds.keys() {
            if self.partitions.get(partition).is_none() {
                let mut state = PartitionState::new(partition.clone(), schedulers.len());
                state.has_commit = survey.with_commit.contains(partition);
                // The sinks' commits may be from under different leaders, and each is checked for a cut by its own.
                state.read_epoch = survey.bounds[partition].leader_epoch;
                self.partitions.insert(state);
            }
        }
        let suppressing = survey.found.iter().filter(|found| found.routes.is_some());
        let with_past: BTreeSet<_> = suppressing
            .map(|found| found.partition.topic.clone())
            .collect();
        let mut with_no_commit = BTreeSet::new();
        for found in std::mem::take(&mut survey.found) {
            let mut checkpoint = found.checkpoint();
            let cut = found
                .read_so_far()
                .and_then(|read| survey.cuts.below(&read));
            let Found {
                sink,
                partition,
                commit,
                lot,
                routes,
                ..
            } = found;
            if commit.is_none() {
                with_no_commit.insert((sink, partition.topic.clone()));
            }
            if let Some(cut) = cut {
                let gap = gap_of_cut(&partition, cut, &checkpoint);
                self.actions
                    .push_back(Action::Report(Notice::Gap(sink, gap)));
                checkpoint = checkpoint.cut_at(cut);
            }
            let assignment = schedulers[sink].assign(&checkpoint, lot, now);
            let seat = Seat::new(
                assignment,
                &checkpoint,
                routes,
                with_past.contains(&partition.topic),
                now,
            );
            self.state_of(&partition).seats[sink] = Some(seat);
        }
        let notices = with_no_commit
            .into_iter()
            .map(|(sink, topic)| Notice::NoCommit(sink, topic));
        self.actions.extend(notices.map(Action::Report));
    }
}

impl Seat {
    fn new(
        assignment: AssignmentId,
        checkpoint: &Checkpoint,
        routes: Option<u32>,
        keeps_past: bool,
        now: Instant,
    ) -> Self {
        // Of the events that were read under other routes, or not by this sink, nothing is known.
        let suppresses_from = routes.map(|routes| {
            let known = checkpoint.past.filter(|past| past.routes == routes);
            known.unwrap_or(PastStart {
                offset: checkpoint.next,
                routes,
            })
        });
        let start = suppresses_from
            .map_or(i64::MAX, |past| past.offset)
            .min(checkpoint.offset());
        Self {
            assignment,
            suppresses_from,
            waiting: Some(Waiting {
                past: Arc::new(Past::starting_at(start, keeps_past)),
                since: now,
            }),
            committed: None,
            is_copied: false,
        }
    }

    /// Has a waiting sink go on from another place, with what is parked for it. The log ends at `log_end`.
    pub(super) fn restart<T>(
        &mut self,
        scheduler: &mut Scheduler<T>,
        from: &Checkpoint,
        log_end: i64,
        now: Instant,
    ) -> Result<()> {
        let keeps_past = self
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.past.is_kept());
        let routes = self.suppresses_from.map(|past| past.routes);
        let lot = scheduler.revoke_but_keep_lot(self.assignment, log_end)?;
        let assignment = scheduler.assign(from, lot, now);
        *self = Self::new(assignment, from, routes, keeps_past, now);
        Ok(())
    }
}

fn read_so_far<T>(state: &PartitionState, seat: &Seat, scheduler: &Scheduler<T>) -> ReadSoFar {
    ReadSoFar {
        partition: state.partition.clone(),
        next: scheduler.checkpoint(seat.assignment).next,
        // The epochs of a recreated topic have nothing to do with the old one's.
        leader_epoch: state.read_epoch.filter(|_| !state.commit_vanished),
    }
}

fn cut_for<T>(
    state: &PartitionState,
    sink: usize,
    scheduler: &Scheduler<T>,
    survey: &Survey,
) -> Option<i64> {
    let seat = state.seats[sink].as_ref()?;
    survey.cuts.below(&read_so_far(state, seat, scheduler))
}

fn gap_of_cut(partition: &Partition, cut: i64, checkpoint: &Checkpoint) -> Gap {
    Gap {
        partition: partition.clone(),
        cause: "an unclean leader election cut the log",
        offset: cut,
        missed: checkpoint.next - cut,
        resumes_at: cut,
    }
}

/// Moves a waiting sink to where the log was cut, or to its earliest record, if it must. Gives what that misses.
fn mend<T>(
    state: &mut PartitionState,
    sink: usize,
    scheduler: &mut Scheduler<T>,
    cut: Option<i64>,
    bounds: Bounds,
    now: Instant,
) -> Result<Vec<Gap>> {
    let partition = state.partition.clone();
    let commit_vanished = state.commit_vanished;
    let seen_end = state.seen_end;
    let seat = state.seat_mut(sink);

    let mut gaps = Vec::new();
    if let Some(cut) = cut {
        let checkpoint = scheduler.checkpoint(seat.assignment);
        gaps.push(gap_of_cut(&partition, cut, &checkpoint));
        seat.restart(scheduler, &checkpoint.cut_at(cut), bounds.end, now)?;
    }

    let offsets = scheduler.offsets(seat.assignment);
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
        gaps.push(gap(
            "the topic was recreated or cut short",
            checkpoint.next.max(seen_end) - offsets.finished(),
        ));
        seat.restart(scheduler, &Checkpoint::at(bounds.start), bounds.end, now)?;
    } else if position < bounds.start {
        let unfinished = checkpoint
            .unfinished
            .iter()
            .filter(|offset| (position..bounds.start).contains(offset));
        let never_read = (bounds.start - checkpoint.next).max(0);
        gaps.push(gap(
            "retention passed the sink",
            unfinished.count() as i64 + never_read,
        ));
        scheduler.advance(seat.assignment, bounds.start);
    }
    // Retention may have taken only the past, or a part of it.
    if let Some(waiting) = &mut seat.waiting
        && waiting.past.position < bounds.start
    {
        waiting.past = Arc::new(Past::starting_at(bounds.start, waiting.past.is_kept()));
    }
    Ok(gaps)
}
