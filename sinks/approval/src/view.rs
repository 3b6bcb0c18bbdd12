//! What others see of an approval. None of it lets them decide.

use chrono::{DateTime, Utc};
use eventfan_core::mask::Masks;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workflow::{Change, Decision, NO_STEP, Record, State};

/// An approval as templates, conditions and `eventfan.approval.*` events have it, under the name `approval`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Follows from the sink and the key, or else the event.
    pub id: String,
    /// The approval sink's name.
    pub sink: String,
    /// What it is about.
    pub case: Option<String>,
    /// Which of the case's requests it is, if the sink has a `key`.
    #[serde(default)]
    pub key: Option<String>,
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
        let problems = problems.chain(record.lacks_a_step().then(|| NO_STEP.into()));
        Self {
            id: record.id.clone(),
            sink: record.sink.clone(),
            case: record.case.clone(),
            key: record.key.clone(),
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

    /// What people know it by: its key, or else its case or id.
    pub fn name(&self) -> &str {
        self.key.as_ref().or(self.case.as_ref()).unwrap_or(&self.id)
    }

    /// How it stands, as the rest of a sentence about it. The decision comes first.
    pub fn in_words(&self) -> String {
        let outcome = self.decision.map(Decision::state);
        match (outcome, self.state) {
            (Some(outcome), State::Applied) => format!("was {outcome}, and that has taken effect"),
            (Some(outcome), State::Failed) => format!("was {outcome}, but that could not be passed on yet"),
            (Some(outcome), State::Superseded) => format!("was {outcome} elsewhere"),
            (Some(outcome), _) => format!("was {outcome}, and that is being passed on"),
            (None, State::Pending) => "is not decided yet".into(),
            (None, State::Expired) => "was not decided before its deadline".into(),
            (None, _) => "was decided or withdrawn elsewhere".into(),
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
    /// Whoever asked for these details can answer now.
    pub waits_for_you: bool,
}

impl Details {
    pub(crate) fn of(record: &Record) -> Self {
        Self {
            summary: Summary::of(record),
            event: request_of(record),
            history: record.history.clone(),
            waits_for_you: false,
        }
    }

    /// For whoever may only read.
    pub(crate) fn masked(record: &Record, masks: &Masks) -> Self {
        let details = Self::of(record);
        if masks.is_empty() {
            return details;
        }
        let settlement = record.settlement.as_deref().map(eventfan_core::json::to_value);
        let data = json!({ "approval": details.summary, "history": details.history, "event": details.event, "settlement": settlement });
        let mut data = masks.apply_to_data(data);
        Self {
            summary: Summary::deserialize(&data["approval"]).expect("masks change only free text"),
            history: Vec::deserialize(&data["history"]).expect("masks change only free text"),
            event: data["event"].take(),
            ..details
        }
    }
}

pub(crate) fn request_of(record: &Record) -> Value {
    record.request.as_ref().map(|request| eventfan_core::json::to_value(&request.event)).unwrap_or_default()
}
