//! A parked delivery, in the form that commands and the API give it.

use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_engine::{DeadLetter, Engine, OrderKind, Original, Parked, Refused};
use serde::{Deserialize, Serialize};

/// It has the names that a dead letter has.
#[derive(Serialize)]
pub struct Shown {
    pub id: String,
    pub since: DateTime<Utc>,
    /// One that only waits for its turn has no time for its next attempt.
    pub next: Option<DateTime<Utc>>,
    pub cause: String,
    #[serde(flatten)]
    pub delivery: Refused,
    pub position: Position,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<OpenOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Original>,
}

/// An order that the workers have yet to carry out.
#[derive(Serialize, Deserialize)]
pub struct OpenOrder {
    pub kind: OrderKind,
    pub actor: String,
}

impl Shown {
    pub fn new(parked: Parked, order: Option<OpenOrder>) -> Self {
        Self {
            next: parked.due(),
            cause: parked.reason().into(),
            id: parked.id,
            since: parked.since,
            delivery: parked.delivery,
            position: parked.position,
            order,
            record: None,
        }
    }

    /// The dead letter that it would be.
    pub fn into_letter(self) -> DeadLetter {
        let letter = DeadLetter::refused(
            self.id,
            self.since,
            self.position,
            self.delivery,
            &self.cause,
        );
        letter.with_record(self.record.unwrap_or_default())
    }

    /// As a token that may only read sees it. Without its record, all that could echo a masked value is left out.
    pub fn masked(mut self, engine: &Engine) -> Self {
        let next = self.next;
        let order = self.order.take();
        let letter = self
            .into_letter()
            .masked(&engine.journal.masks, &engine.decoders);
        Self {
            id: letter.id,
            since: letter.time,
            next,
            cause: letter.cause,
            delivery: letter.delivery.expect("it was made from a delivery"),
            position: letter.position,
            order,
            record: Some(letter.record),
        }
    }

    pub fn without_record(self) -> Self {
        Self {
            record: None,
            ..self
        }
    }
}
