//! The `[store]` table.

use std::path::PathBuf;

use eventfan_core::{List, Secret, Tls};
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
    /// Why the store must not be used, if the command was not given its address or login.
    #[serde(skip)]
    pub unusable: Option<String>,
}
