//! The sinks, routes, cases and lookups that are in effect.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use eventfan_core::{AnyWith, Condition, ConfigError, DeliveryId, Event, Lookups, Scope};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lookups::LookupCache;
use super::route::Route;
use crate::client::SinkClient;
use crate::config::{CaseConfig, RouteConfig, Rules};
use crate::sinks::Sinks;

/// What the [`Rules`] come to. The default has no sinks and no routes.
#[derive(Default)]
pub struct Routing {
    /// Each sink's routes, in the config's order.
    pub routes: BTreeMap<String, Vec<Arc<Route>>>,
    pub cases: Vec<CaseConfig>,
    pub lookups: Option<Arc<dyn Lookups>>,
    pub sinks: Sinks,
    /// The sinks that the config pauses, by name.
    pub paused: BTreeSet<String>,
    /// The sinks that lookups or other sinks call, by name.
    pub called: BTreeSet<String>,
    /// See [`Rules::generation`].
    pub generation: String,
    pub loaded_at: DateTime<Utc>,
    /// The `with` tables of calls between sinks, by sink and table. A reload drops them with the templates they hold.
    prepared_calls: Mutex<HashMap<(String, String), AnyWith>>,
}

impl Routing {
    pub fn compile(rules: &Rules, sinks: &Sinks) -> Result<Self, ConfigError> {
        let names = RouteNames::of(rules.routes);
        let mut routes: BTreeMap<String, Vec<Arc<Route>>> = BTreeMap::new();
        for (index, route) in rules.routes.iter().enumerate() {
            let here = |error: ConfigError| error.at(index).at("routes");
            let label = route
                .label()
                .ok_or_else(|| here(ConfigError::new("give at least one pattern").at("type")))?;
            if route.to.is_empty() {
                return Err(here(ConfigError::new("name at least one sink").at("to")));
            }
            let mut with = Value::from(route.with.clone());
            with.sort_all_objects();
            for named in route.to.iter() {
                let sink = sinks
                    .named(named)
                    .map_err(|error| here(ConfigError::new(error).at("to")))?;
                let name = names.unique(named, &label, index);
                let prepared = sink.prepare_route(&with).map_err(here)?;
                routes
                    .entry(sink.name.clone())
                    .or_default()
                    .push(Arc::new(Route {
                        counts: sink.status.route(&name),
                        name,
                        index,
                        types: route.types.to_vec(),
                        when: route.when.clone(),
                        awaits_reply: sink.awaits_reply(&prepared),
                        with: prepared,
                        with_text: with.to_string(),
                        takes_activity: sink.traits.takes_activity,
                    }));
            }
        }
        let call_sites = sinks.iter().flat_map(|sink| sink.call_sites());
        let by_lookups = rules.lookups.values().map(|lookup| lookup.call.clone());
        Ok(Self {
            routes,
            paused: rules.paused.clone(),
            called: call_sites.map(|site| site.sink).chain(by_lookups).collect(),
            generation: rules.generation.clone(),
            loaded_at: Utc::now(),
            cases: rules.cases.to_vec(),
            lookups: LookupCache::compile(rules.lookups, sinks)?,
            sinks: sinks.clone(),
            prepared_calls: Mutex::default(),
        })
    }

    /// The sink that another one calls, and the `with` table of that call.
    pub fn callee(&self, sink: &str, with: &Value) -> Result<(Arc<SinkClient>, AnyWith), String> {
        let sink = self.sinks.named(sink).map_err(|error| error.to_string())?;
        let mut prepared = self.prepared_calls.lock();
        let with = match prepared.entry((sink.name.clone(), with.to_string())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(sink.prepare(with).map_err(|error| error.to_string())?)
            }
        };
        Ok((sink.clone(), with.clone()))
    }

    pub fn routes_to(&self, sink: &str) -> &[Arc<Route>] {
        self.routes.get(sink).map_or(&[], Vec::as_slice)
    }

    /// A hash of all that decides which deliveries a sink gets.
    pub fn fingerprint(&self, sink: &str) -> u32 {
        let mut text = String::new();
        for route in self.routes_to(sink) {
            let types: Vec<_> = route.types.iter().map(ToString::to_string).collect();
            let when = route.when.as_ref().map(Condition::source);
            text += &json!([types, when, route.with_text]).to_string();
        }
        DeliveryId::hash(&[&text]).0 as u32
    }

    /// Whether any of a sink's routes can match activity, or else a producer's events.
    pub fn reads(&self, sink: &str, activity: bool) -> bool {
        self.routes_to(sink).iter().any(|route| {
            route
                .types
                .iter()
                .any(|pattern| route.applies(pattern, activity))
        })
    }

    /// The event with its case and the lookups. An event that lacks a field of its case's key has no case.
    pub fn scope(&self, event: Event, is_activity: bool) -> Scope {
        self.scope_in(self.case_of(event.ty()), event, is_activity)
    }

    pub(super) fn case_of(&self, ty: &str) -> Option<usize> {
        self.cases
            .iter()
            .position(|case| case.types.iter().any(|pattern| pattern.matches(ty)))
    }

    pub(super) fn scope_in(&self, case: Option<usize>, event: Event, is_activity: bool) -> Scope {
        let mut scope = Scope::new(event);
        scope.case = if is_activity {
            scope.event.attribute("case").map(Into::into)
        } else {
            case.and_then(|case| self.cases[case].key.render_at_hand(&scope).ok())
                .map(Into::into)
        };
        scope.lookups = self.lookups.clone();
        scope
    }
}

/// The places of the routes that have each label, by sink and label.
struct RouteNames(HashMap<(String, String), Vec<usize>>);

impl RouteNames {
    fn of(routes: &[RouteConfig]) -> Self {
        let mut places: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, route) in routes.iter().enumerate() {
            for sink in route.to.iter() {
                places
                    .entry((sink.clone(), route.label().unwrap_or_default()))
                    .or_default()
                    .push(index);
            }
        }
        Self(places)
    }

    /// The label, numbered if another route to this sink has it too.
    fn unique(&self, sink: &str, label: &str, index: usize) -> String {
        match &self.0[&(sink.into(), label.into())][..] {
            [_] => label.into(),
            // With the count in it, no name passes to another route when one of them is removed.
            all => format!(
                "{label} ({} of {})",
                all.partition_point(|other| *other <= index),
                all.len()
            ),
        }
    }
}
