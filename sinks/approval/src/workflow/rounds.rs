//! A step that waits for answers: quorum, veto, reminders and escalation.

use super::lifecycle::NO_STEP;
use super::people::is_same_person;
use super::plan::Step;
use super::record::{Grant, Record, Round};
use super::refusal::Refusal;
use super::state::{Answer, Decision, Time, Vote};
use super::task::{Job, Task};

impl Record {
    /// The round under way, and its step.
    pub fn current(&self) -> Option<(&Round, &Step)> {
        self.round
            .as_ref()
            .map(|round| (round, &self.plan.steps[round.step]))
    }

    /// Who was asked in this round and has not answered.
    pub fn waiting_for(&self) -> Vec<String> {
        let Some(round) = &self.round else {
            return Vec::new();
        };
        let can_answer = |person: &str| {
            self.vote_of(round.step, person).is_none() && self.is_eligible(round.step, person)
        };
        round
            .people
            .iter()
            .filter(|person| can_answer(person))
            .cloned()
            .collect()
    }

    pub fn grant(&self, digest: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.digest == digest)
    }

    pub fn vote_of(&self, step: usize, person: &str) -> Option<&Vote> {
        self.votes
            .iter()
            .find(|vote| vote.step == step && vote.by == person)
    }

    /// Takes the answer of somebody who was asked in `step`.
    pub fn vote(
        &mut self,
        step: usize,
        by: &str,
        answer: &Answer,
        now: Time,
    ) -> Result<(), Refusal> {
        self.count(
            Vote {
                step,
                by: by.into(),
                aliases: Vec::new(),
                answer: answer.clone(),
            },
            now,
        )
    }

    pub(super) fn count(&mut self, vote: Vote, now: Time) -> Result<(), Refusal> {
        let Vote {
            step,
            ref by,
            ref answer,
            ..
        } = vote;
        if self.vote_of(step, by).is_some() {
            return Err(Refusal::Answered);
        }
        self.admit(answer)?;
        self.round
            .as_ref()
            .filter(|round| round.step == step)
            .ok_or(Refusal::StepOver)?;
        if !self.is_eligible(step, by) {
            return Err(Refusal::Answered);
        }

        self.votes.push(vote.clone());
        self.tasks.retain(|task| !task.job.asks(by));
        self.announce("voted", Some(by), &answer.in_words(), now);

        if answer.decision == Decision::Reject {
            self.decide(by, answer, now);
        } else if self.votes.iter().filter(|vote| vote.step == step).count()
            >= self.plan.steps[step].quorum()
        {
            self.round = None;
            self.tasks.retain(|task| task.job == Job::Announce);
            match step + 1 {
                next if next < self.plan.steps.len() => self.add(Job::Begin { step: next }, now),
                _ => self.run_out_of_steps(now),
            }
        } else if !vote.aliases.is_empty() {
            // The voter may have held two of the round's places.
            self.check_staffing(now);
        }
        Ok(())
    }

    pub(super) fn run_out_of_steps(&mut self, now: Time) {
        if let Some(last) = self.votes.last().cloned() {
            self.decide(&last.by, &last.answer, now);
        } else if self.lacks_a_step() {
            self.announce("stalled", None, NO_STEP, now);
        }
    }

    /// A service always is. A person is not if they made the request or have answered, since each counts once.
    fn is_eligible(&self, step: usize, person: &str) -> bool {
        let voters = self
            .votes
            .iter()
            .flat_map(|vote| vote.aliases.iter().chain([&vote.by]));
        let mut barred = self.requesters().chain(voters);
        self.plan.steps[step].people.is_none() || !barred.any(|other| is_same_person(other, person))
    }

    pub(super) fn begin_round(&mut self, step: usize, people: Vec<String>, now: Time) {
        self.round = Some(Round {
            step,
            began: now,
            people: Vec::new(),
            reminded: now,
            escalated: false,
            understaffed: false,
        });
        self.ask("asked", people, now);
    }

    /// Adds to the round those of `people` who are eligible and new to it.
    pub(super) fn ask(&mut self, kind: &str, people: Vec<String>, now: Time) {
        let Some(mut round) = self.round.take() else {
            return;
        };

        let known = round.people.len();
        for person in people {
            let is_known = round
                .people
                .iter()
                .any(|other| is_same_person(other, &person));
            if !is_known && self.is_eligible(round.step, &person) {
                round.people.push(person.clone());
                self.add(
                    Job::Ask {
                        step: round.step,
                        person,
                        reminder: false,
                        escalated: round.escalated,
                    },
                    now,
                );
            }
        }
        let added = round.people[known..].join(", ");
        self.round = Some(round);
        if !added.is_empty() {
            self.announce(kind, None, &added, now);
        }
        self.check_staffing(now);
    }

    /// How many of the round's people can answer, if that is too few.
    pub fn shortage(&self) -> Option<String> {
        let (round, step) = self.current().filter(|(_, step)| step.people.is_some())?;
        let never_reached = |task: &&Task| {
            matches!(
                task.job,
                Job::Ask {
                    reminder: false,
                    ..
                }
            )
        };
        let lost = self
            .tasks
            .iter()
            .filter(|task| task.due.is_none())
            .filter(never_reached)
            .count();
        let have = self.headcount(round).saturating_sub(lost);
        let need = step.quorum();
        let cause = match lost {
            0 => format!("{have} can be asked"),
            _ => format!("the ask to {lost} of {} failed", round.people.len()),
        };
        (have < need).then(|| {
            format!(
                "step {} needs {need} to approve, and {cause}",
                round.step + 1
            )
        })
    }

    /// Those who have answered in the round, and those who still may.
    fn headcount(&self, round: &Round) -> usize {
        self.votes
            .iter()
            .filter(|vote| vote.step == round.step)
            .count()
            + self.waiting_for().len()
    }

    pub(super) fn check_staffing(&mut self, now: Time) {
        let Some(shortage) = self.shortage() else {
            return;
        };
        // A failed ask was announced as `stalled`, with its cause.
        let lacks_people = self
            .current()
            .is_some_and(|(round, step)| self.headcount(round) < step.quorum());
        if lacks_people
            && let Some(round) = &mut self.round
            && !round.understaffed
        {
            round.understaffed = true;
            self.announce("understaffed", None, &shortage, now);
        }
        if self.next_escalation().is_some() {
            self.escalate(now);
        }
    }

    pub(super) fn next_reminder(&self) -> Option<Time> {
        let (round, step) = self.current()?;
        step.remind
            .iter()
            .map(|after| round.began + after.0)
            .filter(|time| *time > round.reminded)
            .min()
    }

    pub(super) fn next_escalation(&self) -> Option<Time> {
        let (round, step) = self.current().filter(|(round, _)| !round.escalated)?;
        Some(round.began + step.escalate.as_ref()?.after.0)
    }

    /// Reminders that fell due while no worker ran become one.
    pub(super) fn remind(&mut self, now: Time) {
        let mut people = self.waiting_for();
        people.retain(|person| !self.tasks.iter().any(|task| task.job.asks(person)));
        let Some(round) = &mut self.round else { return };
        round.reminded = now;
        let step = round.step;
        if !people.is_empty() {
            self.announce("reminded", None, &people.join(", "), now);
        }
        for person in people {
            self.add(
                Job::Ask {
                    step,
                    person,
                    reminder: true,
                    escalated: false,
                },
                now,
            );
        }
    }

    pub(super) fn escalate(&mut self, now: Time) {
        let Some(round) = &mut self.round else { return };
        round.escalated = true;
        let step = round.step;
        self.add(Job::Escalate { step }, now);
    }
}
