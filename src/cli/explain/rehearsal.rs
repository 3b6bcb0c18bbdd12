//! Takes an event through the worker's own router and the sinks' previews, and delivers nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use eventfan_core::{Event, Failure, Lookups, Scope, activity};
use eventfan_engine::{Planned, Route, Router, SinkClient};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::app::App;

/// Replies that stand in for lookups.
pub struct Replies {
    given: Map<String, Value>,
    /// Where the others come from.
    others: Option<Arc<dyn Lookups>>,
    missed: Mutex<BTreeSet<String>>,
}

impl Replies {
    pub fn new(given: Map<String, Value>, others: Option<Arc<dyn Lookups>>) -> Self {
        Self {
            given,
            others,
            missed: Mutex::default(),
        }
    }

    /// The lookups that were asked for, and had no reply.
    pub fn missed(&self) -> BTreeSet<String> {
        self.missed.lock().clone()
    }
}

#[async_trait]
impl Lookups for Replies {
    async fn fetch(&self, name: &str, scope: &Scope) -> Result<Arc<Value>, Failure> {
        match (self.given.get(name), &self.others) {
            (Some(reply), _) => Ok(reply.clone().into()),
            (None, Some(others)) => others.fetch(name, scope).await,
            (None, None) => {
                self.missed.lock().insert(name.into());
                Err(Failure::unavailable("the test gives no reply for it"))
            }
        }
    }
}

pub struct Rehearsal<'a> {
    app: &'a App,
    pub scope: Scope,
    is_activity: bool,
}

impl<'a> Rehearsal<'a> {
    pub fn new(app: &'a App, event: Event, replies: Arc<Replies>) -> Self {
        // A file does not say which topic its events came from.
        let is_activity =
            event.ty().starts_with(activity::PREFIX) && event.source().starts_with("/eventfan/");
        let mut scope = app.engine.routing().scope(event, is_activity);
        scope.lookups = Some(replies);
        Self {
            app,
            scope,
            is_activity,
        }
    }

    /// Each route in the config's order: its `route`, its `sink`, whether it `matches`, and `why`.
    pub async fn routes(&self) -> Vec<Value> {
        let routing = self.app.engine.routing();
        let mut all: Vec<_> = routing
            .routes
            .iter()
            .flat_map(|(sink, routes)| routes.iter().map(move |route| (sink, route)))
            .collect();
        all.sort_by_key(|(_, route)| route.index);
        let mut reasons = Vec::new();
        for (sink, route) in all {
            let (matches, why) = self.reason(route).await;
            reasons
                .push(json!({ "route": route.name, "sink": sink, "matches": matches, "why": why }));
        }
        reasons
    }

    /// Each delivery: its `sink`, `route` and `recipient`, with the fields of its preview or an `error`.
    ///
    /// A repeat of an earlier event goes only to the sinks that do not suppress it.
    pub async fn deliveries(&self, is_repeat: bool) -> Vec<Value> {
        let mut deliveries = Vec::new();
        for sink in self.app.engine.sinks().iter() {
            if is_repeat && sink.suppresses_repeats() {
                continue;
            }
            for mut planned in Router::new(self.app.engine.routing(), vec![sink.clone()])
                .plan(self.scope.event.clone(), self.is_activity)
            {
                planned.delivery.scope = self.scope.clone();
                match planned.expand(sink).await {
                    Err(failure) => deliveries.push(describe(sink, &planned, None, Err(failure))),
                    Ok(expansion) => {
                        for part in expansion.or_whole(&planned.delivery) {
                            let preview = sink.preview(&planned.route.with, &part).await;
                            deliveries.push(describe(sink, &planned, part.recipient, preview));
                        }
                    }
                }
            }
        }
        deliveries
    }

    /// `None` if the condition fails on this event.
    async fn reason(&self, route: &Route) -> (Option<bool>, String) {
        let ty = self.scope.event.ty();
        let patterns = route
            .types
            .iter()
            .map(|pattern| format!("`{pattern}`"))
            .collect::<Vec<_>>()
            .join(" or ");
        if !route.matches(ty, self.is_activity) {
            let why = match (
                route.types.iter().any(|pattern| pattern.matches(ty)),
                self.is_activity,
            ) {
                (false, _) => format!("the type is not {patterns}"),
                (true, true) => "activity needs a pattern that starts with `eventfan.`".into(),
                (true, false) => {
                    "the source is not /eventfan/<name>, so this is no activity".into()
                }
            };
            return (Some(false), why);
        }
        let Some(when) = &route.when else {
            return (Some(true), format!("the type is {patterns}"));
        };
        match when.test(&self.scope).await {
            Ok(holds) => (
                Some(holds),
                format!(
                    "the type fits, and `{}` is {holds}",
                    eventfan_core::redact(when.source())
                ),
            ),
            Err(failure) => (None, failure.cause),
        }
    }
}

fn describe(
    sink: &SinkClient,
    planned: &Planned,
    recipient: Option<String>,
    preview: Result<Value, Failure>,
) -> Value {
    let mut fields = match preview {
        Ok(fields @ Value::Object(_)) => fields,
        Ok(other) => json!({ "preview": other }),
        Err(failure) => json!({ "error": failure.cause }),
    };
    fields["sink"] = json!(sink.name);
    fields["route"] = json!(planned.route.name);
    if let Some(recipient) = recipient {
        fields["recipient"] = recipient.into();
    }
    fields
}
