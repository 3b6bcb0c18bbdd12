//! What is stored about an approval.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use eventfan_core::{Event, settings};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::plan::Plan;
use super::tasks::Task;
use crate::view::Summary;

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
    pub const ALL: [Self; 7] =
        [Self::Pending, Self::Approved, Self::Rejected, Self::Expired, Self::Applied, Self::Superseded, Self::Failed];

    /// The state's name.
    pub fn word(self) -> &'static str {
        ["pending", "approved", "rejected", "expired", "applied", "superseded", "failed"][self as usize]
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
        if self.reason.is_empty() { said.to_string() } else { format!("{said}: {}", self.reason) }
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

/// The event that asked for an approval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The event's id.
    pub id: String,
    /// As text, so that it comes back byte for byte.
    pub event: String,
    pub requesters: Vec<String>,
    pub hops: u32,
}

impl Request {
    pub fn event(&self) -> Event {
        Event::parse(&self.event).expect("a request is an event")
    }
}

/// A step that is waiting for answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub step: usize,
    pub began: DateTime<Utc>,
    /// For a service, the name of its sink.
    pub people: Vec<String>,
    /// Reminders up to this time were sent.
    pub reminded: DateTime<Utc>,
    pub escalated: bool,
    pub understaffed: bool,
}

/// The right to answer in one step as one person, for whoever has the token with this digest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub digest: String,
    pub step: usize,
    pub person: String,
}

/// A change that Kafka may not have yet, with the approval as it then stood.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The change's position in the history.
    pub change: usize,
    pub approval: Summary,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub sink: String,
    pub case: Option<String>,
    /// Set if the sink has a `key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub plan: Plan,
    pub status_url: String,
    pub opened: DateTime<Utc>,
    /// Missing while a settlement has overtaken it.
    pub request: Option<Request>,
    pub state: State,
    pub round: Option<Round>,
    pub grants: Vec<Grant>,
    pub votes: Vec<Vote>,
    pub outcome: Option<Answer>,
    pub deciders: Vec<String>,
    /// The event that superseded it, as text.
    pub settlement: Option<String>,
    pub history: Vec<Change>,
    pub notices: Vec<Notice>,
    pub tasks: Vec<Task>,
    pub tasks_made: u64,
}
