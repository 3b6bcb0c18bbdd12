//! The work on one record: the events that it has given so far, and the limits that each must keep.

use std::borrow::Cow;

use eventfan_core::{Event, EventError, activity};
use eventfan_json as json;
use eventfan_json::{Detail, Object};

use crate::outbox::Outbox;
use crate::record::{Decoded, Record, Skip, name_of};

#[derive(Debug, Clone)]
pub struct Settings {
    pub outboxes: Vec<Outbox>,
    pub max_depth: usize,
    pub max_size: usize,
    pub refuses_activity: bool,
}

/// `decoder`, `binary` and `row` each add the methods for their form of record.
pub struct Reading<'a> {
    pub settings: &'a Settings,
    pub record: &'a Record<'a>,
    pub detail: Detail,
    pub wanted: &'a mut dyn FnMut(&str) -> bool,
    pub found: Decoded,
}

impl Reading<'_> {
    pub fn structured(&mut self, text: &str) -> Result<(), EventError> {
        self.event(Object::read(text, self.detail)?)
    }

    pub fn event(&mut self, object: Object) -> Result<(), EventError> {
        let depth = object.depth();
        let event = Event::from_object(object)?;
        if self.settings.refuses_activity && event.ty().starts_with(activity::PREFIX) {
            return Err(EventError(
                "types that start with `eventfan.` are eventfan's own".into(),
            ));
        }
        if depth > self.settings.max_depth {
            return Err(EventError(format!(
                "the event's nesting depth is over the limit of {}",
                self.settings.max_depth
            )));
        }
        self.found.events.push(event);
        Ok(())
    }

    /// Reads no further, since the record's one event is not wanted.
    pub fn pass_over(&mut self, source: &str, id: &str) {
        self.found.passed_over = Some(name_of(source, id));
    }

    /// An event put together from attributes, and a last member whose value is JSON text.
    pub fn assemble(
        &mut self,
        attributes: &[(Cow<str>, Cow<str>)],
        data: Option<(&str, &str)>,
    ) -> Result<(), EventError> {
        self.structured(&json::object_of(
            attributes.iter().map(|(name, value)| (&**name, &**value)),
            data,
        ))
    }

    pub fn skip(&mut self, reason: Skip) -> Result<(), EventError> {
        self.found.skipped = Some(reason);
        Ok(())
    }
}

pub fn is_event(object: &Object) -> bool {
    json::member(object.members(), "specversion").is_some()
}
