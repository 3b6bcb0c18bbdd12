//! The `Authorization` header: fixed, or an OAuth2 token that all deliveries share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{ConfigError, Failure, Secret, escape};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Uri};
use serde_json::Value;
use tokio::sync::Mutex;
use url::form_urlencoded;

use crate::body::FORM;
use crate::config::Auth;
use crate::connection::Outgoing;
use crate::http::{Http, parse_url, target_of};
use crate::plan::at;
use crate::pool::Pool;

/// A token is renewed this long before it ends, or after three quarters of its life if that is later.
const MARGIN: Duration = Duration::from_secs(60);

type Answer = Result<Arc<Token>, Failure>;

pub enum Credentials {
    Fixed(Arc<Token>),
    OAuth(Box<OAuth>),
}

pub struct Token {
    pub header: HeaderValue,
    /// What follows the scheme in the header.
    pub text: String,
    renew_at: Option<Instant>,
}

pub struct OAuth {
    pool: Pool,
    target: Uri,
    client: Option<Token>,
    form: String,
    timeout: Duration,
    /// The last answer and when it came. Held during a request, so that there is only one.
    last: Mutex<Option<(Instant, Answer)>>,
}

impl Credentials {
    pub fn new(auth: &Auth, http: &mut Http, timeout: Duration) -> Result<Self, ConfigError> {
        let [password, token, secret] =
            [&auth.password, &auth.token, &auth.client_secret].map(|secret| secret.as_ref().map(Secret::expose));
        match (auth.username.as_deref(), password, token, &auth.token_url, &auth.client_id) {
            (Some(user), Some(password), None, None, None) => Ok(Self::basic(user, password)),
            (None, None, Some(token), None, None) => {
                Ok(Self::Fixed(Token::new("Bearer", token.trim().into()).map_err(at("token"))?.into()))
            }
            (user, password, None, Some(url), Some(id)) if user.is_some() == password.is_some() => {
                let in_header = secret.filter(|_| !auth.secret_in_body);
                let client = in_header.map(|secret| Token::basic(&escape::url(id), &escape::url(secret)));
                client.iter().for_each(|client| http.hide(&client.text));
                let fields = [
                    ("grant_type", Some(if user.is_some() { "password" } else { "client_credentials" })),
                    ("client_id", client.is_none().then_some(id.as_str())),
                    ("client_secret", secret.filter(|_| client.is_none())),
                    ("username", user),
                    ("password", password),
                    ("scope", auth.scope.as_deref()),
                    ("audience", auth.audience.as_deref()),
                ];
                let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
                let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
                let url = parse_url(url).map_err(at("token_url"))?.url;
                let (pool, target) =
                    (Pool::new(&url, "token_url", &http.network)?, target_of(&url).map_err(at("token_url"))?);
                Ok(Self::OAuth(Box::new(OAuth { pool, target, client, form, timeout, last: Mutex::default() })))
            }
            _ => Err(ConfigError::new(
                "give `username` and `password`, or `token`, or `token_url` and `client_id` \
                 (with `username` and `password` for the password grant)",
            )),
        }
    }

    pub fn basic(user: &str, password: &str) -> Self {
        Self::Fixed(Token::basic(user, password).into())
    }

    /// The token to send, other than one that was just `refused` if there can be another.
    pub async fn token(&self, http: &Http, refused: Option<&Arc<Token>>) -> Answer {
        let oauth = match self {
            Self::Fixed(token) => return Ok(token.clone()),
            Self::OAuth(oauth) => oauth,
        };
        let asked = Instant::now();
        let is_good = |token| !refused.is_some_and(|refused| Arc::ptr_eq(refused, token));
        let mut last = oauth.last.lock().await;
        match &*last {
            Some((answered, answer)) if *answered > asked => return answer.clone(),
            Some((_, Ok(token))) if is_good(token) && token.renew_at.is_none_or(|at| asked < at) => {
                return Ok(token.clone());
            }
            _ => {}
        }
        let answer = tokio::time::timeout(oauth.timeout, Box::pin(oauth.fetch(http))).await;
        let answer = answer.unwrap_or_else(|_| Err("it did not answer in time".into()));
        let answer = answer.map(Arc::new).map_err(|cause| Failure::unavailable(cause).context("the token endpoint"));
        *last = Some((Instant::now(), answer.clone()));
        answer
    }
}

impl Token {
    fn new(scheme: &str, text: String) -> Result<Self, &'static str> {
        let header = HeaderValue::try_from(format!("{scheme} {text}")).ok().filter(|_| !text.is_empty());
        let mut header = header.ok_or("the token is empty or has a control character")?;
        header.set_sensitive(true);
        Ok(Self { header, text, renew_at: None })
    }

    fn basic(user: &str, password: &str) -> Self {
        Self::new("Basic", BASE64.encode(format!("{user}:{password}"))).expect("base64 is a header value")
    }
}

impl OAuth {
    async fn fetch(&self, http: &Http) -> Result<Token, String> {
        let mut request = Outgoing::new(self.form.clone().into());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.target.clone());
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(FORM));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.extend(self.client.iter().map(|client| (AUTHORIZATION, client.header.clone())));
        let sent = Instant::now();
        let response = http.exchange(&self.pool, request.into(), true).await;
        // Tokens are asked for too rarely to keep a connection for it.
        self.pool.close_idle(Duration::ZERO);
        let response = response.map_err(|failure| failure.cause)?;
        if !response.status.is_success() {
            return Err(http.describe(&response, None));
        }
        let grant: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let text = grant["access_token"].as_str().ok_or("its reply has no `access_token`")?;
        // Some servers quote the number.
        let seconds = grant["expires_in"].as_u64().or_else(|| grant["expires_in"].as_str()?.parse().ok());
        let renew_at = seconds.map(Duration::from_secs).and_then(|life| sent.checked_add(life - MARGIN.min(life / 4)));
        Ok(Token { renew_at, ..Token::new("Bearer", text.into())? })
    }
}
