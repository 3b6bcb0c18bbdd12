//! Builds the sinks from their tables.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use eventfan_core::{ConfigError, Kind, Setup, Worker, settings};
use eventfan_engine::{SinkClient, SinkSettings, Sinks};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::barred::BarredSink;
use super::kinds::Kinds;
use crate::config::{Config, sink_schema};

pub struct SinkBuilder<'a> {
    pub config: &'a Config,
    /// The config's folder.
    pub dir: &'a Path,
    pub kinds: &'a Kinds,
    pub worker: Arc<dyn Worker>,
    /// What is in effect. A sink whose table has not changed is kept, with its connections.
    pub earlier_config: &'a Config,
    pub earlier_sinks: &'a Sinks,
}

impl SinkBuilder<'_> {
    pub fn build_all(&self) -> Result<Sinks, ConfigError> {
        let tables = self.config.sinks.iter();
        tables
            .map(|(name, table)| {
                self.build(name, table)
                    .map_err(|error| error.at(name).at("sinks"))
            })
            .collect()
    }

    /// The sinks that the config pauses. Call it once they have been built, and so checked.
    pub fn paused(&self) -> BTreeSet<String> {
        let is_paused = |table| SinkSettings::split(table).is_ok_and(|(common, _)| common.paused);
        let paused = self
            .config
            .sinks
            .iter()
            .filter(|(_, table)| is_paused(table));
        paused.map(|(name, _)| name.clone()).collect()
    }

    fn build(
        &self,
        name: &str,
        table: &Map<String, Value>,
    ) -> Result<Arc<SinkClient>, ConfigError> {
        let (common, own) = SinkSettings::split(table)?;
        let id = common.was.as_deref().unwrap_or(name);
        let earlier = self.earlier_sinks.iter().find(|sink| sink.id == id);
        if let Some(earlier) = earlier
            && earlier.name == name
            && without_pause(&self.earlier_config.sinks[name]).eq(without_pause(table))
        {
            return Ok(earlier.clone());
        }
        let Some(kind) = self.kinds.0.get(common.kind.as_str()) else {
            return Err(ConfigError::new(settings::unknown(
                "kind",
                &common.kind,
                self.kinds.0.keys(),
            ))
            .at("kind"));
        };
        let setup = Setup {
            name: id.into(),
            templates: self.dir.join(&self.config.templates),
            concurrency: common
                .concurrency
                .map_or(kind.concurrency, usize::from)
                .min(Semaphore::MAX_PERMITS),
            timeout: common.timeout.0,
            worker: self.worker.clone(),
        };
        let built = (kind.build)(&own, &setup).map_err(|error| hint_at_all_keys(error, kind));
        let sink = match self.config.gaps.sinks.get(name) {
            Some(gap) => Arc::new(BarredSink::new(built, gap.clone())?),
            None => built?,
        };
        let mut client = SinkClient::new(name, &setup, common, sink, self.dir.into());
        if let Some(earlier) = earlier {
            client.succeed(earlier);
        }
        Ok(Arc::new(client))
    }
}

/// A pause needs no new sink.
fn without_pause(table: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    table.iter().filter(|(key, _)| *key != "paused")
}

/// A kind knows only its own keys, so it cannot suggest `concurrency` for `concurency`.
fn hint_at_all_keys(error: ConfigError, kind: &Kind) -> ConfigError {
    match &error.path[..] {
        [key] if error.message.starts_with(&format!("unknown key `{key}`")) => {
            let schema = sink_schema(kind);
            let known = schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys);
            ConfigError::new(settings::unknown("key", key, known)).at(key)
        }
        _ => error,
    }
}
