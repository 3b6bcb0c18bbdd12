//! Takes up a changed config without a restart.

use std::collections::BTreeSet;
use std::sync::Arc;

use eventfan_core::ConfigError;
use serde_json::Value;

use super::parts::App;
use crate::config::{Config, LoadError, Source};

impl App {
    /// Reads sinks, routes, cases, lookups, templates and tokens again, with the secrets that they refer to.
    /// After a fault, the old ones stay.
    ///
    /// Gives the other keys that have changed since start-up. Those take a restart.
    pub fn reload(&self) -> Result<Vec<String>, LoadError> {
        self.reload_with(|latest, read| {
            check_masks(latest, &read)?;
            latest.sinks = read.sinks;
            latest.server.tokens = read.server.tokens;
            Ok(())
        })
        .map(|keys| keys.into_iter().filter(|key| !is_reloaded(key)).collect())
    }

    /// Like [`reload`](Self::reload), but keeps the sinks and tokens. Those of `dev` are not the file's.
    pub(crate) fn reload_rules(&self) -> Result<Vec<String>, LoadError> {
        self.reload_with(|_, _| Ok(()))
    }

    /// Takes the file's routes, cases and lookups, and what `take_more` takes. Gives the other keys that have changed.
    fn reload_with(
        &self,
        take_more: impl FnOnce(&mut Config, Config) -> Result<(), ConfigError>,
    ) -> Result<Vec<String>, LoadError> {
        let source = Source::read(&self.source.path)?;
        source.load(&self.kinds.0, |read| {
            let mut config = Config::clone(&self.latest.borrow());
            config.routes = read.routes.clone();
            config.cases = read.cases.clone();
            config.lookups = read.lookups.clone();
            take_more(&mut config, read)?;
            self.take_up(&source, Arc::new(config))
        })?;
        Ok(changed_keys(&[], &self.written, &source.as_written()))
    }
}

/// Every part holds the masks, so that none can show an event unmasked while they change.
fn check_masks(old: &Config, new: &Config) -> Result<(), ConfigError> {
    let mask_of = |config: &Config| {
        let mut audits = config
            .sinks
            .iter()
            .filter(|(_, table)| table.get("kind").is_some_and(|kind| kind == "audit"));
        audits
            .find_map(|(name, table)| Some((name.clone(), table.get("mask")?.clone())))
            .unzip()
    };
    let ((_, before), (name, after)) = (mask_of(old), mask_of(new));
    if before == after {
        return Ok(());
    }
    let error = ConfigError::new("a change of the history's `mask` takes a restart");
    Err(name.into_iter().fold(error, ConfigError::at).at("sinks"))
}

fn is_reloaded(key: &str) -> bool {
    key == "server.tokens" || key.split('.').next() == Some("sinks")
}

/// The keys under `path` that differ, down to those of a top-level table, and leaving out what every reload reads.
fn changed_keys(path: &[&str], old: &Value, new: &Value) -> Vec<String> {
    let is_table = |value: &Value| value.is_object() || value.is_null();
    match path {
        _ if old == new => Vec::new(),
        ["routes" | "cases" | "lookups" | "include"] => Vec::new(),
        [] | [_] if is_table(old) && is_table(new) => {
            let tables = [old, new].into_iter().filter_map(Value::as_object);
            let keys: BTreeSet<_> = tables
                .flat_map(|table| table.keys())
                .map(String::as_str)
                .collect();
            keys.into_iter()
                .flat_map(|key| changed_keys(&[path, &[key]].concat(), &old[key], &new[key]))
                .collect()
        }
        _ => vec![path.join(".")],
    }
}
