//! Runs a member in the order in which `GroupConsumer` does.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_engine::{Offsets, Partition, Scheduler};

use super::log::{Entry, Id};
use super::outlet::{Outlet, new_scheduler};
use super::outside::Outside;
use super::reader::{Polled, Reader};
use super::setup::TOPICS;
use crate::consumer::group::messages::{Action, CommitRound, Notice, Survey, SurveyRequest};
use crate::consumer::group::{Fetched, Member, READERS};

const DRAIN_FOR: Duration = Duration::from_secs(5);

pub struct Worker {
    pub number: usize,
    pub member: Member,
    pub schedulers: Vec<Scheduler<Id>>,
    pub readers: [Reader; READERS],
    pub membership: Membership,
    /// Those that wait until the member is steady.
    pub rebalances: VecDeque<Rebalance>,
    /// The hash of the routes that a reload has brought.
    pub next_routes: Option<u32>,
    pub is_leaving: bool,
    routes: u32,
    outlets: Vec<Outlet>,
    /// The partitions of the revocation that the member is working on.
    revocation: Vec<Partition>,
    survey: Option<Surveying>,
    commit: Option<Committing>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Membership {
    Joined,
    /// The group has gone on without it. It is a stale owner, and finds that out at this time.
    Expelled(Instant),
    /// It has found out, and has yet to give its partitions up.
    Lost,
}

pub enum Rebalance {
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
    /// Of all partitions, since they are lost.
    RevokeAll,
}

enum Surveying {
    Asked(SurveyRequest),
    /// The answer takes a moment to arrive, in which the logs can change again.
    Answered(Survey),
}

struct Committing {
    round: Arc<CommitRound>,
    /// How many of its requests are done: the group's, and then one for each sink.
    done: usize,
}

impl Worker {
    pub fn new(number: usize, outside: &mut Outside) -> Self {
        let sinks = outside.setup.sinks;
        Self {
            number,
            member: Member::new(sinks, DRAIN_FOR, outside.now),
            schedulers: (0..sinks).map(|_| new_scheduler(outside)).collect(),
            readers: std::array::from_fn(|_| Reader::new(outside.now)),
            membership: Membership::Joined,
            rebalances: VecDeque::new(),
            next_routes: None,
            is_leaving: false,
            routes: 0,
            outlets: (0..sinks).map(Outlet::new).collect(),
            revocation: Vec::new(),
            survey: None,
            commit: None,
        }
    }

    pub fn step(&mut self, is_tick: bool, outside: &mut Outside) {
        for reader in 0..READERS {
            self.read_records(reader, outside);
        }
        self.perform_actions(outside);
        while self.begin_rebalance(outside) {
            self.perform_actions(outside);
        }
        if is_tick {
            self.tick(outside);
            self.perform_actions(outside);
        }
        for (outlet, scheduler) in self.outlets.iter_mut().zip(&mut self.schedulers) {
            outlet.step(scheduler, outside);
        }
        self.perform_actions(outside);
        self.advance_survey(outside);
        self.advance_commit(outside);
        self.perform_actions(outside);
    }

    /// It has been stopped, or one of its clients has broken.
    pub fn leave(&mut self, outside: &mut Outside) {
        self.is_leaving = true;
        self.survey = None;
        self.revocation.clear();
        self.pass_on_positions(outside);
        self.member.on_leave(&mut self.schedulers, outside.now);
        self.notice_lost_assignment();
        self.perform_actions(outside);
    }

    fn read_records(&mut self, reader: usize, outside: &mut Outside) {
        if self.is_leaving {
            return;
        }
        for _ in 0..outside.random.usize(1..=13 * outside.setup.concurrency) {
            if !self.member.may_poll(reader, &self.schedulers) {
                return;
            }
            match self.readers[reader].poll(outside) {
                Polled::Nothing => return,
                Polled::Entry(partition, entry) => self.take(reader, partition, entry, outside),
                Polled::OutOfRange => {
                    self.pass_on_positions(outside);
                    self.member
                        .on_offset_out_of_range(reader, &mut self.schedulers, outside.now);
                    return;
                }
            }
        }
    }

    fn take(&mut self, reader: usize, partition: usize, entry: Entry, outside: &mut Outside) {
        let Some(id) = entry.id else { return };
        outside.fetched += 1;
        let fetched = Fetched {
            reader,
            topic: TOPICS[partition],
            partition: partition as i32,
            offset: entry.offset,
            leader_epoch: Some(entry.epoch),
        };
        let Some((_, cursor)) = self
            .member
            .on_record(&mut self.schedulers, &fetched, outside.now)
        else {
            return;
        };
        let mut original = None;
        if cursor.past.is_kept() {
            cursor.past.begin_record(entry.offset, 0, 1, 1);
            original = cursor.past.note(&outside.cluster.records[id].event);
        }
        let mut given = Vec::new();
        for (sink, rider) in cursor.riders.iter().enumerate() {
            let scheduler = &mut self.schedulers[sink];
            if let Some(rider) = *rider
                && self.outlets[sink].admit(scheduler, rider, id, original, outside)
            {
                given.push(sink);
            }
        }
        self.member
            .on_admitted(&mut self.schedulers, &fetched, &given, outside.now);
    }

    fn begin_rebalance(&mut self, outside: &mut Outside) -> bool {
        if self.is_leaving || !self.member.is_steady() {
            return false;
        }
        match self.rebalances.pop_front() {
            None => return false,
            Some(Rebalance::Assign(partitions)) => self.member.on_assign(partitions),
            Some(Rebalance::Revoke(partitions)) => self.revoke(partitions, outside),
            Some(Rebalance::RevokeAll) => {
                let all = self.member.partitions.names();
                self.revoke(all, outside);
                self.revocation.clear();
                self.membership = Membership::Joined;
            }
        }
        true
    }

    fn revoke(&mut self, partitions: Vec<Partition>, outside: &Outside) {
        self.pass_on_positions(outside);
        self.revocation = partitions.clone();
        self.member
            .on_revoke(&mut self.schedulers, partitions, outside.now);
        self.notice_lost_assignment();
    }

    fn tick(&mut self, outside: &mut Outside) {
        if matches!(self.membership, Membership::Expelled(time) if time <= outside.now) {
            self.membership = Membership::Lost;
            self.rebalances.push_back(Rebalance::RevokeAll);
        }
        self.pass_on_positions(outside);
        self.notice_lost_assignment();
        self.member
            .on_bounds(&mut self.schedulers, &outside.seen_bounds, outside.now);
        self.member.on_tick(&mut self.schedulers, outside.now);
        if !self.is_leaving && self.member.is_steady() && self.next_routes.is_some() {
            self.member.on_reload(&mut self.schedulers, outside.now);
        }
    }

    fn pass_on_positions(&mut self, outside: &Outside) {
        for (reader, client) in self.readers.iter().enumerate() {
            for (number, stored) in outside.cluster.partitions.iter().enumerate() {
                if client.is_fetching(number) {
                    let position = client.position(number, outside.now);
                    self.member.on_position(reader, &stored.partition, position);
                }
            }
        }
    }

    fn notice_lost_assignment(&mut self) {
        if self.membership == Membership::Lost && !self.member.is_steady() {
            self.member.on_assignment_lost(&mut self.schedulers);
        }
    }

    fn perform_actions(&mut self, outside: &mut Outside) {
        while let Some(action) = self
            .member
            .next_action(&mut self.schedulers, outside.now)
            .unwrap()
        {
            self.perform(action, outside);
        }
    }

    fn perform(&mut self, action: Action, outside: &mut Outside) {
        match action {
            Action::Survey(request) => self.survey = Some(Surveying::Asked(request)),
            Action::Fetch(..) if !self.is_leaving && outside.mishap(40) => {
                outside.tally.count("a seek fails");
                self.leave(outside);
            }
            Action::Fetch(reader, positions) => self.fetch(reader, positions, outside),
            Action::Stop(reader, partition) => {
                self.readers[reader].stop(partition.number as usize, outside)
            }
            Action::Unassign => {
                self.check_that_readers_have_stopped(outside);
                for partition in self.revocation.drain(..) {
                    let owner = &mut outside.cluster.stored(&partition).owner;
                    owner.take_if(|owner| *owner == self.number);
                }
            }
            Action::TakeUpRules => {
                outside.tally.count("a reload ends");
                self.check_that_readers_have_stopped(outside);
                assert!(
                    self.schedulers.iter().all(Scheduler::is_idle),
                    "no job outlasts its rules"
                );
                self.routes = self.next_routes.take().expect("a reload has rules");
            }
            Action::Commit(round) => {
                assert!(self.commit.is_none(), "one commit at a time");
                self.commit = Some(Committing { round, done: 0 });
            }
            Action::Report(Notice::DrainTimedOut | Notice::NotCommitted) => {
                outside
                    .tally
                    .count("a drain or last commit runs out of time");
                for stored in outside.cluster.owned_by(self.number) {
                    stored.may_repeat = true;
                }
            }
            Action::Report(Notice::Gap(_, gap)) => outside.tally.count(gap.cause),
            Action::Report(Notice::NoCommit(..)) => {}
        }
    }

    fn fetch(&mut self, reader: usize, positions: Offsets, outside: &mut Outside) {
        let client = &mut self.readers[reader];
        for (partition, offset) in positions {
            let number = partition.number as usize;
            client.fetch(number, offset, outside);
            self.member
                .on_fetch_began(reader, &partition, client.position(number, outside.now));
        }
    }

    fn advance_survey(&mut self, outside: &mut Outside) {
        if outside.mishap(3) {
            return;
        }
        match self.survey.take() {
            Some(Surveying::Asked(request)) => {
                let survey = outside
                    .cluster
                    .survey(&request, &outside.setup, self.routes);
                if survey.found.iter().any(|found| !found.lot.is_empty()) {
                    outside.tally.count("parked deliveries are taken over");
                }
                self.survey = Some(Surveying::Answered(survey));
            }
            Some(Surveying::Answered(survey)) => {
                self.member
                    .on_survey(&mut self.schedulers, survey, outside.now)
            }
            None => {}
        }
    }

    /// A round can pause or fail between any two of its requests.
    fn advance_commit(&mut self, outside: &mut Outside) {
        while let Some(Committing { round, done }) = &mut self.commit {
            let requests = 1 + round.sinks.len();
            let chance = 1 + requests as u32;
            if outside.is_kafka_slow() || outside.mishap(chance) {
                return;
            }
            // The broker knows who is a member, but not who owns which partition.
            let is_refused = *done == 0 && self.membership != Membership::Joined;
            let has_failed = is_refused || outside.mishap(4 * chance);
            if has_failed || *done == requests {
                self.commit = None;
                let vanished = (!has_failed).then(BTreeSet::new);
                self.member
                    .on_commit(&mut self.schedulers, vanished, outside.now);
                return;
            }
            match done.checked_sub(1) {
                None => outside.commit_for_group(round),
                Some(place) => outside.commit_for_sink(self.number, &round.sinks[place]),
            }
            *done += 1;
        }
    }
}
