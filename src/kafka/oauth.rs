//! Tokens for SASL OAUTHBEARER. librdkafka's own OIDC support would need libcurl.

use anyhow::{Context as _, Result, anyhow};
use chrono::Utc;
use rdkafka::client::OAuthToken;
use serde::Deserialize;

use super::TIMEOUT;
use crate::config::KafkaOAuth;

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<u32>,
}

/// Blocks, since librdkafka asks from inside a poll.
pub fn fetch_token(config: &KafkaOAuth) -> Result<OAuthToken> {
    let fetch = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(request(config));
    let grant = std::thread::scope(|scope| scope.spawn(fetch).join()).map_err(|_| anyhow!("the request panicked"))?;
    let grant = grant.map_err(|error| anyhow!("cannot get a token for Kafka: {error:#}"))?;
    Ok(OAuthToken {
        token: grant.access_token,
        principal_name: config.client_id.clone(),
        lifetime_ms: Utc::now().timestamp_millis() + i64::from(grant.expires_in.unwrap_or(300)) * 1000,
    })
}

async fn request(config: &KafkaOAuth) -> Result<Grant> {
    let client = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(config.scope.as_deref().map(|scope| ("scope", scope)));
    let request = client.post(&config.token_url).basic_auth(&config.client_id, Some(config.client_secret.expose()));
    request.form(&form).send().await?.error_for_status()?.json().await.context("the reply holds no access token")
}
