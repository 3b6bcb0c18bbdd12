//! A route to one sink, and a delivery that it calls for.

use std::sync::Arc;

use eventfan_core::{AnyWith, Condition, Delivery, Failure, Pattern, activity};

use crate::client::{Expansion, SinkClient};
use crate::status::RouteCounts;

/// A route to one sink.
pub struct Route {
    /// Unique among the sink's routes.
    pub name: String,
    /// Its place in the config's `routes`.
    pub index: usize,
    pub types: Vec<Pattern>,
    pub when: Option<Condition>,
    pub with: AnyWith,
    /// The sink awaits a reply for it, so this is where a waiting caller's answer comes from.
    pub awaits_reply: bool,
    /// The `with` table as it goes into delivery ids.
    pub with_text: String,
    /// See [`Traits::takes_activity`](eventfan_core::Traits::takes_activity).
    pub(super) takes_activity: bool,
    pub counts: Arc<RouteCounts>,
}

impl Route {
    /// Whether the type fits, with no regard to `when`.
    pub fn matches(&self, ty: &str, is_activity: bool) -> bool {
        self.types
            .iter()
            .any(|pattern| self.applies(pattern, is_activity) && pattern.matches(ty))
    }

    /// Patterns that start with `eventfan.` are for activity alone, so no producer can forge it.
    pub(super) fn applies(&self, pattern: &Pattern, is_activity: bool) -> bool {
        let is_for_activity = pattern.words()[0] == activity::PREFIX.trim_end_matches('.');
        is_for_activity == is_activity || (is_activity && self.takes_activity)
    }
}

/// A delivery that the routes call for.
#[derive(Clone)]
pub struct Planned {
    /// By its place among the router's sinks.
    pub sink: usize,
    pub delivery: Delivery,
    pub route: Arc<Route>,
    /// If there are any, one of these must hold first. They need a lookup, or failed on this event.
    pub undecided: Vec<Condition>,
}

impl Planned {
    /// What the sink is to be sent for it: the delivery itself, one for each recipient, or nothing.
    pub async fn expand(&self, sink: &SinkClient) -> Result<Expansion, Failure> {
        if !self.undecided.is_empty() && !sink.guard(self.holds()).await? {
            return Ok(Expansion::Parts(Vec::new()));
        }
        sink.expand(&self.route.with, &self.delivery).await
    }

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
