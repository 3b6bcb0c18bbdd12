//! An HTTP request's deliveries, and how each of them ended.

use std::fmt;

use chrono::{DateTime, Utc};
use eventfan_core::{DeliveryId, Event, Reply, Verdict};
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::dead::Blob;
use crate::decode::Record;
use crate::routes::{Planned, Router};

/// Marks a record as part of a request, so that whichever worker delivers it notes the outcome.
#[derive(Debug, Clone, Copy)]
pub struct RequestTag {
    pub id: u128,
    /// The caller waits for a reply.
    pub waits: bool,
}

impl RequestTag {
    pub const HEADER: &str = "eventfan-request";
    const WAITS: &str = ";wait";

    pub fn new(waits: bool) -> Self {
        Self { id: super::random_id(), waits }
    }

    pub fn of(record: &Record) -> Option<Self> {
        let text = str::from_utf8(record.header(Self::HEADER)?).ok()?;
        let id = u128::from_str_radix(text.trim_end_matches(Self::WAITS), 16).ok()?;
        Some(Self { id, waits: text.ends_with(Self::WAITS) })
    }
}

impl fmt::Display for RequestTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}{}", self.id, if self.waits { Self::WAITS } else { "" })
    }
}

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
    /// The route has `reply = true`.
    pub asks: bool,
    /// The sink is no record keeper.
    pub may_reply: bool,
}

impl Expected {
    pub fn id(&self) -> DeliveryId {
        DeliveryId(u128::from(self.id.0) << 64 | u128::from(self.id.1))
    }
}

impl Request {
    pub fn plan(app: &App, caller: &str, events: &[Event]) -> Self {
        let routing = app.routing();
        let mut planned = Vec::new();
        for sink in app.sinks().iter() {
            let mut router = Router::new(routing.clone(), &sink.name);
            for (place, event) in events.iter().enumerate() {
                planned.extend(router.plan(event.clone(), false).into_iter().map(|planned| (place, sink, planned)));
            }
        }
        planned.sort_by_key(|(place, _, planned)| (*place, planned.route.index));
        let deliveries = planned.into_iter().map(|(_, sink, Planned { delivery, route, .. })| Expected {
            id: ((delivery.id.0 >> 64) as u64, delivery.id.0 as u64),
            event: delivery.event().id().into(),
            sink: sink.name.clone(),
            route: route.name.clone(),
            asks: route.asks,
            may_reply: !sink.traits.record_keeper,
        });
        Self {
            caller: caller.into(),
            expires: Utc::now() + app.config.server.retention(),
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
            let Reply { status, content_type, body } = reply.filter(|_| is_wanted)?;
            Some(Answer { status: *status, content_type: content_type.clone(), body: Blob(body.to_vec()) })
        };
        match verdict {
            Ok(done) => Self::Done(answer(done.reply.as_ref())),
            Err(failure) => Self::Dead(failure.cause.clone(), answer(failure.reply.as_deref())),
        }
    }
}
