//! Tokens for SASL OAUTHBEARER. librdkafka's own OIDC support would need libcurl.
//!
//! librdkafka asks for a token from inside a poll, which must not wait for the network. So one thread keeps a fresh
//! token at hand for all clients.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use chrono::Utc;
use eventfan_core::{Backoff, ConfigError, Failure, ServerUrl, Tls};
use eventfan_http::{ClientSettings, Grant, OAuthClient, Token};
use parking_lot::{Condvar, Mutex};
use rdkafka::client::OAuthToken;

use crate::config::KafkaOAuth;

/// Kafka must be told when a token ends, even if its issuer does not say.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(500),
    longest: Duration::from_secs(10),
};

pub struct Tokens {
    client: OAuthClient,
    principal: String,
    renewer: Once,
    /// `None` until the first request has ended.
    latest: Mutex<Option<Result<Issued, Failure>>>,
    has_latest: Condvar,
}

#[derive(Clone)]
struct Issued {
    text: String,
    expires_at: Instant,
}

impl Tokens {
    pub fn new(config: &KafkaOAuth) -> Result<Arc<Self>, ConfigError> {
        let server = ServerUrl::parse(&config.token_url, ["https", "http"]);
        let url = server
            .map_err(|problem| ConfigError::new(problem).at("token_url"))?
            .url;
        let grant = Grant {
            client_id: &config.client_id,
            client_secret: Some(config.client_secret.expose()),
            scope: config.scope.as_deref(),
            ..Grant::default()
        };
        let settings = ClientSettings {
            tls: &Tls::default(),
            proxy: None,
            timeout: Duration::from_secs(20),
            max_reply: 1 << 20,
        };
        Ok(Arc::new(Self {
            client: OAuthClient::new(url, &grant, &settings)?,
            principal: config.client_id.clone(),
            renewer: Once::new(),
            latest: Mutex::new(None),
            has_latest: Condvar::new(),
        }))
    }

    /// The token at hand. Only the first call waits, and that is made by a question to the broker, on a blocking thread.
    pub fn current(self: &Arc<Self>) -> Result<OAuthToken> {
        self.renewer.call_once(|| {
            let tokens = Arc::downgrade(self);
            std::thread::spawn(move || keep_renewing(&tokens));
        });
        let mut latest = self.latest.lock();
        self.has_latest
            .wait_while(&mut latest, |latest| latest.is_none());
        let issued = latest.clone().expect("the wait is over");
        let issued =
            issued.map_err(|failure| anyhow!("cannot get a token for Kafka: {failure}"))?;
        let expiry = Utc::now() + issued.expires_at.saturating_duration_since(Instant::now());
        Ok(OAuthToken {
            token: issued.text,
            principal_name: self.principal.clone(),
            lifetime_ms: expiry.timestamp_millis(),
        })
    }

    /// A failure replaces only a token that has run out.
    fn store(&self, fetched: Result<Token, Failure>) {
        let now = Instant::now();
        let mut latest = self.latest.lock();
        let is_still_good = matches!(&*latest, Some(Ok(issued)) if issued.expires_at > now);
        if fetched.is_ok() || !is_still_good {
            let issued = |token: Token| Issued {
                expires_at: token.expires_at.unwrap_or(now + ASSUMED_LIFE),
                text: token.text,
            };
            *latest = Some(fetched.map(issued));
        }
        self.has_latest.notify_all();
    }
}

/// Runs until no client is left.
#[tokio::main(flavor = "current_thread")]
async fn keep_renewing(tokens: &Weak<Tokens>) {
    let mut failures = 0;
    while let Some(tokens) = tokens.upgrade() {
        let fetched = tokens.client.fetch().await;
        failures = if fetched.is_ok() { 0 } else { failures + 1 };
        let now = Instant::now();
        let renewal = fetched.as_ref().map_or(now, |token| {
            token.renew_at.unwrap_or(now + ASSUMED_LIFE / 2)
        });
        tokens.store(fetched);
        drop(tokens);
        tokio::time::sleep_until(renewal.max(now + RETRIES.after_failures(failures)).into()).await;
    }
}
