//! What a group's consumer is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use eventfan_core::ConfigError;
use eventfan_engine::{Engine, Partition, SinkClient};
use tokio::sync::watch;

use crate::kafka::{Bounds, Kafka};

/// What the consumers of all groups share.
pub struct Setup {
    pub kafka: Arc<Kafka>,
    pub engine: Arc<Engine>,
    pub drain_for: Duration,
    /// What each partition held a few seconds ago.
    pub bounds: watch::Receiver<BTreeMap<Partition, Bounds>>,
}

/// Sinks that are read together.
pub struct Group {
    pub name: String,
    pub sinks: Vec<Arc<SinkClient>>,
}

impl Group {
    /// The groups of the chosen sinks. A worker that holds a partition must serve all sinks of its group.
    pub fn all_of(engine: &Engine, chosen: &[Arc<SinkClient>]) -> Result<Vec<Self>, ConfigError> {
        let routing = engine.routing();
        let is_left_out = |sink: &&Arc<SinkClient>| {
            !routing.routes_to(&sink.name).is_empty()
                && chosen.iter().all(|other| other.name != sink.name)
        };
        let mut groups: Vec<Self> = Vec::new();
        for sink in chosen {
            let name = &sink.settings.group;
            if groups.iter().any(|group| group.name == *name) {
                continue;
            }
            let sinks: Vec<_> = engine
                .sinks
                .iter()
                .filter(|other| other.settings.group == *name)
                .cloned()
                .collect();
            match sinks.iter().find(is_left_out) {
                None => groups.push(Self {
                    name: name.clone(),
                    sinks,
                }),
                Some(_) if routing.routes_to(&sink.name).is_empty() => {}
                Some(other) => {
                    return Err(ConfigError::new(format_args!(
                        "`{0}` is read together with `{1}`; to run it apart, stop all workers and add group = \"{0}\" under [sinks.{0}]",
                        sink.name, other.name
                    )).at("--only"));
                }
            }
        }
        Ok(groups)
    }
}
