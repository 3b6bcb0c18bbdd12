//! What is stored about an approval.

use chrono::{DateTime, Utc};
use eventfan_core::Event;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::state::{Answer, Change, State, Vote};
use super::summary::Summary;
use super::task::Task;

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

/// Of the stored form of a [`Record`].
pub const VERSION: u32 = 1;
