//! A dead letter as a token that may only read sees it.

use eventfan_core::mask::{MASKED, Masks};

use super::letter::{Blob, DeadLetter, Original};
use crate::decoders::Decoders;

impl DeadLetter {
    /// The record becomes the masked event. Its key and headers are left out, since a row's columns may lie there.
    pub fn masked(mut self, masks: &Masks, decoders: &Decoders) -> Self {
        let is_activity = decoders.is_activity(&self.position.topic);
        let events = decoders
            .for_topic(&self.position.topic)
            .decode(&self.as_record())
            .events;
        self.record = Original::default();
        // An unreadable record has no paths to mask by, and its cause quotes no data.
        let Some(refused) = &mut self.delivery else {
            return self;
        };
        let Some(event) = events.first() else {
            self.cause = MASKED.into();
            refused.recipient = None;
            refused.case = None;
            refused.subject = None;
            return self;
        };
        let hidden = masks.hidden_in(&events);
        self.cause = hidden.hide_in(&self.cause);
        refused.recipient = refused
            .recipient
            .as_deref()
            .map(|recipient| hidden.hide_in(recipient));
        refused.subject = refused
            .subject
            .as_deref()
            .map(|subject| hidden.hide_in(subject));
        let (event, case) =
            masks.apply(event, refused.case.as_deref().map(Into::into), is_activity);
        refused.case = case.as_deref().map(Into::into);
        self.record.value = Some(Blob(event.json().into()));
        self
    }
}
