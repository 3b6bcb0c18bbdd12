//! The names that templates and conditions can use.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::event::Event;
use crate::needs::Needs;
use crate::verdict::Failure;

/// Answers `lookups.<name>`.
#[async_trait]
pub trait Lookups: Send + Sync {
    /// The named call's reply for this scope.
    async fn fetch(&self, name: &str, scope: &Scope) -> Result<Arc<Value>, Failure>;
}

/// An event's attributes and `data`, the same again under `event`, its `case`, `lookups`, and a sink's own names.
#[derive(Clone)]
pub struct Scope {
    /// The event to send.
    pub event: Event,
    /// The event that templates and conditions see, if that is another.
    about: Option<Event>,
    /// What the event is about, by the config's `cases`.
    pub case: Option<Arc<str>>,
    /// Where `lookups` come from.
    pub lookups: Option<Arc<dyn Lookups>>,
    variables: Vec<(&'static str, Arc<Value>)>,
}

impl Scope {
    /// A scope with no case and no lookups.
    pub fn new(event: Event) -> Self {
        Self {
            event,
            about: None,
            case: None,
            lookups: None,
            variables: Vec::new(),
        }
    }

    /// Adds a name, such as `approval`. It hides an attribute or earlier variable of that name.
    pub fn with(mut self, name: &'static str, value: impl Into<Arc<Value>>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Sends another event, such as a question about this one. Templates and conditions still see this one.
    pub fn sending(self, event: Event) -> Self {
        Self {
            event,
            about: Some(self.about().clone()),
            ..self
        }
    }

    /// The event that templates and conditions see.
    pub fn about(&self) -> &Event {
        self.about.as_ref().unwrap_or(&self.event)
    }

    /// What [`with`](Self::with) added under this name.
    pub fn variable(&self, name: &str) -> Option<&Value> {
        self.variables
            .iter()
            .rev()
            .find(|(variable, _)| *variable == name)
            .map(|(_, value)| &**value)
    }

    /// What is needed, except for lookups.
    pub(crate) fn at_hand(&self, needs: &Needs) -> Map<String, Value> {
        let member = |name: &str, needs: &Needs| Some(needs.of_json(self.about().member(name)?));
        let mut values = if needs.whole {
            self.whole_event()
        } else {
            Map::new()
        };
        values.append(&mut needs.pick(|name, needs| {
            match (self.variable(name), name) {
                (Some(value), _) => Some(needs.of_value(value)),
                (None, "case") => self.case.as_deref().map(Value::from),
                (None, "event") => Some(
                    if needs.whole {
                        self.whole_event()
                    } else {
                        needs.pick(member)
                    }
                    .into(),
                ),
                (None, "lookups") => None,
                (None, _) => member(name, needs),
            }
        }));
        values
    }

    /// What is needed, fetching lookups.
    pub(crate) async fn fetch(&self, needs: &Needs) -> Result<Map<String, Value>, Failure> {
        let mut values = self.at_hand(needs);
        if let Some(source) = self
            .lookups
            .as_ref()
            .filter(|_| !needs.lookups().is_empty())
        {
            let mut fetched = Map::new();
            for (name, needs) in needs.lookups() {
                let reply = source
                    .fetch(name, self)
                    .await
                    .map_err(|failure| failure.context(format!("lookups.{name}")))?;
                fetched.insert(name.clone(), needs.of_value(&reply));
            }
            values.insert("lookups".into(), fetched.into());
        }
        Ok(values)
    }

    fn whole_event(&self) -> Map<String, Value> {
        self.about()
            .members()
            .map(|(name, value)| (name.to_owned(), eventfan_json::to_value(value)))
            .collect()
    }
}
