//! eventfan's stores: Elasticsearch or OpenSearch, and SQLite.

mod analyzer;
mod search;
mod sqlite;
mod terms;
mod words;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, List, Secret, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

/// Where the audit history and approvals live. Without a `url`, that is one SQLite file, for one worker.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Store")]
pub struct Config {
    /// An Elasticsearch or OpenSearch node, or a list of nodes of one cluster to fail over between.
    pub url: Option<List<String>>,
    /// The user for basic authentication.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// An Elasticsearch API key, in its encoded form.
    pub api_key: Option<Secret>,
    /// A private authority, or a client certificate.
    pub tls: Option<Tls>,
    /// The SQLite file, or `:memory:`. The default is `<name>.db` beside the config.
    pub path: Option<PathBuf>,
}

/// The store of the deployment called `name`, whose config lies in `dir`.
///
/// It touches neither network nor disk until it is used. Any number of runtimes may share it.
pub fn open(config: &Config, name: &str, dir: &Path) -> Result<Arc<dyn Store>, ConfigError> {
    let has_login = config.username.is_some() || config.password.is_some() || config.api_key.is_some();
    match (&config.url, &config.path) {
        (Some(_), Some(_)) => Err(ConfigError::new("give `url` for a search engine or `path` for SQLite").at("path")),
        (Some(urls), None) => Ok(Arc::new(search::SearchEngine::new(urls, config, name)?)),
        (None, _) if has_login || config.tls.is_some() => {
            Err(ConfigError::new("add the key `url`; credentials and `tls` are for a search engine"))
        }
        (None, Some(path)) if path == Path::new(":memory:") => Ok(Arc::new(sqlite::Sqlite::in_memory())),
        (None, Some(path)) => Ok(Arc::new(sqlite::Sqlite::at(dir.join(path)))),
        (None, None) => Ok(Arc::new(sqlite::Sqlite::at(dir.join(format!("{name}.db"))))),
    }
}

fn from_millis(millis: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(millis).unwrap_or_default()
}
