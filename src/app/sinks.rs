//! Builds the sinks from their tables.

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

    fn build(&self, name: &str, table: &Map<String, Value>) -> Result<SinkClient, ConfigError> {
        let (common, own) = SinkSettings::split(table)?;
        let Some(kind) = self.kinds.0.get(common.kind.as_str()) else {
            return Err(ConfigError::new(settings::unknown(
                "kind",
                &common.kind,
                self.kinds.0.keys(),
            ))
            .at("kind"));
        };
        let setup = Setup {
            name: name.into(),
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
        Ok(SinkClient::new(&setup, common, sink, self.dir.into()))
    }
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
