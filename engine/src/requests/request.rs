//! A request's deliveries, and how each of them ended.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::{DeliveryId, Event, Reply, Verdict};
use serde::{Deserialize, Serialize};

use crate::dead::Blob;
use crate::routing::{Planned, Router, Routing};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The name of the token that made it.
    pub caller: String,
    pub expires: DateTime<Utc>,
    /// By event, and then in the order of the config's routes.
    pub deliveries: Vec<Expected>,
}

/// A delivery that the routes called for when the request came.
#[derive(Serialize, Deserialize)]
pub struct Expected {
    /// In halves, since not every JSON reader holds 128 bits.
    id: (u64, u64),
    pub event: String,
    pub sink: String,
    pub route: String,
    /// Its sink awaits a reply for this route.
    pub asks: bool,
    /// Its sink gives replies at all.
    pub may_reply: bool,
}

impl Expected {
    pub fn id(&self) -> DeliveryId {
        DeliveryId(u128::from(self.id.0) << 64 | u128::from(self.id.1))
    }
}

impl Request {
    pub fn plan(
        routing: &Arc<Routing>,
        caller: &str,
        events: &[Event],
        retention: Duration,
    ) -> Self {
        let mut router = Router::new(routing.clone(), routing.sinks.iter().cloned().collect());
        let mut planned = Vec::new();
        for (place, event) in events.iter().enumerate() {
            for one in router.plan(event.clone(), false) {
                planned.push((place, router.sinks[one.sink].clone(), one));
            }
        }
        planned.sort_by_key(|(place, _, planned)| (*place, planned.route.index));
        let deliveries = planned.into_iter().map(
            |(
                _,
                sink,
                Planned {
                    delivery, route, ..
                },
            )| Expected {
                id: ((delivery.id.0 >> 64) as u64, delivery.id.0 as u64),
                event: delivery.event().id().into(),
                sink: sink.name.clone(),
                route: route.name.clone(),
                asks: route.awaits_reply,
                may_reply: sink.traits.gives_replies,
            },
        );
        Self {
            caller: caller.into(),
            expires: Utc::now() + retention,
            deliveries: deliveries.collect(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Done(Option<Answer>),
    /// With its cause.
    Dead(String, Option<Answer>),
    /// It became a delivery for each of these recipients, or none, since its condition was false.
    Split(Vec<String>),
    /// Its event had been there before. The delivery of that one may have ended in any way, or not yet.
    Suppressed,
}

/// A [`Reply`], as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub status: Option<u16>,
    pub content_type: Option<String>,
    pub body: Blob,
}

impl Ending {
    /// Keeps the reply only if it `is_wanted`.
    pub fn of(verdict: &Verdict, is_wanted: bool) -> Self {
        let answer = |reply: Option<&Reply>| {
            let Reply {
                status,
                content_type,
                body,
            } = reply.filter(|_| is_wanted)?;
            Some(Answer {
                status: *status,
                content_type: content_type.clone(),
                body: Blob(body.to_vec()),
            })
        };
        match verdict {
            Ok(done) => Self::Done(answer(done.reply.as_ref())),
            Err(failure) => Self::Dead(failure.cause.clone(), answer(failure.reply.as_deref())),
        }
    }
}
