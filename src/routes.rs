//! Which deliveries an event causes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use eventfan_core::json::Detail;
use eventfan_core::{
    AnyWith, Condition, ConfigError, Delivery, DeliveryId, Event, Failure, Lookups, Pattern, Scope, activity,
};
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::app::{App, Sinks};
use crate::config::{CaseConfig, Config, SinkSettings};
use crate::decode::{Decoded, Record};
use crate::engine::RouteCounts;
use crate::lookups::LookupCache;

/// Bounds the memory that a producer of ever new types can take.
const MAX_CACHED_TYPE_BYTES: usize = 1 << 20;

/// The part of the config that a reload replaces.
pub struct Routing {
    /// Each sink's routes, in the config's order.
    pub routes: BTreeMap<String, Vec<Arc<Route>>>,
    pub cases: Vec<CaseConfig>,
    pub lookups: Option<Arc<dyn Lookups>>,
    pub paused: Vec<String>,
}

/// A route to one sink.
pub struct Route {
    /// Unique among the sink's routes.
    pub name: String,
    /// Its place in the config's `routes`.
    pub index: usize,
    pub types: Vec<Pattern>,
    pub when: Option<Condition>,
    pub with: AnyWith,
    /// `with` has `reply = true`, so this is where a waiting caller's answer comes from.
    pub asks: bool,
    /// The `with` table as it goes into delivery ids.
    pub with_text: String,
    keeps_records: bool,
    pub counts: Arc<RouteCounts>,
}

/// A delivery that the routes call for.
#[derive(Clone)]
pub struct Planned {
    pub delivery: Delivery,
    pub route: Arc<Route>,
    /// If there are any, one of these must hold first. They need a lookup, or failed on this event.
    pub undecided: Vec<Condition>,
}

impl Planned {
    /// Whether the delivery is to be made, fetching lookups if it takes them to tell.
    pub async fn holds(&self) -> Result<bool, Failure> {
        let mut holds = Ok(self.undecided.is_empty());
        for when in &self.undecided {
            match Box::pin(when.test(&self.delivery.scope)).await {
                Ok(true) => return Ok(true),
                other => holds = holds.and(other),
            }
        }
        holds
    }
}

impl Routing {
    pub fn compile(config: &Config, sinks: &Sinks) -> Result<Self, ConfigError> {
        let mut routes: BTreeMap<String, Vec<Arc<Route>>> = BTreeMap::new();
        let mut namesakes: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, route) in config.routes.iter().enumerate() {
            route
                .to
                .iter()
                .for_each(|sink| namesakes.entry((sink, route.label().unwrap_or_default())).or_default().push(index));
        }
        for (index, route) in config.routes.iter().enumerate() {
            let here = |error: ConfigError| error.at(index).at("routes");
            let name = route.label().ok_or_else(|| here(ConfigError::new("give at least one pattern").at("type")))?;
            if route.to.is_empty() {
                return Err(here(ConfigError::new("name at least one sink").at("to")));
            }
            let mut with = Value::from(route.with.clone());
            with.sort_all_objects();
            for sink in route.to.iter() {
                let sink = sinks.named(sink).map_err(|error| here(error.at("to")))?;
                let siblings = routes.entry(sink.name.clone()).or_default();
                let name = match &namesakes[&(&sink.name, name.clone())][..] {
                    [_] => name.clone(),
                    // With the count in it, no name passes to another route when one of them is removed.
                    all => format!("{name} ({} of {})", all.partition_point(|other| *other <= index), all.len()),
                };
                let prepared = sink.prepare(&with).map_err(here)?;
                sink.sink.fits_route(&prepared).map_err(|error| here(error.at("with")))?;
                siblings.push(Arc::new(Route {
                    counts: sink.status.route(&name),
                    name,
                    index,
                    types: route.types.to_vec(),
                    when: route.when.clone(),
                    with: prepared,
                    asks: with["reply"] == true,
                    with_text: with.to_string(),
                    keeps_records: sink.traits.record_keeper,
                }));
            }
        }
        let mut paused = Vec::new();
        for (name, table) in &config.sinks {
            let (settings, _) = SinkSettings::split(table).map_err(|error| error.at(name).at("sinks"))?;
            paused.extend(settings.paused.then(|| name.clone()));
        }
        let lookups = LookupCache::compile(config, sinks, &paused)?;
        Ok(Self { routes, cases: config.cases.clone(), lookups, paused })
    }

    pub fn routes_to(&self, sink: &str) -> &[Arc<Route>] {
        self.routes.get(sink).map_or(&[], Vec::as_slice)
    }

    pub fn is_paused(&self, sink: &str) -> bool {
        self.paused.iter().any(|paused| paused == sink)
    }

    /// Whether any of a sink's routes can match activity, or else a producer's events.
    pub fn reads(&self, sink: &str, activity: bool) -> bool {
        self.routes_to(sink).iter().any(|route| route.types.iter().any(|pattern| route.applies(pattern, activity)))
    }

    /// The event with its case and the lookups. An event that lacks a field of its case's key has no case.
    pub fn scope(&self, event: Event, is_activity: bool) -> Scope {
        self.scope_in(self.case_of(event.ty()), event, is_activity)
    }

    fn case_of(&self, ty: &str) -> Option<usize> {
        self.cases.iter().position(|case| case.types.iter().any(|pattern| pattern.matches(ty)))
    }

    fn scope_in(&self, case: Option<usize>, event: Event, is_activity: bool) -> Scope {
        let mut scope = Scope::new(event);
        scope.case = match is_activity {
            true => scope.event.attribute("case").map(Into::into),
            false => case.and_then(|case| self.cases[case].key.render_at_hand(&scope).ok()).map(Into::into),
        };
        scope.lookups = self.lookups.clone();
        scope
    }
}

impl Route {
    /// Whether the type fits, with no regard to `when`.
    pub fn matches(&self, ty: &str, is_activity: bool) -> bool {
        self.types.iter().any(|pattern| self.applies(pattern, is_activity) && pattern.matches(ty))
    }

    /// Patterns that start with `eventfan.` are for activity alone, so no producer can forge it.
    fn applies(&self, pattern: &Pattern, is_activity: bool) -> bool {
        let is_for_activity = pattern.words()[0] == activity::PREFIX.trim_end_matches('.');
        is_for_activity == is_activity || (is_activity && self.keeps_records)
    }
}

/// Routes events to one sink. It remembers each type, so that the number of routes costs nothing per event.
pub struct Router {
    pub routing: Arc<Routing>,
    sink: String,
    /// Places in `matches`: for producers' events, then for activity.
    known: [FxHashMap<Box<str>, usize>; 2],
    matches: Vec<TypeMatch>,
    known_bytes: usize,
}

struct TypeMatch {
    routes: Vec<Arc<Route>>,
    case: Option<usize>,
}

impl Router {
    pub fn new(routing: Arc<Routing>, sink: &str) -> Self {
        Self { routing, sink: sink.into(), known: Default::default(), matches: Vec::new(), known_bytes: 0 }
    }

    /// The events of a record whose type has a route, and whether they are activity.
    pub fn decode(&mut self, app: &App, record: &Record, detail: Detail) -> (Decoded, bool) {
        let (decoder, is_activity) = app.decoder_for(record.topic);
        let mut wants = |ty: &str| {
            let place = self.matching(ty, is_activity);
            !self.matches[place].routes.is_empty()
        };
        (decoder.decode_wanted(record, detail, &mut wants), is_activity)
    }

    /// Routes with the same `with` give one delivery.
    pub fn plan(&mut self, event: Event, is_activity: bool) -> Vec<Planned> {
        let place = self.matching(event.ty(), is_activity);
        let matching = &self.matches[place];
        let scope = self.routing.scope_in(matching.case, event, is_activity);
        let mut plan: Vec<Planned> = Vec::with_capacity(1);
        for route in &matching.routes {
            let undecided = match route.when.as_ref().map(|when| (when, when.test_at_hand(&scope))) {
                None | Some((_, Some(Ok(true)))) => None,
                Some((_, Some(Ok(false)))) => continue,
                Some((when, _)) => Some(when.clone()),
            };
            match (plan.iter_mut().find(|other| other.route.with_text == route.with_text), undecided) {
                (Some(twin), None) => twin.undecided.clear(),
                (Some(twin), Some(when)) => twin.undecided.extend((!twin.undecided.is_empty()).then_some(when)),
                (None, undecided) => {
                    let id = DeliveryId::new(&scope.event, &self.sink, &route.with_text);
                    let delivery = Delivery { is_activity, ..Delivery::new(id, scope.clone()) };
                    plan.push(Planned { delivery, route: route.clone(), undecided: undecided.into_iter().collect() });
                }
            }
        }
        plan
    }

    fn matching(&mut self, ty: &str, is_activity: bool) -> usize {
        if let Some(known) = self.known[usize::from(is_activity)].get(ty) {
            return *known;
        }
        if self.known_bytes > MAX_CACHED_TYPE_BYTES {
            (self.known, self.matches, self.known_bytes) = Default::default();
        }
        let routes = self.routing.routes_to(&self.sink).iter().filter(|route| route.matches(ty, is_activity));
        self.matches.push(TypeMatch { routes: routes.cloned().collect(), case: self.routing.case_of(ty) });
        self.known_bytes += ty.len() + size_of::<TypeMatch>();
        self.known[usize::from(is_activity)].insert(ty.into(), self.matches.len() - 1);
        self.matches.len() - 1
    }
}
