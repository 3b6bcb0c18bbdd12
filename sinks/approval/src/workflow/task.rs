//! Something that an approval still has to do, and what came of an attempt at it.

use eventfan_core::Failure;
use serde::{Deserialize, Serialize};

use super::state::{Answer, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Emit the notices.
    Announce,
    /// Find the first step from this one whose `when` holds.
    Begin { step: usize },
    /// Find the people to escalate to.
    Escalate { step: usize },
    Ask {
        step: usize,
        person: String,
        reminder: bool,
        escalated: bool,
    },
    /// Tell the management API. If `sent`, an earlier attempt may have got through.
    Apply { sent: bool },
}

impl Job {
    pub(super) fn asks(&self, whom: &str) -> bool {
        matches!(self, Self::Ask { person, .. } if person == whom)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: u64,
    pub job: Job,
    /// When it can be claimed, which is the lease's end while it is held. `None` once it is given up.
    pub due: Option<Time>,
    pub holder: Option<String>,
    pub problem: Option<String>,
    pub(super) failing_since: Option<Time>,
    /// Since when its receiver has been there and yet failed it.
    pub(super) budget_since: Option<Time>,
}

impl Task {
    pub(super) fn revive(&mut self, now: Time) {
        self.due = Some(now);
        self.problem = None;
        self.failing_since = None;
        self.budget_since = None;
    }
}

/// What a task that succeeded found.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// The notices of this many changes are in Kafka.
    Announced(usize),
    NoStepLeft,
    Ruled {
        step: usize,
        answer: Answer,
    },
    ToAsk {
        step: usize,
        people: Vec<String>,
    },
    Asked(Option<Answer>),
    Applied,
    /// The management API held this decision before we sent it.
    Forestalled,
    /// The management API holds something else.
    Superseded,
}

#[derive(Debug, Clone)]
pub struct TaskResult {
    /// As it was claimed, but for what the attempt learned about [`Job::Apply`]'s `sent`.
    pub task: Task,
    pub result: Result<Progress, Failure>,
}
