//! Takes records and events to the deliveries of some sinks.

use std::sync::Arc;

use eventfan_core::{Delivery, DeliveryId, Event};
use eventfan_decode::{Decoded, Record};
use eventfan_json::Detail;
use rustc_hash::FxHashMap;

use super::route::{Planned, Route};
use super::table::Routing;
use crate::client::SinkClient;
use crate::decoders::Decoders;

/// Bounds the memory that a producer of ever new types can take.
const MAX_CACHED_TYPE_BYTES: usize = 1 << 20;

/// It remembers each type, so that the number of routes and sinks costs nothing per event.
pub struct Router {
    pub routing: Arc<Routing>,
    /// A sink is known by its place here.
    pub sinks: Vec<Arc<SinkClient>>,
    detail: Detail,
    /// Places in `matches`: for producers' events, then for activity.
    known: [FxHashMap<Box<str>, usize>; 2],
    matches: Vec<TypeMatch>,
    known_bytes: usize,
}

struct TypeMatch {
    /// Each with its sink. Those of one sink lie together.
    routes: Vec<(usize, Arc<Route>)>,
    case: Option<usize>,
}

impl Router {
    pub fn new(routing: Arc<Routing>, sinks: Vec<Arc<SinkClient>>) -> Self {
        let needs_outline = sinks.iter().any(|sink| sink.traits.reads_every_value);
        Self {
            routing,
            sinks,
            detail: if needs_outline {
                Detail::Outline
            } else {
                Detail::Members
            },
            known: Default::default(),
            matches: Vec::new(),
            known_bytes: 0,
        }
    }

    /// A record's events, and whether they are activity. One whose type has no route may be passed over.
    pub fn decode(&mut self, decoders: &Decoders, record: &Record) -> (Decoded, bool) {
        let is_activity = decoders.is_activity(record.topic);
        let decoder = decoders.for_topic(record.topic);
        let detail = self.detail;
        let mut wants = |ty: &str| {
            let place = self.matching(ty, is_activity);
            !self.matches[place].routes.is_empty()
        };
        (
            decoder.decode_wanted(record, detail, &mut wants),
            is_activity,
        )
    }

    /// The deliveries to all its sinks.
    pub fn plan(&mut self, event: Event, is_activity: bool) -> Vec<Planned> {
        self.plan_for(event, is_activity, |_| true)
    }

    /// The deliveries to the chosen sinks. A sink's routes with the same `with` give one delivery.
    pub fn plan_for(
        &mut self,
        event: Event,
        is_activity: bool,
        is_chosen: impl Fn(usize) -> bool,
    ) -> Vec<Planned> {
        let place = self.matching(event.ty(), is_activity);
        let matching = &self.matches[place];
        let mut routes = matching
            .routes
            .iter()
            .filter(|(sink, _)| is_chosen(*sink))
            .peekable();
        if routes.peek().is_none() {
            return Vec::new();
        }
        let scope = self.routing.scope_in(matching.case, event, is_activity);
        let mut plan: Vec<Planned> = Vec::with_capacity(1);
        for (sink, route) in routes {
            let undecided = match route
                .when
                .as_ref()
                .map(|when| (when, when.test_at_hand(&scope)))
            {
                None | Some((_, Some(Ok(true)))) => None,
                Some((_, Some(Ok(false)))) => continue,
                Some((when, _)) => Some(when.clone()),
            };
            let mut of_sink = plan
                .iter_mut()
                .rev()
                .take_while(|other| other.sink == *sink);
            match (
                of_sink.find(|other| other.route.with_text == route.with_text),
                undecided,
            ) {
                // One route that holds is enough, whatever the other's condition comes to.
                (Some(twin), None) => twin.undecided.clear(),
                (Some(twin), Some(_)) if twin.undecided.is_empty() => {}
                (Some(twin), Some(when)) => twin.undecided.push(when),
                (None, undecided) => {
                    let id = DeliveryId::new(&scope.event, &self.sinks[*sink].id, &route.with_text);
                    let delivery = Delivery {
                        is_activity,
                        ..Delivery::new(id, scope.clone())
                    };
                    plan.push(Planned {
                        sink: *sink,
                        delivery,
                        route: route.clone(),
                        undecided: undecided.into_iter().collect(),
                    });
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
            *self = Self::new(self.routing.clone(), self.sinks.clone());
        }
        let mut routes = Vec::new();
        for (place, sink) in self.sinks.iter().enumerate() {
            let all = self.routing.routes_to(&sink.name).iter();
            routes.extend(
                all.filter(|route| route.matches(ty, is_activity))
                    .map(|route| (place, route.clone())),
            );
        }
        self.known_bytes += ty.len() + size_of::<TypeMatch>() + size_of_val(&routes[..]);
        self.matches.push(TypeMatch {
            routes,
            case: self.routing.case_of(ty),
        });
        self.known[usize::from(is_activity)].insert(ty.into(), self.matches.len() - 1);
        self.matches.len() - 1
    }
}
