//! Which sinks a worker runs: those that `--only` names, or all.

use std::sync::Arc;

use anyhow::Result;
use eventfan_core::ConfigError;
use eventfan_engine::{Routing, SinkClient};

use super::setup::Group;

/// With no names, it is all of them.
#[derive(Clone, Default)]
pub struct Choice(Vec<String>);

impl Choice {
    /// A worker that holds a partition must serve all sinks of its group, so it cannot be asked to run some of them.
    pub fn new(names: Vec<String>, routing: &Routing) -> Result<Self> {
        for name in &names {
            routing.sinks.named(name)?;
        }
        let choice = Self(names);
        let routed = || routing.sinks.iter().filter(|sink| is_routed(sink, routing));
        for sink in routed().filter(|sink| choice.names(sink)) {
            let is_left_out = |other: &&Arc<SinkClient>| {
                other.settings.group == sink.settings.group && !choice.names(other)
            };
            if let Some(other) = routed().find(is_left_out) {
                let message = format!(
                    "`{0}` is read together with `{1}`; to run it apart, add group = \"{0}\" under [sinks.{0}]",
                    sink.name, other.name
                );
                return Err(ConfigError::new(message).at("--only").into());
            }
        }
        Ok(choice)
    }

    /// Whole groups, even if a reload has put more sinks into them.
    pub fn groups(&self, routing: &Routing) -> Vec<Group> {
        let is_read_for = |sink: &&Arc<SinkClient>| {
            self.0.is_empty() || (self.names(sink) && is_routed(sink, routing))
        };
        let chosen = routing.sinks.iter().filter(is_read_for);
        let mut names: Vec<_> = chosen.map(|sink| &sink.settings.group).collect();
        names.sort();
        names.dedup();
        names
            .into_iter()
            .map(|name| Group::named(name, routing))
            .collect()
    }

    /// Those that it names, and those that are read together with them.
    pub fn sinks(&self, routing: &Routing) -> Vec<Arc<SinkClient>> {
        let groups = self.groups(routing);
        let is_read = |sink: &SinkClient| {
            is_routed(sink, routing) && groups.iter().any(|group| group.name == sink.settings.group)
        };
        let chosen = routing
            .sinks
            .iter()
            .filter(|sink| self.names(sink) || is_read(sink));
        chosen.cloned().collect()
    }

    fn names(&self, sink: &SinkClient) -> bool {
        self.0.is_empty() || self.0.contains(&sink.name) || self.0.contains(&sink.id)
    }
}

fn is_routed(sink: &SinkClient, routing: &Routing) -> bool {
    !routing.routes_to(&sink.name).is_empty()
}
