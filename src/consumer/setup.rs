//! What a group's consumer is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use eventfan_engine::{Engine, Partition, Routing, SinkClient};
use tokio::sync::watch;

use crate::control::Presence;
use crate::kafka::{Bounds, Kafka};

/// What the consumers of all groups share.
pub struct Setup {
    pub kafka: Arc<Kafka>,
    pub engine: Arc<Engine>,
    pub presence: Arc<Presence>,
    pub drain_for: Duration,
    /// What each partition held a few seconds ago.
    pub bounds: watch::Receiver<BTreeMap<Partition, Bounds>>,
}

/// Sinks that are read together.
#[derive(Clone, PartialEq)]
pub struct Group {
    pub name: String,
    pub sinks: Vec<Arc<SinkClient>>,
}

impl Group {
    /// Whether it is still one of this routing's groups, with the very same sinks.
    pub fn is_in(&self, routing: &Routing) -> bool {
        *self == Self::named(&self.name, routing)
    }

    pub(super) fn named(name: &str, routing: &Routing) -> Self {
        let members = routing
            .sinks
            .iter()
            .filter(|sink| sink.settings.group == name);
        Self {
            name: name.into(),
            sinks: members.cloned().collect(),
        }
    }
}
