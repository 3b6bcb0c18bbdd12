//! The `[server]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use eventfan_core::{ConfigError, List, Period, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use super::kafka::KafkaConfig;

/// The HTTP server.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    /// The address to listen on, if not `127.0.0.1:8080`.
    pub listen: Option<SocketAddr>,
    /// The base of links and callbacks, if not the address listened on.
    pub public_url: Option<String>,
    /// The topic that `POST /events` writes to, if not the first of `kafka.topics`.
    pub topic: Option<String>,
    /// How long the status and replies of a `POST /events` are kept, if not `24h`.
    pub keep_requests: Option<Period>,
    /// Who may use the API and console, by name.
    #[serde(default)]
    pub tokens: BTreeMap<String, TokenConfig>,
}

/// A caller of the API or console.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    /// The bearer token.
    pub token: Secret,
    /// What it allows.
    pub can: List<Right>,
    /// The address and any user names of its holder, as approvals know them. The default is the token's name.
    #[serde(default)]
    pub person: List<String>,
}

/// What a token allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// See status, history, approvals and dead letters.
    Read,
    /// Send events.
    Publish,
    /// Answer the approvals in which the token's person is asked.
    Decide,
    /// Decide an approval past its steps, with a reason.
    Overrule,
    /// Pause, resume and skip sinks, and replay, retry or drop deliveries.
    Operate,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl ServerConfig {
    /// The address to listen on.
    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or(([127, 0, 0, 1], 8080).into())
    }

    pub(crate) fn base_url(&self, listening: SocketAddr) -> String {
        self.public_url.as_ref().map_or_else(
            || format!("http://{listening}"),
            |url| url.trim_end_matches('/').into(),
        )
    }

    pub(crate) fn retention(&self) -> Duration {
        self.keep_requests
            .map_or(Duration::from_secs(24 * 3600), |Period(period)| period)
    }

    pub(super) fn check(&self, kafka: &KafkaConfig) -> Result<(), ConfigError> {
        let is_web_address = |url: &String| {
            url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        };
        if !self.public_url.iter().all(is_web_address) {
            return Err(
                ConfigError::new("write it like https://eventfan.example.com").at("public_url"),
            );
        }
        let mut holders = BTreeMap::new();
        for (name, TokenConfig { token, can, person }) in &self.tokens {
            if can.contains(&Right::Overrule) && person.is_empty() {
                let problem = "a token that can `overrule` needs the key `person`: every address and user name of its holder, so that they cannot overrule their own request";
                return Err(ConfigError::new(problem).at(name).at("tokens"));
            }
            let token = token.expose().trim();
            let problem = match holders.insert(token, name) {
                _ if token.is_empty() => "the token is empty".into(),
                _ if !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                    "write the token in printable ASCII".into()
                }
                Some(other) => {
                    format!("`{other}` has the same token, so the two cannot be told apart")
                }
                None => continue,
            };
            return Err(ConfigError::new(problem).at("token").at(name).at("tokens"));
        }
        kafka.check_is_read(self.topic.as_ref())
    }
}
