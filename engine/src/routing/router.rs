//! Takes records and events to the deliveries of one sink.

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

/// Routes events to one sink. It remembers each type, so that the number of routes costs nothing per event.
pub struct Router {
    pub routing: Arc<Routing>,
    pub sink: Arc<SinkClient>,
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
    pub fn new(routing: Arc<Routing>, sink: &Arc<SinkClient>) -> Self {
        Self {
            routing,
            sink: sink.clone(),
            known: Default::default(),
            matches: Vec::new(),
            known_bytes: 0,
        }
    }

    /// The events of a record whose type has a route, and whether they are activity.
    pub fn decode(&mut self, decoders: &Decoders, record: &Record) -> (Decoded, bool) {
        let is_activity = decoders.is_activity(record.topic);
        let decoder = decoders.for_topic(record.topic);
        let detail = if self.sink.traits.reads_every_value {
            Detail::Outline
        } else {
            Detail::Members
        };
        let mut wants = |ty: &str| {
            let place = self.matching(ty, is_activity);
            !self.matches[place].routes.is_empty()
        };
        (
            decoder.decode_wanted(record, detail, &mut wants),
            is_activity,
        )
    }

    /// Routes with the same `with` give one delivery.
    pub fn plan(&mut self, event: Event, is_activity: bool) -> Vec<Planned> {
        let place = self.matching(event.ty(), is_activity);
        let matching = &self.matches[place];
        let scope = self.routing.scope_in(matching.case, event, is_activity);
        let mut plan: Vec<Planned> = Vec::with_capacity(1);
        for route in &matching.routes {
            let undecided = match route
                .when
                .as_ref()
                .map(|when| (when, when.test_at_hand(&scope)))
            {
                None | Some((_, Some(Ok(true)))) => None,
                Some((_, Some(Ok(false)))) => continue,
                Some((when, _)) => Some(when.clone()),
            };
            match (
                plan.iter_mut()
                    .find(|other| other.route.with_text == route.with_text),
                undecided,
            ) {
                // One route that holds is enough, whatever the other's condition comes to.
                (Some(twin), None) => twin.undecided.clear(),
                (Some(twin), Some(_)) if twin.undecided.is_empty() => {}
                (Some(twin), Some(when)) => twin.undecided.push(when),
                (None, undecided) => {
                    let id = DeliveryId::new(&scope.event, &self.sink.name, &route.with_text);
                    let delivery = Delivery {
                        is_activity,
                        ..Delivery::new(id, scope.clone())
                    };
                    plan.push(Planned {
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
            *self = Self::new(self.routing.clone(), &self.sink);
        }
        let routes = self
            .routing
            .routes_to(&self.sink.name)
            .iter()
            .filter(|route| route.matches(ty, is_activity));
        self.matches.push(TypeMatch {
            routes: routes.cloned().collect(),
            case: self.routing.case_of(ty),
        });
        self.known_bytes += ty.len() + size_of::<TypeMatch>();
        self.known[usize::from(is_activity)].insert(ty.into(), self.matches.len() - 1);
        self.matches.len() - 1
    }
}
