//! Reads a timeline for what it leaves open: approvals that have not ended, and deliveries that have no receipt.

use std::collections::{BTreeMap, BTreeSet};

use eventfan_approval::State;
use eventfan_audit::{Audit, Timeline};
use eventfan_core::Event;
use eventfan_engine::{Engine, EventName, Planned, Route, Router, Sinks};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const RECEIPTS: &str = "eventfan.delivery.";
const APPROVALS: &str = "eventfan.approval.";
/// The outcomes of receipts after which a delivery no longer waits.
const ENDINGS: [&str; 5] = ["done", "dead", "dropped", "skipped", "suppressed"];

/// A timeline's entries, sorted by what they can tell.
#[derive(Default)]
pub struct Story {
    /// The events whose receipts the timeline would hold, and whether each is activity.
    events: Vec<(Event, bool)>,
    /// Each event that is in the timeline, or that a receipt names: its id and its source.
    names: BTreeSet<(String, String)>,
    /// The routes whose deliveries have ended.
    ended: RoutesByTarget,
    /// The latest state of each, by its id.
    approvals: BTreeMap<String, State>,
    is_truncated: bool,
}

/// A delivery that today's routes call for, and of whose end the history says nothing.
#[derive(Serialize)]
pub struct Unconfirmed {
    sink: String,
    route: String,
    event: EventName,
    /// The route has a condition that cannot be tested here, so it may not call for the delivery after all.
    conditional: bool,
}

/// A delivery's id cannot be worked out from a masked event, so deliveries are known by event, sink and route.
#[derive(Default)]
pub struct RoutesByTarget(BTreeMap<[String; 4], BTreeSet<String>>);

impl RoutesByTarget {
    pub fn add(&mut self, event: &EventName, sink: &str, route: &str) {
        self.0
            .entry(target(event, sink))
            .or_default()
            .insert(route.into());
    }

    fn routes(&self, event: &EventName, sink: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.0.get(&target(event, sink)).into_iter().flatten()
    }
}

fn target(event: &EventName, sink: &str) -> [String; 4] {
    [&*event.source, &event.id, &event.ty, sink].map(String::from)
}

#[derive(Deserialize)]
struct Receipt {
    event: EventName,
    sink: String,
    /// An approval's asks and calls have none.
    route: Option<String>,
}

#[derive(Deserialize)]
struct ApprovalChange {
    approval: Standing,
}

#[derive(Deserialize)]
struct Standing {
    id: String,
    state: State,
}

impl Story {
    pub fn of(timeline: &Timeline, sinks: &Sinks) -> Self {
        let mut story = Self {
            is_truncated: timeline.truncated,
            ..Self::default()
        };
        for step in &timeline.steps {
            // A damaged entry tells nothing.
            if let Ok(event) = Event::parse(&step.hit.json) {
                story.add(event, step.hit.is_activity, sinks);
            }
        }
        story
    }

    fn add(&mut self, event: Event, is_activity: bool, sinks: &Sinks) {
        self.names
            .insert((event.id().into(), event.source().into()));
        if !is_activity {
            self.events.push((event, false));
        } else if let Some(outcome) = event.ty().strip_prefix(RECEIPTS)
            && let Some(Receipt { event, sink, route }) = data_of(&event)
        {
            if let Some(route) = route.filter(|_| ENDINGS.contains(&outcome)) {
                // The receipt may have the name that the sink had before.
                let sink = sinks.named(&sink).map_or(&sink, |today| &today.name);
                self.ended.add(&event, sink, &route);
            }
            self.names.insert((event.id, event.source));
        } else if event.ty().starts_with(APPROVALS)
            && let Some(ApprovalChange { approval }) = data_of(&event)
        {
            self.approvals.insert(approval.id, approval.state);
            self.events.push((event, true));
        }
    }

    /// The id and the source of each event that it tells of.
    pub fn event_names(&self) -> &BTreeSet<(String, String)> {
        &self.names
    }

    /// The ids of the approvals that had not ended by its last step.
    pub fn open_approvals(&self) -> Vec<String> {
        let open = self.approvals.iter().filter(|(_, state)| is_open(**state));
        open.map(|(id, _)| id.clone()).collect()
    }

    /// Less those that are `parked`. It is `None` if a receipt could be missing from the timeline for another reason.
    pub fn unconfirmed(
        &self,
        engine: &Engine,
        parked: &RoutesByTarget,
    ) -> Option<Vec<Unconfirmed>> {
        if self.is_truncated || !keeps_receipts(engine) {
            return None;
        }
        let sinks = engine
            .sinks()
            .iter()
            .filter(|sink| sink.traits.writes_receipts)
            .cloned()
            .collect();
        let mut router = Router::new(engine.routing(), sinks);
        // The history has the masked event, on which a condition may come out differently.
        let is_masked = !engine.journal.masks.is_empty();
        let mut unconfirmed = Vec::new();
        for (event, is_activity) in &self.events {
            let name = EventName::of(event);
            let plan = router.plan(event.clone(), *is_activity);
            for of_sink in plan.chunk_by(|one, next| one.sink == next.sink) {
                let sink = &router.sinks[of_sink[0].sink].name;
                let known = self
                    .ended
                    .routes(&name, sink)
                    .chain(parked.routes(&name, sink));
                unconfirmed.extend(
                    without(of_sink, known.collect()).map(|planned| Unconfirmed {
                        sink: sink.clone(),
                        route: planned.route.name.clone(),
                        event: name.clone(),
                        conditional: !planned.undecided.is_empty()
                            || (is_masked && planned.route.when.is_some()),
                    }),
                );
            }
        }
        Some(unconfirmed)
    }
}

/// Whether an approval waits for a decision, or for that to be passed on.
pub fn is_open(state: State) -> bool {
    !matches!(state, State::Applied | State::Expired | State::Superseded)
}

/// A sink's planned deliveries, less those of these routes.
fn without<'a>(plan: &'a [Planned], routes: Vec<&'a String>) -> impl Iterator<Item = &'a Planned> {
    // A route that is not in the plan may have been renamed since, to any of those that are.
    let is_planned = |route: &&String| plan.iter().any(|planned| planned.route.name == **route);
    let can_tell = routes.iter().all(is_planned);
    plan.iter()
        .filter(move |planned| can_tell && !routes.contains(&&planned.route.name))
}

/// Whether the routes take every receipt to the history.
fn keeps_receipts(engine: &Engine) -> bool {
    let routing = engine.routing();
    let is_kept = |outcome: &&str| {
        let ty = [RECEIPTS, outcome].concat();
        let takes_all = |route: &Route| route.when.is_none() && route.matches(&ty, true);
        let mut audits = routing.sinks.of_kind::<Audit>();
        audits.any(|(sink, _)| routing.routes_to(sink).iter().any(|route| takes_all(route)))
    };
    ENDINGS.iter().all(is_kept)
}

fn data_of<T: DeserializeOwned>(event: &Event) -> Option<T> {
    serde_json::from_str(event.member("data")?).ok()
}
