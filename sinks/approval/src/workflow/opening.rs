//! What a request means to the approval that has its key.

use eventfan_core::{DeliveryId, Event};

use super::record::{Record, Request};
use super::state::{Decision, State, Time};
use super::task::Job;

/// A case with endless requests must not grow its record without end.
const MAX_DUPLICATES: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Opening {
    /// It opened the approval, or asks for what the approval is already about.
    Taken,
    /// The approval has expired, so the request needs a new one.
    Expired,
    /// The approval is about something else, which the event with this id asked for.
    Conflict(String),
}

impl Record {
    /// Takes the request. A repeat changes nothing, and another event that asks for the same is only announced.
    pub fn open(&mut self, request: &Request, now: Time) -> Opening {
        let Some(first) = &self.request else {
            self.request = Some(request.clone());
            self.announce("opened", None, "", now);
            match self.state {
                State::Pending => self.add(Job::Begin { step: 0 }, now),
                _ => self.announce_outcome(now),
            }
            return Opening::Taken;
        };
        let first = first.event();
        let event = request.event();
        if self.was_opened_by(&event) {
            return Opening::Taken;
        }
        let is_same = asks_the_same(&first, &event);
        let note = format!(
            "event {} from {} asks for the same again, and opens no approval",
            event.id(),
            event.source()
        );
        let noted = || {
            self.history
                .iter()
                .filter(|change| change.kind == "duplicate")
        };
        if is_same && noted().any(|change| change.note == note) {
            return Opening::Taken;
        }
        // What was approved elsewhere after its deadline must not be asked for, and paid, once more.
        let is_approved = self
            .outcome
            .as_ref()
            .is_some_and(|outcome| outcome.decision == Decision::Approve);
        if self.has_expired() && !(is_approved && is_same) {
            return Opening::Expired;
        }
        if !is_same {
            return Opening::Conflict(first.id().into());
        }
        if noted().count() < MAX_DUPLICATES {
            self.announce("duplicate", None, &note, now);
        }
        Opening::Taken
    }

    /// Whether word of a decision is about this approval, which has expired, and not about its successor.
    pub fn is_settled_by(&self, event: &Event, decision: Decision, successor: &Record) -> bool {
        if let Some(settlement) = &self.settlement {
            return Event::parse(settlement).is_ok_and(|known| identity(&known) == identity(event));
        }
        let was_passed_on = self.plan.tell(decision).is_some()
            && self
                .outcome
                .as_ref()
                .is_some_and(|outcome| outcome.decision == decision);
        // Not every API echoes our call, so what it decides after the next request is about that one.
        let last_change = self
            .history
            .last()
            .map_or(self.opened, |change| change.time);
        let is_in_time = event
            .time()
            .is_none_or(|time| time <= successor.opened.max(last_change));
        was_passed_on && (is_in_time || self.state != State::Applied)
    }

    /// Whether its request is this event, perhaps with another time.
    pub fn was_opened_by(&self, event: &Event) -> bool {
        self.request
            .as_ref()
            .is_some_and(|request| identity(&request.event()) == identity(event))
    }

    /// That stays true when the deadline goes on to reject it, or it is decided elsewhere later.
    pub fn has_expired(&self) -> bool {
        self.history
            .iter()
            .any(|change| change.kind == State::Expired.word())
    }
}

fn identity(event: &Event) -> DeliveryId {
    DeliveryId::new(event, "", "")
}

fn asks_the_same(a: &Event, b: &Event) -> bool {
    let a = a.to_value();
    let b = b.to_value();
    ["type", "subject", "data", "data_base64"]
        .iter()
        .all(|member| a[member] == b[member])
}
