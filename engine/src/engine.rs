//! The engine's parts, which every consumer, replay and command shares.

use std::sync::Arc;

use eventfan_core::ConfigError;
use tokio::sync::watch;

use crate::config::{Rules, SinkSettings};
use crate::decoders::Decoders;
use crate::journal::Journal;
use crate::requests::Requests;
use crate::routing::Routing;
use crate::sinks::Sinks;

pub struct Engine {
    pub sinks: Sinks,
    pub decoders: Decoders,
    pub journal: Arc<Journal>,
    pub requests: Requests,
    /// What [`apply`](Self::apply) last made of the rules.
    pub routing: watch::Sender<Arc<Routing>>,
}

impl Engine {
    /// Puts these rules into effect, at start-up or on a reload. After a fault, the old ones stay.
    pub fn apply(&self, rules: &Rules) -> Result<(), ConfigError> {
        let mut paused = Vec::new();
        for (name, table) in rules.sinks {
            let at_sink = |error: ConfigError| error.at(name).at("sinks");
            if self.sinks.named(name).is_err() {
                return Err(at_sink(ConfigError::new("a new sink takes a restart")));
            }
            let (settings, _) = SinkSettings::split(table).map_err(at_sink)?;
            if settings.paused {
                paused.push(name);
            }
        }
        self.sinks.check_calls()?;
        let routing = Routing::compile(rules, &self.sinks)?;

        for sink in self.sinks.iter() {
            sink.set_paused(paused.contains(&&sink.name));
        }
        self.routing.send_replace(Arc::new(routing));
        Ok(())
    }

    /// The routes as they are now.
    pub fn routing(&self) -> Arc<Routing> {
        self.routing.borrow().clone()
    }
}
