//! The headers of [Standard Webhooks](https://www.standardwebhooks.com).

use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{ConfigError, DeliveryId, Secret};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

static ID: HeaderName = HeaderName::from_static("webhook-id");
static TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
static SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct Signer {
    keys: Vec<Hmac<Sha256>>,
}

impl Signer {
    pub fn new(secrets: &[Secret]) -> Result<Self, ConfigError> {
        let key = |secret: &Secret| {
            let key = BASE64
                .decode(secret.expose().trim().trim_start_matches("whsec_"))
                .ok()?;
            Hmac::new_from_slice(&key).ok().filter(|_| !key.is_empty())
        };
        let hint =
            "expected `whsec_` and base64; make one with: echo whsec_$(openssl rand -base64 32)";
        let keys = secrets.iter().map(key).collect::<Option<_>>();
        Ok(Self {
            keys: keys.ok_or_else(|| ConfigError::new(hint).at("secret"))?,
        })
    }

    /// Names the delivery, and signs it with each key.
    pub fn stamp(&self, headers: &mut HeaderMap, id: DeliveryId, body: &[u8]) {
        let id = HeaderValue::try_from(id.to_string()).expect("hex is a header value");
        if !self.keys.is_empty() {
            let now = HeaderValue::from(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            let mut signatures = String::with_capacity(48 * self.keys.len());
            for key in &self.keys {
                let mut mac = key.clone();
                [id.as_bytes(), b".", now.as_bytes(), b".", body]
                    .into_iter()
                    .for_each(|part| mac.update(part));
                signatures.push_str(if signatures.is_empty() { "v1," } else { " v1," });
                BASE64.encode_string(mac.finalize().into_bytes(), &mut signatures);
            }
            headers.insert(&TIMESTAMP, now);
            headers.insert(
                &SIGNATURE,
                HeaderValue::try_from(signatures).expect("base64 is a header value"),
            );
        }
        headers
            .entry(&IDEMPOTENCY_KEY)
            .or_insert_with(|| id.clone());
        headers.insert(&ID, id);
    }
}
