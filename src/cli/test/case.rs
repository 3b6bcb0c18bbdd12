//! A test case: its events, and what is wrong with the deliveries that they cause.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use eventfan_core::{ConfigError, Event, activity, settings};
use eventfan_engine::Past;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::compare;
use crate::app::App;
use crate::cli::explain::rehearsal::{Rehearsal, Replies};
use crate::event_file::events_in;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// A table, or the path of a file.
    event: Option<Value>,
    /// A list of such, or the path of a file with several.
    events: Option<Value>,
    #[serde(default)]
    lookups: Map<String, Value>,
    expect: Vec<Value>,
}

impl Case {
    /// What differs from the case's expectations. It is empty if the case passes. Paths start from `dir`.
    pub async fn run(&self, app: &App, dir: &Path) -> Result<String, ConfigError> {
        self.check(app)?;
        let events = self.events(app, dir)?;
        let replies = Arc::new(Replies::new(self.lookups.clone(), None));
        let deliveries = deliveries_of(events, app, &replies).await;

        let mut report = String::new();
        for name in replies.missed() {
            report +=
                &format!("  the lookup `{name}` is needed; give its reply as `lookups.{name}`\n");
        }
        Ok(report + &compare::differences(&self.expect, &deliveries))
    }

    fn check(&self, app: &App) -> Result<(), ConfigError> {
        for (index, delivery) in self.expect.iter().enumerate() {
            let name = delivery["sink"]
                .as_str()
                .ok_or_else(|| ConfigError::new("add the key `sink`"));
            name.and_then(|name| Ok(app.engine.sinks().named(name).map(drop)?))
                .map_err(|error| error.at(index).at("expect"))?;
        }
        let known = &app.config.lookups;
        match self.lookups.keys().find(|name| !known.contains_key(*name)) {
            Some(name) => Err(
                ConfigError::new(settings::unknown("lookup", name, known.keys()))
                    .at(name)
                    .at("lookups"),
            ),
            None => Ok(()),
        }
    }

    fn events(&self, app: &App, dir: &Path) -> Result<Vec<Event>, ConfigError> {
        let read = |written: &Value, number: usize| {
            let events = read_events(written, number, app, dir);
            events.map_err(|error| ConfigError::new(format_args!("{error:#}")))
        };
        let mut events = Vec::new();
        match (&self.event, &self.events) {
            (Some(one), None) => {
                events = read(one, 1).map_err(|error| error.at("event"))?;
                if events.len() != 1 {
                    let problem =
                        "the file must hold exactly one event; for several, write `events`";
                    return Err(ConfigError::new(problem).at("event"));
                }
            }
            (None, Some(Value::Array(items))) => {
                for (index, item) in items.iter().enumerate() {
                    let more = read(item, events.len() + 1);
                    events.extend(more.map_err(|error| error.at(index).at("events"))?);
                }
            }
            (None, Some(file)) => events = read(file, 1).map_err(|error| error.at("events"))?,
            _ => return Err(ConfigError::new("give either `event` or `events`")),
        }
        if events.is_empty() {
            return Err(ConfigError::new("give at least one event").at("events"));
        }
        Ok(events)
    }
}

/// The events of a file, or the one of a table. That has its `number` in the case as its id, unless it names one.
fn read_events(written: &Value, number: usize, app: &App, dir: &Path) -> Result<Vec<Event>> {
    let given = match written {
        Value::String(file) => {
            return events_in(&dir.join(file), &app.engine.decoders.events)?.collect();
        }
        Value::Object(given) => given,
        _ => bail!("expected a table, or the path of a file"),
    };
    let ty = written["type"].as_str().unwrap_or_default();
    let source = if ty.starts_with(activity::PREFIX) {
        format!("/eventfan/{}", app.config.name)
    } else {
        "/test".into()
    };
    let mut event = json!({ "specversion": "1.0", "id": number.to_string(), "source": source });
    for (name, value) in given {
        event[name] = value.clone();
    }
    Ok(vec![Event::parse(&event.to_string())?])
}

/// What a worker would deliver if it read these events from one partition.
async fn deliveries_of(events: Vec<Event>, app: &App, replies: &Arc<Replies>) -> Vec<Value> {
    let mut past = Past::starting_at(1, true);
    let mut deliveries = Vec::new();
    for (number, event) in (1..).zip(events) {
        past.begin_record(number, 0, 0, 1);
        let is_repeat = past.note(&event).is_some();
        let rehearsal = Rehearsal::new(app, event, replies.clone());
        for mut delivery in rehearsal.deliveries(is_repeat).await {
            delivery["caused_by"] = number.into();
            if let Some(case) = &rehearsal.scope.case {
                delivery["case"] = json!(case);
            }
            deliveries.push(delivery);
        }
    }
    deliveries
}
