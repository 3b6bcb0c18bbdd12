//! eventfan's stores: Elasticsearch or OpenSearch, and SQLite.

mod analyzer;
mod config;
mod search;
mod sqlite;
mod terms;
mod time;
mod unusable;
mod words;

use std::path::Path;
use std::sync::Arc;

use eventfan_core::ConfigError;
use eventfan_core::store::Store;

pub use self::config::Config;

/// The store of the deployment called `name`, whose config lies in `dir`.
///
/// It touches neither network nor disk until it is used. Any number of runtimes may share it.
pub fn open(config: &Config, name: &str, dir: &Path) -> Result<Arc<dyn Store>, ConfigError> {
    if let Some(cause) = config.unusable.clone() {
        return Ok(Arc::new(unusable::Unusable { cause }));
    }
    let has_login =
        config.username.is_some() || config.password.is_some() || config.api_key.is_some();
    match (&config.url, &config.path) {
        (Some(_), Some(_)) => {
            Err(ConfigError::new("give `url` for a search engine or `path` for SQLite").at("path"))
        }
        (Some(urls), None) => Ok(Arc::new(search::SearchEngine::new(urls, config, name)?)),
        (None, _) if has_login || config.tls.is_some() => Err(ConfigError::new(
            "add the key `url`; credentials and `tls` are for a search engine",
        )),
        (None, Some(path)) if path == Path::new(":memory:") => {
            Ok(Arc::new(sqlite::Sqlite::in_memory()))
        }
        (None, Some(path)) => Ok(Arc::new(sqlite::Sqlite::at(dir.join(path)))),
        (None, None) => Ok(Arc::new(sqlite::Sqlite::at(dir.join(format!("{name}.db"))))),
    }
}
