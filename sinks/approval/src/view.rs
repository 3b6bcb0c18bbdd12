//! What others see of an approval. None of it lets them decide.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::workflow::Record;
use crate::{Change, Decision, State};

/// An approval as templates, conditions and `eventfan.approval.*` events have it, under the name `approval`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Follows from the sink and the case, or else the event.
    pub id: String,
    /// The approval sink's name.
    pub sink: String,
    /// What it is about.
    pub case: Option<String>,
    /// Where it stands.
    pub state: State,
    /// What was decided, if that is known.
    pub decision: Option<Decision>,
    /// Why; it may be empty.
    pub reason: String,
    /// The people, services or rule that decided.
    pub deciders: Vec<String>,
    /// When it began.
    pub opened: DateTime<Utc>,
    /// When it expires, if it is still pending then.
    pub deadline: DateTime<Utc>,
    /// A page that shows where it stands.
    pub status_url: String,
    /// The step that is waiting for answers, from 1.
    pub step: Option<usize>,
    /// How many must approve in that step.
    pub need: usize,
    /// Who was asked in that step and has not answered.
    pub waiting_for: Vec<String>,
    /// What holds it up; it is empty if nothing does.
    pub problem: String,
}

impl Summary {
    pub(crate) fn of(record: &Record) -> Self {
        let problems = record.tasks.iter().filter_map(|task| task.problem.clone());
        Self {
            id: record.id.clone(),
            sink: record.sink.clone(),
            case: record.case.clone(),
            state: record.state,
            decision: record.outcome.as_ref().map(|outcome| outcome.decision),
            reason: record.outcome.as_ref().map(|outcome| outcome.reason.clone()).unwrap_or_default(),
            deciders: record.deciders.clone(),
            opened: record.opened,
            deadline: record.deadline(),
            status_url: record.status_url.clone(),
            step: record.current().map(|(round, _)| round.step + 1),
            need: record.current().map_or(1, |(_, step)| step.quorum()),
            waiting_for: record.waiting_for(),
            problem: record.shortage().into_iter().chain(problems).collect::<Vec<_>>().join("; "),
        }
    }
}

/// An approval with its request and history.
#[derive(Debug, Clone, Serialize)]
pub struct Details {
    /// Where it stands.
    #[serde(flatten)]
    pub summary: Summary,
    /// The request. It is null while a decision made elsewhere has overtaken it.
    pub event: Value,
    /// Oldest first.
    pub history: Vec<Change>,
}

impl Details {
    pub(crate) fn of(record: &Record) -> Self {
        Self { summary: Summary::of(record), event: request_of(record), history: record.history.clone() }
    }
}

pub(crate) fn request_of(record: &Record) -> Value {
    record.request.as_ref().map(|request| eventfan_core::json::to_value(&request.event)).unwrap_or_default()
}
