//! Gets OAuth2 tokens by the client credentials grant or the password grant (RFC 6749).

use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_core::{ConfigError, Failure, escape};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request};
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::client::{Client, ClientSettings};
use crate::response::Redactor;
use crate::token::Token;

/// What to ask the token endpoint for.
#[derive(Default)]
pub struct Grant<'a> {
    /// The client.
    pub client_id: &'a str,
    /// Its secret, unless it is a public client.
    pub client_secret: Option<&'a str>,
    /// Send the secret in the form, for servers that refuse it as Basic.
    pub secret_in_body: bool,
    /// A user and their password, for the password grant.
    pub user: Option<(&'a str, &'a str)>,
    /// The scopes, separated by spaces.
    pub scope: Option<&'a str>,
    /// The audience.
    pub audience: Option<&'a str>,
}

/// A client of one token endpoint.
pub struct OAuthClient {
    http: Client,
    url: Url,
    client_login: Option<Token>,
    form: String,
    redactor: Redactor,
    timeout: Duration,
    /// Locked during a request, so that there is only one at a time.
    latest: Mutex<Option<Fetched>>,
}

struct Fetched {
    at: Instant,
    token: Result<Arc<Token>, Failure>,
}

impl OAuthClient {
    /// A request for a token gets half of the settings' time-out, which leaves the rest to the request that needs it.
    pub fn new(url: Url, grant: &Grant, settings: &ClientSettings) -> Result<Self, ConfigError> {
        // Section 2.3.1 has both parts form-encoded before they are joined.
        let in_header = grant.client_secret.filter(|_| !grant.secret_in_body);
        let client_login = in_header
            .map(|secret| Token::basic(&escape::url(grant.client_id), &escape::url(secret)));

        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair(
            "grant_type",
            if grant.user.is_some() {
                "password"
            } else {
                "client_credentials"
            },
        );
        let mut redactor = Redactor::default();
        if let Some(login) = &client_login {
            redactor.hide(&login.text);
        } else {
            form.append_pair("client_id", grant.client_id);
            form.extend_pairs(grant.client_secret.map(|secret| ("client_secret", secret)));
        }
        if let Some((username, password)) = grant.user {
            form.append_pair("username", username)
                .append_pair("password", password);
        }
        form.extend_pairs(grant.scope.map(|scope| ("scope", scope)));
        form.extend_pairs(grant.audience.map(|audience| ("audience", audience)));

        Ok(Self {
            http: Client::new(&url, settings)?,
            url,
            client_login,
            form: form.finish(),
            redactor,
            timeout: settings.timeout / 2,
            latest: Mutex::default(),
        })
    }

    /// The token that all callers share, or a new one if that is due for renewal or was just `refused`.
    pub async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, Failure> {
        let asked = Instant::now();
        let is_usable = |token: &Arc<Token>| {
            let was_refused = refused.is_some_and(|refused| Arc::ptr_eq(refused, token));
            !was_refused && token.renew_at.is_none_or(|renewal| asked < renewal)
        };
        let mut latest = self.latest.lock().await;
        if let Some(fetched) = &*latest {
            // Whoever waited for another caller's request shares its outcome, even a failure.
            if fetched.at > asked || fetched.token.as_ref().is_ok_and(is_usable) {
                return fetched.token.clone();
            }
        }
        // Boxed, since this is rare and would otherwise enlarge every caller's future.
        let token = Box::pin(self.fetch()).await.map(Arc::new);
        *latest = Some(Fetched {
            at: Instant::now(),
            token: token.clone(),
        });
        token
    }

    /// Asks for a new token. Any failure is an outage.
    pub async fn fetch(&self) -> Result<Token, Failure> {
        let fetched = tokio::time::timeout(self.timeout, self.exchange()).await;
        let token = fetched.unwrap_or_else(|_| Err("it did not answer in time".into()));
        token.map_err(|cause| Failure::unavailable(cause).context("the token endpoint"))
    }

    async fn exchange(&self) -> Result<Token, String> {
        let mut request = Request::new(Method::POST, self.url.clone());
        *request.body_mut() = Some(self.form.clone().into());
        let headers = request.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-www-form-urlencoded"),
        );
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        // Tokens are asked for too rarely to keep a connection for it.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        if let Some(login) = &self.client_login {
            headers.insert(AUTHORIZATION, login.header.clone());
        }

        let sent = Instant::now();
        let response = self
            .http
            .send(request, true)
            .await
            .map_err(|failure| failure.cause)?;
        if !response.status.is_success() {
            return Err(self.redactor.describe(&response, None));
        }
        let reply: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = Token::bearer(
            reply["access_token"]
                .as_str()
                .ok_or("its reply has no `access_token`")?,
        )?;
        // Some servers quote the number.
        let seconds = reply["expires_in"]
            .as_u64()
            .or_else(|| reply["expires_in"].as_str()?.parse().ok());
        Ok(match seconds {
            Some(seconds) => token.lasting(sent, Duration::from_secs(seconds)),
            None => token,
        })
    }
}
