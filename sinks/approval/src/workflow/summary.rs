//! An approval as others see it. None of it lets them decide.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::state::{Decision, State};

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
    /// What people know it by: its key, or else its case or id.
    pub fn name(&self) -> &str {
        self.key.as_ref().or(self.case.as_ref()).unwrap_or(&self.id)
    }

    /// How it stands, as the rest of a sentence about it. The decision comes first.
    pub fn in_words(&self) -> String {
        let outcome = self.decision.map(Decision::state);
        match (outcome, self.state) {
            (Some(outcome), State::Applied) => format!("was {outcome}, and that has taken effect"),
            (Some(outcome), State::Failed) => {
                format!("was {outcome}, but that could not be passed on yet")
            }
            (Some(outcome), State::Superseded) => format!("was {outcome} elsewhere"),
            (Some(outcome), _) => format!("was {outcome}, and that is being passed on"),
            (None, State::Pending) => "is not decided yet".into(),
            (None, State::Expired) => "was not decided before its deadline".into(),
            (None, _) => "was decided or withdrawn elsewhere".into(),
        }
    }
}
