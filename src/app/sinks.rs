//! Builds the sinks from their tables.

use std::path::Path;
use std::sync::Arc;

use eventfan_core::{ConfigError, Setup, Worker, settings};
use eventfan_engine::{SinkClient, SinkSettings, Sinks};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::kinds::Kinds;
use crate::config::Config;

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
        let sink = (kind.build)(&own, &setup).map_err(suggest_common_key)?;
        Ok(SinkClient::new(&setup, common, sink, self.dir.into()))
    }
}

/// A kind knows only its own keys, so it cannot suggest `concurrency` for `concurency`.
fn suggest_common_key(error: ConfigError) -> ConfigError {
    let is_unknown =
        error.message.starts_with("unknown key") && !error.message.contains("did you mean");
    match &error.path[..] {
        [key] if is_unknown => match settings::unknown("key", key, SinkSettings::KEYS) {
            message if message.contains("did you mean") => ConfigError { message, ..error },
            _ => error,
        },
        _ => error,
    }
}
