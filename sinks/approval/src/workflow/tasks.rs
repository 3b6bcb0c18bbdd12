//! The life of a task. It is written with the change that calls for it, leased by one worker, and
//! cleared when its outcome is written.

use std::collections::HashSet;
use std::time::Duration;

use eventfan_core::{Backoff, Failure, FailureKind};

use super::record::{Grant, Record};
use super::state::{Answer, State, Time};
use super::task::{Job, Progress, Task, TaskResult};
use crate::links;
use crate::links::Signer;

/// How long after its holder's last sign of life a task goes to another worker.
pub const LEASE: Duration = Duration::from_secs(15);
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(60),
};
/// The most tasks of one approval that a holder works on at once.
const MAX_HELD: usize = 8;

impl Record {
    /// Whether a task is under way or will be tried again.
    pub fn is_working(&self) -> bool {
        self.tasks.iter().any(|task| task.due.is_some())
    }

    pub(super) fn add(&mut self, job: Job, now: Time) {
        self.tasks_made += 1;
        let id = self.tasks_made;
        let due = Some(now);
        self.tasks.push(Task {
            id,
            job,
            due,
            holder: None,
            problem: None,
            failing_since: None,
            budget_since: None,
        });
    }

    pub(super) fn see_to_notices(&mut self, now: Time) {
        if !self.notices.is_empty() && self.tasks.iter().all(|task| task.job != Job::Announce) {
            self.add(Job::Announce, now);
        }
    }

    /// Extends `holder`'s leases on the tasks that it is working on.
    pub fn renew(&mut self, holder: &str, started: &HashSet<u64>, now: Time) {
        for task in &mut self.tasks {
            if task.holder.as_deref() == Some(holder) && started.contains(&task.id) {
                task.due = Some(now + LEASE);
            }
        }
    }

    /// Leases to `holder` the tasks that are due.
    pub fn claim(&mut self, holder: &str, signer: &Signer, now: Time) -> Vec<Task> {
        let held = self
            .tasks
            .iter()
            .filter(|task| task.holder.as_deref() == Some(holder))
            .count();
        let mut claimed = Vec::new();
        for task in &mut self.tasks {
            if task.due.is_some_and(|due| due <= now) && held + claimed.len() < MAX_HELD {
                task.holder = Some(holder.into());
                task.due = Some(now + LEASE);
                claimed.push(task.clone());
                // Whatever happens to the holder from here on, the record has already allowed for it.
                match &mut task.job {
                    Job::Apply { sent } => *sent = true,
                    Job::Ask { step, person, .. } => {
                        let digest = links::digest(&signer.token(&self.id, *step, person));
                        if self.grants.iter().all(|grant| grant.digest != digest) {
                            self.grants.push(Grant {
                                digest,
                                step: *step,
                                person: person.clone(),
                            });
                        }
                    }
                    _ => {}
                }
            }
        }
        claimed
    }

    /// Takes a task's outcome. A success counts whoever reports it; a failure, only from the task's holder.
    pub fn finish(&mut self, outcome: &TaskResult, now: Time) {
        let Some(place) = self
            .tasks
            .iter()
            .position(|task| task.id == outcome.task.id)
        else {
            return;
        };
        match &outcome.result {
            Ok(progress) => {
                let job = self.tasks.remove(place).job;
                self.advance(job, progress.clone(), now);
            }
            Err(failure) if self.tasks[place].holder == outcome.task.holder => {
                self.tasks[place].job = outcome.task.job.clone();
                self.fail(place, failure, now);
            }
            Err(_) => {}
        }
    }

    fn advance(&mut self, job: Job, progress: Progress, now: Time) {
        match (progress, job) {
            (Progress::Announced(count), _) => {
                self.notices.retain(|notice| notice.change >= count);
                self.see_to_notices(now);
            }
            (Progress::NoStepLeft, _) => self.run_out_of_steps(now),
            (Progress::Ruled { step, answer }, _) => {
                self.decide(&format!("rule in step {}", step + 1), &answer, now)
            }
            (Progress::ToAsk { people, .. }, Job::Escalate { .. }) => {
                self.ask("escalated", people, now)
            }
            (Progress::ToAsk { step, people }, _) => self.begin_round(step, people, now),
            (Progress::Asked(Some(answer)), Job::Ask { step, person, .. }) => {
                // Whatever would refuse this vote has also removed the task.
                self.vote(step, &person, &answer, now).ok();
            }
            (Progress::Asked(_), _) => {}
            (Progress::Applied, _) => self.enter(State::Applied, now),
            (found @ (Progress::Forestalled | Progress::Superseded), _) => {
                let same = self
                    .outcome
                    .take()
                    .filter(|_| found == Progress::Forestalled);
                self.outcome = same.map(|ours| Answer {
                    reason: String::new(),
                    ..ours
                });
                self.deciders.clear();
                self.enter(State::Superseded, now);
            }
        }
    }

    fn fail(&mut self, place: usize, failure: &Failure, now: Time) {
        let task = &mut self.tasks[place];
        let since = |start: &mut Option<Time>| {
            (now - *start.get_or_insert(now))
                .to_std()
                .unwrap_or_default()
        };
        task.holder = None;
        task.problem = Some(failure.cause.clone());
        let gives_up = match failure.kind {
            _ if task.job == Job::Announce => false,
            FailureKind::Unavailable => {
                task.budget_since = None;
                false
            }
            FailureKind::Retry => since(&mut task.budget_since) >= self.plan.give_up_after.0,
            FailureKind::Reject => true,
        };
        if !gives_up {
            let wait = RETRIES.after_failing_for(since(&mut task.failing_since));
            task.due = Some(now + Backoff::heeding(wait, failure.retry_after));
            return;
        }
        task.due = None;
        if matches!(task.job, Job::Apply { .. }) {
            self.state = State::Failed;
            self.announce("failed", None, &failure.cause, now);
        } else {
            self.announce("stalled", None, &failure.cause, now);
            self.check_staffing(now);
        }
    }
}
