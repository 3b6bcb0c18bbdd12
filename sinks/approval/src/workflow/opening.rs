//! What a request means to the approval that has its key.

use eventfan_core::{DeliveryId, Event};

use super::{Job, Record, Request, State, Time};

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
        let (first, event) = (first.event(), request.event());
        if self.was_opened_by(&event) {
            return Opening::Taken;
        }
        if self.has_expired() {
            return Opening::Expired;
        }
        if !asks_the_same(&first, &event) {
            return Opening::Conflict(first.id().into());
        }
        let note =
            format!("event {} from {} asks for the same again, and opens no approval", event.id(), event.source());
        let noted = || self.history.iter().filter(|change| change.kind == "duplicate");
        if noted().count() < MAX_DUPLICATES && noted().all(|change| change.note != note) {
            self.announce("duplicate", None, &note, now);
        }
        Opening::Taken
    }

    /// Whether its request is this event, perhaps with another time.
    pub fn was_opened_by(&self, event: &Event) -> bool {
        let identity = |event: &Event| DeliveryId::new(event, "", "");
        self.request.as_ref().is_some_and(|request| identity(&request.event()) == identity(event))
    }

    /// That stays true when the deadline goes on to reject it, or it is decided elsewhere later.
    pub fn has_expired(&self) -> bool {
        self.history.iter().any(|change| change.kind == State::Expired.word())
    }
}

fn asks_the_same(a: &Event, b: &Event) -> bool {
    let (a, b) = (a.to_value(), b.to_value());
    ["type", "subject", "data", "data_base64"].iter().all(|member| a[member] == b[member])
}
