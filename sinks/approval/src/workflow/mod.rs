//! The workflow as a state machine: inputs and the time go in; a new state and tasks come out. There is no I/O here.

mod record;
mod rounds;
mod tasks;
#[cfg(test)]
mod tests;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};

pub use self::record::*;
pub use self::tasks::{Job, LEASE, Outcome, Progress, Task};
use crate::{Config, OnDeadline, Summary};

/// Of the stored form of a [`Record`].
pub const VERSION: u32 = 1;

/// A case with endless requests must not grow its record without end.
const MAX_DUPLICATES: usize = 20;

const SAME_STEPS: &str = "it keeps the steps that it began with, so a faulty condition stalls it again even if the \
                          config is mended; then approve or reject it as an operator";

type Time = DateTime<Utc>;

/// Why an answer or a retry was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The approval is no longer pending.
    #[error("the approval is already {0}")]
    Closed(State),
    /// The approval has gone on to a later step.
    #[error("this step of the approval is over")]
    StepOver,
    /// This person has answered in this step.
    #[error("this step was already answered")]
    Answered,
    /// The requester tried to approve.
    #[error("a requester cannot approve their own request")]
    OwnRequest,
    /// The reason is over [`MAX_REASON`].
    #[error("the reason is longer than {MAX_REASON} characters")]
    LongReason,
    /// Nothing has failed.
    #[error("the approval is {0}, and has nothing to retry")]
    NothingFailed(State),
}

impl Record {
    /// An approval that is about to be opened or settled.
    pub fn new(id: &str, sink: &str, case: Option<&str>, plan: &Config, status_url: String, now: Time) -> Self {
        Self {
            version: VERSION,
            id: id.into(),
            sink: sink.into(),
            case: case.map(Into::into),
            plan: plan.clone(),
            status_url,
            opened: now.trunc_subsecs(3),
            request: None,
            state: State::Pending,
            round: None,
            grants: Vec::new(),
            votes: Vec::new(),
            outcome: None,
            deciders: Vec::new(),
            settlement: None,
            history: Vec::new(),
            notices: Vec::new(),
            tasks: Vec::new(),
            tasks_made: 0,
        }
    }

    pub fn deadline(&self) -> Time {
        self.opened + self.plan.deadline.0
    }

    pub fn standing(&self) -> Standing {
        let is_stalled = self.state == State::Pending && self.tasks.iter().any(|task| task.due.is_none());
        if is_stalled { Standing::Stalled } else { Standing::In(self.state) }
    }

    /// When there is next something to do.
    pub fn due(&self) -> Option<Time> {
        let deadline = (self.state == State::Pending).then(|| self.deadline());
        let timers = [deadline, self.next_reminder(), self.next_escalation()];
        self.tasks.iter().map(|task| task.due).chain(timers).flatten().min()
    }

    /// Takes the request. A repeat changes nothing, and another request in the same case is only announced.
    pub fn open(&mut self, request: &Request, now: Time) {
        if let Some(first) = &self.request {
            let name = request.name();
            let note = format!("the case already has an approval, so event {name} opens none");
            let noted = || self.history.iter().filter(|change| change.kind == "duplicate");
            if first.name() != name && noted().count() < MAX_DUPLICATES && noted().all(|change| change.note != note) {
                self.announce("duplicate", None, &note, now);
            }
            return;
        }
        self.request = Some(request.clone());
        self.announce("opened", None, "", now);
        match self.state {
            State::Pending => self.add(Job::Begin { step: 0 }, now),
            _ => self.announce_outcome(now),
        }
    }

    /// Takes word of a decision from the management API: made there, or the echo of our call.
    pub fn settle(&mut self, by: &str, answer: &Answer, event: &str, now: Time) {
        // `read_back` may have found the approval superseded without learning the answer.
        if matches!(self.state, State::Applied | State::Superseded) && self.outcome.is_some() {
            return;
        }
        let was_sent = self.tasks.iter().any(|task| task.job == Job::Apply { sent: true });
        if was_sent && self.outcome.as_ref().is_some_and(|ours| ours.decision == answer.decision) {
            return self.enter(State::Applied, now);
        }
        (self.outcome, self.deciders) = (Some(answer.clone()), vec![by.into()]);
        self.settlement = Some(event.into());
        self.enter(State::Superseded, now);
    }

    /// Decides the whole approval, whatever step it is in.
    pub fn overrule(&mut self, by: &str, answer: &Answer, now: Time) -> Result<(), Refusal> {
        self.admit(answer)?;
        if answer.decision == Decision::Approve && self.is_requester(by) {
            return Err(Refusal::OwnRequest);
        }
        self.decide(by, answer, now);
        Ok(())
    }

    /// Takes up again what was given up.
    pub fn retry(&mut self, by: &str, now: Time) -> Result<(), Refusal> {
        if self.tasks.iter().all(|task| task.due.is_some()) {
            return Err(Refusal::NothingFailed(self.state));
        }
        let is_step = |task: &Task| task.due.is_none() && matches!(task.job, Job::Begin { .. } | Job::Escalate { .. });
        let note = if self.tasks.iter().any(is_step) { SAME_STEPS } else { "" };
        self.tasks.iter_mut().filter(|task| task.due.is_none()).for_each(|task| task.revive(now));
        if let Some(outcome) = &self.outcome {
            self.state = outcome.decision.state();
        }
        self.announce("retried", Some(by), note, now);
        Ok(())
    }

    /// Lets time pass. It comes before every input, so that a late answer finds the approval expired.
    pub fn tick(&mut self, now: Time) {
        if self.state == State::Pending && self.deadline() <= now {
            self.enter(State::Expired, now);
            if self.plan.on_deadline == OnDeadline::Reject {
                let reason = format!("Nobody decided within {}.", self.plan.deadline);
                self.decide("deadline", &Answer { decision: Decision::Reject, reason }, now);
            }
        }
        if self.next_reminder().is_some_and(|time| time <= now) {
            self.remind(now);
        }
        if self.next_escalation().is_some_and(|time| time <= now) {
            self.escalate(now);
        }
    }

    fn admit(&self, answer: &Answer) -> Result<(), Refusal> {
        match self.state {
            State::Pending if answer.is_too_long() => Err(Refusal::LongReason),
            State::Pending => Ok(()),
            closed => Err(Refusal::Closed(closed)),
        }
    }

    fn is_requester(&self, name: &str) -> bool {
        self.request.iter().flat_map(|request| &request.requesters).any(|own| identity(own) == identity(name))
    }

    /// An approval is the work of all who approved; a rejection, of the one who rejected.
    fn decide(&mut self, by: &str, answer: &Answer, now: Time) {
        let earlier = self.votes.iter().filter(|_| answer.decision == Decision::Approve).map(|vote| &*vote.by);
        for name in earlier.chain([by]) {
            if !self.deciders.iter().any(|known| known == name) {
                self.deciders.push(name.into());
            }
        }
        self.outcome = Some(answer.clone());
        self.enter(answer.decision.state(), now);
        match self.plan.tell(answer.decision) {
            Some(_) => self.add(Job::Apply { sent: false }, now),
            None => self.enter(State::Applied, now),
        }
    }

    /// Goes to a state in which nothing is asked any more.
    fn enter(&mut self, state: State, now: Time) {
        (self.state, self.round) = (state, None);
        self.tasks.retain(|task| task.job == Job::Announce);
        // Every announcement carries the request, so an early settlement is announced when that comes.
        if self.request.is_some() {
            self.announce_outcome(now);
        }
    }

    fn announce_outcome(&mut self, now: Time) {
        let actor = self.deciders.last().filter(|_| self.state != State::Applied).cloned();
        let note = match (&self.outcome, self.state) {
            (Some(Answer { decision, .. }), State::Superseded) => format!("{} elsewhere", decision.state()),
            (None, State::Superseded) => "decided or withdrawn elsewhere".into(),
            (Some(answer), State::Approved | State::Rejected) => answer.reason.clone(),
            _ => String::new(),
        };
        self.announce(self.state.word(), actor.as_deref(), &note, now);
    }

    fn announce(&mut self, kind: &str, actor: Option<&str>, note: &str, now: Time) {
        // Times only rise, so that a timeline sorts rightly even if workers' clocks differ.
        let earliest = self.history.last().map_or(self.opened, |last| last.time + TimeDelta::milliseconds(1));
        let time = now.trunc_subsecs(3).max(earliest);
        self.notices.push(Notice { change: self.history.len(), approval: Summary::of(self) });
        self.history.push(Change { kind: kind.into(), time, actor: actor.map(Into::into), note: note.into() });
        self.see_to_notices(now);
    }
}

/// What two spellings of one person share: `Ann <ANN@example.com> (de)` is `ann@example.com`.
fn identity(name: &str) -> String {
    let from_address = name.rsplit('<').next().unwrap_or(name);
    from_address.split(['>', '(']).next().unwrap_or(name).trim().to_lowercase()
}
