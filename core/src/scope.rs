//! The names that templates and conditions can use.

use std::sync::Arc;

use async_trait::async_trait;
use eventfan_json as json;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::event::Event;
use crate::needs::Needs;
use crate::verdict::Failure;

/// The tree of an event up to this size is too small to be worth measuring.
const SMALL_EVENT: usize = 64 << 10;
/// The most memory that the values which one template or condition reads may take.
const MAX_TREE: usize = 160 << 20;

/// Held while a large event's values are in use, so that more cores do not mean more such trees.
static LARGE_TREE: Mutex<()> = Mutex::new(());

/// The needed parts of the lookups' replies, by name.
pub(crate) type Replies = Option<Map<String, Value>>;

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

    /// Parses what is needed, and hands it to `read`. It is not async, so no tree stays in memory during a wait.
    pub(crate) fn read<T>(
        &self,
        needs: &Needs,
        replies: Replies,
        read: impl FnOnce(Map<String, Value>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let event = self.about().json();
        let mut _one_at_a_time = None;
        if event.len() > SMALL_EVENT {
            let under_event = needs.field("event").map(|needs| needs.tree_size(event));
            if needs.tree_size(event) + under_event.unwrap_or(0) > MAX_TREE {
                return Err(Failure::reject(format_args!(
                    "the values that it reads would take over {} MiB of memory; name only the fields that it needs",
                    MAX_TREE >> 20
                )));
            }
            _one_at_a_time = Some(LARGE_TREE.lock());
        }
        let mut values = self.at_hand(needs);
        values.extend(replies.map(|replies| ("lookups".into(), replies.into())));
        read(values)
    }

    /// The object or list at a path such as `data.lines`, as it stands in the event.
    pub(crate) fn json_at(&self, path: &[String]) -> Option<&str> {
        let (first, rest) = path.split_first()?;
        let mut text = match first.as_str() {
            _ if self.variable(first).is_some() => return None,
            "event" => self.about().json().trim_ascii_start(),
            "data" => self.about().member("data")?,
            _ => return None,
        };
        for name in rest {
            text = json::member(&json::members(text).ok()?, name)?;
        }
        Some(text).filter(|text| text.starts_with(['{', '[']))
    }

    /// What is needed, except for lookups.
    fn at_hand(&self, needs: &Needs) -> Map<String, Value> {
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

    /// Fetches the lookups that are needed.
    pub(crate) async fn fetch(&self, needs: &Needs) -> Result<Replies, Failure> {
        let Some(source) = &self.lookups else {
            return Ok(None);
        };
        let mut replies = Vec::new();
        for (name, _) in needs.lookups() {
            let reply = source.fetch(name, self).await;
            replies.push(reply.map_err(|failure| failure.context(format!("lookups.{name}")))?);
        }
        let named = needs.lookups().iter().zip(replies);
        let parts = named.map(|((name, needs), reply)| (name.clone(), needs.of_value(&reply)));
        Ok(Some(parts.collect()))
    }

    fn whole_event(&self) -> Map<String, Value> {
        self.about()
            .members()
            .map(|(name, value)| (name.to_owned(), json::to_value(value)))
            .collect()
    }
}
