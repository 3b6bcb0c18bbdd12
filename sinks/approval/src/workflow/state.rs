//! The states of an approval, and the answers and changes that move it.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use eventfan_core::settings;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// The most characters in a reason.
pub const MAX_REASON: usize = 2000;

/// Where an approval stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Not decided yet.
    Pending,
    /// Approved; the management API does not have that yet.
    Approved,
    /// Rejected; the management API does not have that yet.
    Rejected,
    /// Nobody decided in time.
    Expired,
    /// The management API has the decision.
    Applied,
    /// It was decided, or withdrawn, elsewhere.
    Superseded,
    /// The management API would not take the decision.
    Failed,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Approved,
        Self::Rejected,
        Self::Expired,
        Self::Applied,
        Self::Superseded,
        Self::Failed,
    ];

    /// The state's name.
    pub fn word(self) -> &'static str {
        [
            "pending",
            "approved",
            "rejected",
            "expired",
            "applied",
            "superseded",
            "failed",
        ][self as usize]
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

/// What approvals can be listed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// In this state.
    In(State),
    /// Pending, with an ask, lookup or condition that was given up, or with no step that applies.
    Stalled,
}

impl Standing {
    /// Its name.
    pub fn word(self) -> &'static str {
        match self {
            Self::In(state) => state.word(),
            Self::Stalled => "stalled",
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        State::ALL.into_iter().map(Self::In).chain([Self::Stalled])
    }
}

impl FromStr for Standing {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let found = Self::all().find(|standing| standing.word() == word);
        found.ok_or_else(|| settings::unknown("state", word, Self::all().map(Self::word)))
    }
}

/// Yes or no.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Yes.
    Approve,
    /// No.
    Reject,
}

impl Decision {
    /// The state that this decision leads to.
    pub fn state(self) -> State {
        match self {
            Self::Approve => State::Approved,
            Self::Reject => State::Rejected,
        }
    }
}

/// What a person or service says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// Yes or no.
    pub decision: Decision,
    /// Why; it may be empty.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub reason: String,
}

impl Answer {
    /// Such as `rejected: Paid twice`.
    pub(crate) fn in_words(&self) -> String {
        let said = self.decision.state();
        if self.reason.is_empty() {
            said.to_string()
        } else {
            format!("{said}: {}", self.reason)
        }
    }

    pub(crate) fn is_too_long(&self) -> bool {
        self.reason.chars().count() > MAX_REASON
    }
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// An answer given in a step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// The step's position, from 0.
    pub step: usize,
    /// A person's address, or the name of a service's sink.
    pub by: String,
    /// Their other addresses and user names, if they answered by a token that has some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// What they said.
    pub answer: Answer,
}

/// An entry in an approval's history. Each is also emitted, as `eventfan.approval.<kind>`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// What happened, such as `opened` or `voted`.
    pub kind: String,
    /// When.
    pub time: DateTime<Utc>,
    /// Who did it, if anybody.
    pub actor: Option<String>,
    /// The particulars, in words.
    pub note: String,
}

pub type Time = DateTime<Utc>;
