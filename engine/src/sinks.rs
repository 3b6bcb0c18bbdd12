//! The sinks of a config, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use eventfan_core::{CallSite, ConfigError, Sink, settings};

use crate::client::SinkClient;

/// Clones share the sinks.
#[derive(Clone, Default)]
pub struct Sinks(Arc<BTreeMap<String, Arc<SinkClient>>>);

/// A command named a sink that the config does not have. It holds the message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownSink(pub String);

impl From<UnknownSink> for ConfigError {
    fn from(unknown: UnknownSink) -> Self {
        Self::new(unknown)
    }
}

impl FromIterator<Arc<SinkClient>> for Sinks {
    fn from_iter<I: IntoIterator<Item = Arc<SinkClient>>>(sinks: I) -> Self {
        Self(Arc::new(
            sinks
                .into_iter()
                .map(|sink| (sink.name.clone(), sink))
                .collect(),
        ))
    }
}

impl Sinks {
    /// What was stored before a sink was renamed knows it by its id, so that finds it too.
    pub fn named(&self, name: &str) -> Result<&Arc<SinkClient>, UnknownSink> {
        self.0
            .get(name)
            .or_else(|| self.iter().find(|sink| sink.id == name))
            .ok_or_else(|| UnknownSink(settings::unknown("sink", name, self.0.keys())))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<SinkClient>> {
        self.0.values()
    }

    /// The sinks of one kind, with their names.
    pub fn of_kind<S: Sink>(&self) -> impl Iterator<Item = (&str, Arc<S>)> {
        self.iter()
            .filter_map(|client| Some((client.name.as_str(), client.downcast()?)))
    }

    /// Checks the calls that sinks make to each other.
    pub(crate) fn check_calls(&self) -> Result<(), ConfigError> {
        for caller in self.iter() {
            for site in caller.call_sites() {
                let at_site = |error| {
                    site.path
                        .iter()
                        .rfold(error, ConfigError::at)
                        .at(&caller.name)
                        .at("sinks")
                };
                self.check_call(caller, &site).map_err(at_site)?;
            }
        }
        Ok(())
    }

    fn check_call(&self, caller: &SinkClient, site: &CallSite) -> Result<(), ConfigError> {
        if site.sink == caller.name || site.sink == caller.id {
            return Err(ConfigError::new("a sink cannot call itself"));
        }
        self.named(&site.sink)?.prepare(&site.with)?;
        Ok(())
    }
}
