//! What somebody with a token can do to an approval: answer for themselves, overrule its steps, or retry it.

use super::people::Actor;
use super::record::Record;
use super::refusal::Refusal;
use super::state::{Answer, Decision, State, Time, Vote};
use super::task::{Job, Task};

const SAME_STEPS: &str = "it keeps the steps that it began with, so a faulty condition stalls it again even if the \
                          config is mended; then overrule it";

impl Record {
    /// Casts the actor's own vote. If no step applies, there is nobody else to ask, and that vote decides.
    pub fn answer_as(&mut self, actor: &Actor, answer: &Answer, now: Time) -> Result<(), Refusal> {
        self.admit(answer)?;
        if answer.decision == Decision::Approve && self.may_be_requester(actor) {
            return Err(Refusal::OwnRequest);
        }
        match self.seat_of(actor)? {
            Some((step, person)) => {
                let vote = Vote {
                    step,
                    by: person,
                    aliases: actor.person.clone(),
                    answer: answer.clone(),
                };
                self.count(vote, now)?;
            }
            None => self.decide(&actor.name, answer, now),
        }
        Ok(())
    }

    /// Whether [`answer_as`](Self::answer_as) would take the actor's approval.
    pub fn waits_for(&self, actor: &Actor) -> bool {
        self.state == State::Pending && !self.may_be_requester(actor) && self.seat_of(actor).is_ok()
    }

    /// Whether it is pending with no step under way or to come.
    pub fn waits_for_an_operator(&self) -> bool {
        let is_beginning = self
            .tasks
            .iter()
            .any(|task| matches!(task.job, Job::Begin { .. }));
        self.state == State::Pending && self.round.is_none() && !is_beginning
    }

    /// Decides the whole approval, whatever step it is in.
    pub fn overrule(&mut self, actor: &Actor, answer: &Answer, now: Time) -> Result<(), Refusal> {
        self.admit(answer)?;
        if self.may_be_requester(actor) {
            return Err(Refusal::OwnRequest);
        }
        if answer.reason.trim().is_empty() {
            return Err(Refusal::NoReason);
        }
        self.announce("overruled", Some(&actor.name), &answer.in_words(), now);
        self.decide(&actor.name, answer, now);
        Ok(())
    }

    /// Takes up again what was given up.
    pub fn retry(&mut self, by: &str, now: Time) -> Result<(), Refusal> {
        if self.tasks.iter().all(|task| task.due.is_some()) {
            return Err(Refusal::NothingFailed(self.outcome_or_state()));
        }
        let is_step = |task: &Task| {
            task.due.is_none() && matches!(task.job, Job::Begin { .. } | Job::Escalate { .. })
        };
        let note = if self.tasks.iter().any(is_step) {
            SAME_STEPS
        } else {
            ""
        };
        self.tasks
            .iter_mut()
            .filter(|task| task.due.is_none())
            .for_each(|task| task.revive(now));
        if let Some(outcome) = &self.outcome {
            self.state = outcome.decision.state();
        }
        self.announce("retried", Some(by), note, now);
        Ok(())
    }

    /// The step in which the actor is asked, and under which name. `None` if no step applies.
    fn seat_of(&self, actor: &Actor) -> Result<Option<(usize, String)>, Refusal> {
        if self.waits_for_an_operator() {
            return Ok(None);
        }
        let not_asked = || Refusal::NotAsked(actor.name.clone());
        let (round, step) = self.current().ok_or_else(not_asked)?;
        // A service may be asked in several steps. A person with two addresses still has one vote.
        let mut counted = self
            .votes
            .iter()
            .filter(|vote| vote.step == round.step || step.people.is_some());
        if counted.any(|vote| actor.is(&vote.by)) {
            return Err(Refusal::Answered);
        }
        let person = round
            .people
            .iter()
            .find(|person| actor.is(person))
            .ok_or_else(not_asked)?;
        Ok(Some((round.step, person.clone())))
    }

    fn may_be_requester(&self, actor: &Actor) -> bool {
        self.requesters().any(|requester| actor.may_be(requester))
    }
}
