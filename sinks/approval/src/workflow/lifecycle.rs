//! An approval from its opening to its end: the deadline, the decision, and the announcement of each change.

use chrono::{SubsecRound, TimeDelta};

use super::plan::{OnDeadline, Plan};
use super::record::{Notice, Record, VERSION};
use super::refusal::Refusal;
use super::state::{Answer, Change, Decision, Standing, State, Time};
use super::summary::Summary;
use super::task::Job;

/// Why nobody has been asked.
pub const NO_STEP: &str = "no step applies to this request, so nobody was asked; anybody with the right `decide` can decide it";

impl Record {
    /// An approval that is about to be opened or settled.
    pub fn new(
        id: &str,
        sink: &str,
        case: Option<&str>,
        plan: &Plan,
        status_url: String,
        now: Time,
    ) -> Self {
        Self {
            version: VERSION,
            id: id.into(),
            sink: sink.into(),
            case: case.map(Into::into),
            key: None,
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

    pub fn summary(&self) -> Summary {
        let problems = self.tasks.iter().filter_map(|task| task.problem.clone());
        let problems = problems.chain(self.lacks_a_step().then(|| NO_STEP.into()));
        Summary {
            id: self.id.clone(),
            sink: self.sink.clone(),
            case: self.case.clone(),
            key: self.key.clone(),
            state: self.state,
            decision: self.outcome.as_ref().map(|outcome| outcome.decision),
            reason: self
                .outcome
                .as_ref()
                .map(|outcome| outcome.reason.clone())
                .unwrap_or_default(),
            deciders: self.deciders.clone(),
            opened: self.opened,
            deadline: self.deadline(),
            status_url: self.status_url.clone(),
            step: self.current().map(|(round, _)| round.step + 1),
            need: self.current().map_or(1, |(_, step)| step.quorum()),
            waiting_for: self.waiting_for(),
            problem: self
                .shortage()
                .into_iter()
                .chain(problems)
                .collect::<Vec<_>>()
                .join("; "),
        }
    }

    pub fn deadline(&self) -> Time {
        self.opened + self.plan.deadline.0
    }

    pub fn standing(&self) -> Standing {
        let is_stalled =
            self.state == State::Pending && self.tasks.iter().any(|task| task.due.is_none());
        if is_stalled || self.lacks_a_step() {
            Standing::Stalled
        } else {
            Standing::In(self.state)
        }
    }

    /// Whether the sink has steps, and none of them applies.
    pub fn lacks_a_step(&self) -> bool {
        self.waits_for_an_operator() && !self.plan.steps.is_empty()
    }

    /// When there is next something to do.
    pub fn due(&self) -> Option<Time> {
        let deadline = (self.state == State::Pending).then(|| self.deadline());
        let timers = [deadline, self.next_reminder(), self.next_escalation()];
        self.tasks
            .iter()
            .map(|task| task.due)
            .chain(timers)
            .flatten()
            .min()
    }

    /// Takes word of a decision from the management API: made there, or the echo of our call.
    pub fn settle(&mut self, by: &str, answer: &Answer, event: &str, now: Time) {
        let is_echo = self
            .outcome
            .as_ref()
            .is_some_and(|ours| ours.decision == answer.decision);
        if is_echo && self.has_expired() {
            // Kept, so that a repeat of it is not taken for the decision on a successor.
            self.settlement.get_or_insert_with(|| event.into());
        }
        // `read_back` may have found the approval superseded without learning the answer.
        if matches!(self.state, State::Applied | State::Superseded) && self.outcome.is_some() {
            return;
        }
        let was_sent = self
            .tasks
            .iter()
            .any(|task| task.job == Job::Apply { sent: true });
        if was_sent && is_echo {
            return self.enter(State::Applied, now);
        }
        self.outcome = Some(answer.clone());
        self.deciders = vec![by.into()];
        self.settlement = Some(event.into());
        self.enter(State::Superseded, now);
    }

    /// Lets time pass. It comes before every input, so that a late answer finds the approval expired.
    pub fn tick(&mut self, now: Time) {
        if self.state == State::Pending && self.deadline() <= now {
            self.enter(State::Expired, now);
            if self.plan.on_deadline == OnDeadline::Reject {
                let reason = format!("Nobody decided within {}.", self.plan.deadline);
                self.decide(
                    "deadline",
                    &Answer {
                        decision: Decision::Reject,
                        reason,
                    },
                    now,
                );
            }
        }
        if self.next_reminder().is_some_and(|time| time <= now) {
            self.remind(now);
        }
        if self.next_escalation().is_some_and(|time| time <= now) {
            self.escalate(now);
        }
    }

    pub(super) fn admit(&self, answer: &Answer) -> Result<(), Refusal> {
        match self.state {
            State::Pending if answer.is_too_long() => Err(Refusal::LongReason),
            State::Pending => Ok(()),
            _ => Err(Refusal::Closed(self.outcome_or_state())),
        }
    }

    /// `applied` would not say which way it went.
    pub(super) fn outcome_or_state(&self) -> State {
        self.outcome
            .as_ref()
            .map_or(self.state, |outcome| outcome.decision.state())
    }

    pub(super) fn requesters(&self) -> impl Iterator<Item = &String> {
        self.request.iter().flat_map(|request| &request.requesters)
    }

    /// An approval is the work of all who approved; a rejection, of the one who rejected.
    pub(super) fn decide(&mut self, by: &str, answer: &Answer, now: Time) {
        let earlier = self
            .votes
            .iter()
            .filter(|_| answer.decision == Decision::Approve)
            .map(|vote| &*vote.by);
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
    pub(super) fn enter(&mut self, state: State, now: Time) {
        self.state = state;
        self.round = None;
        self.tasks.retain(|task| task.job == Job::Announce);
        // Every announcement carries the request, so an early settlement is announced when that comes.
        if self.request.is_some() {
            self.announce_outcome(now);
        }
    }

    pub(super) fn announce_outcome(&mut self, now: Time) {
        let actor = self
            .deciders
            .last()
            .filter(|_| self.state != State::Applied)
            .cloned();
        let note = match (&self.outcome, self.state) {
            (Some(Answer { decision, .. }), State::Superseded) => {
                format!("{} elsewhere", decision.state())
            }
            (None, State::Superseded) => "decided or withdrawn elsewhere".into(),
            (Some(answer), State::Approved | State::Rejected) => answer.reason.clone(),
            _ => String::new(),
        };
        self.announce(self.state.word(), actor.as_deref(), &note, now);
    }

    pub(super) fn announce(&mut self, kind: &str, actor: Option<&str>, note: &str, now: Time) {
        // Times only rise, so that a timeline sorts rightly even if workers' clocks differ.
        let earliest = self
            .history
            .last()
            .map_or(self.opened, |last| last.time + TimeDelta::milliseconds(1));
        let time = now.trunc_subsecs(3).max(earliest);
        self.notices.push(Notice {
            change: self.history.len(),
            approval: self.summary(),
        });
        self.history.push(Change {
            kind: kind.into(),
            time,
            actor: actor.map(Into::into),
            note: note.into(),
        });
        self.see_to_notices(now);
    }
}
