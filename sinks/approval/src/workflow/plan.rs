//! The steps and calls that an approval began with, as they are stored in it.
//!
//! These types resemble the config's, and are apart from them on purpose. A new setting must not change what is
//! stored, or a worker of the previous release could not read it during a rolling deploy. For the same reason they
//! pass over the keys that they do not know.

use eventfan_core::Period;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::state::Decision;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub deadline: Period,
    pub on_deadline: OnDeadline,
    pub requester: Option<String>,
    pub on_approved: Option<Tell>,
    pub on_rejected: Option<Tell>,
    pub give_up_after: Period,
}

/// What happens to an approval that nobody decided in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnDeadline {
    /// It expires, and no call is made.
    Expire,
    /// It expires, and is then rejected.
    Reject,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub when: Option<String>,
    pub decide: Option<Decision>,
    pub reason: Option<String>,
    pub ask: Option<String>,
    pub with: Map<String, Value>,
    pub people: Option<String>,
    pub need: Option<usize>,
    pub remind: Vec<Period>,
    pub escalate: Option<Escalation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Escalation {
    pub after: Period,
    pub people: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tell {
    pub call: String,
    pub with: Map<String, Value>,
    pub before: Option<Call>,
    pub read_back: Option<ReadBack>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub call: String,
    pub with: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadBack {
    pub call: String,
    pub with: Map<String, Value>,
    pub applied: String,
    pub superseded: Option<String>,
}

impl Plan {
    /// The call that applies a decision, if there is one.
    pub fn tell(&self, decision: Decision) -> Option<&Tell> {
        match decision {
            Decision::Approve => self.on_approved.as_ref(),
            Decision::Reject => self.on_rejected.as_ref(),
        }
    }
}

impl Step {
    /// How many must approve.
    pub fn quorum(&self) -> usize {
        self.need.unwrap_or(1)
    }
}
