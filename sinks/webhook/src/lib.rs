//! eventfan's webhook sink: CloudEvents, or requests of the user's own, over HTTP.

mod auth;
mod batch;
mod body;
mod config;
mod connection;
mod dial;
mod http;
mod http1;
mod judge;
mod plan;
mod pool;
mod sign;

use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{
    ConfigError, Delivery, DeliveryId, Done, Escape, Failure, HOPS_HEADER, Reply, ServerUrl, Setup, Sink, Traits,
    Verdict, escape, is_json_type,
};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode, Uri};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use url::Url;

use self::auth::{Credentials, Token};
pub use self::config::{Auth, Config, Format, Markup, Overrides, With};
use self::connection::Outgoing;
use self::http::{Http, Response};
use self::plan::{Plan, Request, at};
use self::pool::{IDLE, Pool};
use self::sign::Signer;

/// Sends each delivery as an HTTP request to one host.
pub struct Webhook {
    url: Url,
    /// The path and query of `url`.
    target: Uri,
    pool: Pool,
    http: Http,
    headers: HeaderMap,
    credentials: Option<Credentials>,
    signer: Signer,
    format: Format,
    escape: Option<Escape>,
    overrides: Overrides,
    traits: Traits,
}

impl Sink for Webhook {
    type Config = Config;
    type With = With;

    const CONCURRENCY: usize = 256;

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let ServerUrl { url, login } = http::parse_url(&config.url).map_err(at("url"))?;
        let mut http = Http::new(&config, &url, setup)?;
        let (pool, target) = (Pool::new(&url, "url", &http.network)?, http::target_of(&url).map_err(at("url"))?);
        let credentials = match &config.auth {
            Some(auth) => Some(Credentials::new(auth, &mut http, setup.timeout / 2).map_err(|error| error.at("auth"))?),
            None => login.map(|login| Credentials::basic(&login.username, login.password.expose())),
        };
        let is_slack = url.domain().is_some_and(|host| host == "slack.com" || host.ends_with(".slack.com"));
        let escape = config.escape.or(is_slack.then_some(Markup::Slack)).map(|markup| match markup {
            Markup::Slack => escape::slack as Escape,
            Markup::Html => escape::html,
        });
        let (headers, signer, traits) = (fixed_headers(&config)?, Signer::new(&config.secret)?, traits(&config)?);
        let Config { format, verdict: overrides, .. } = config;
        Ok(Self { url, target, pool, http, headers, credentials, signer, format, escape, overrides, traits })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        with.plan = Some(Plan::compile(with, self)?);
        Ok(())
    }

    fn traits(&self) -> Traits {
        self.traits
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let request = Box::new(with.plan().render(&delivery.scope).await?);
        self.send(with, request, delivery).await
    }

    async fn deliver_batch(&self, batch: &[(&With, &Delivery)]) -> Vec<Verdict> {
        match batch {
            [(with, delivery)] => vec![self.deliver(with, delivery).await],
            _ => Box::pin(self.deliver_together(batch)).await,
        }
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        let Request { method, target, headers, body } = with.plan().render(&delivery.scope).await?;
        let text = |bytes: &[u8]| Value::from(String::from_utf8_lossy(bytes));
        let is_json = headers.get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).is_some_and(is_json_type);
        let body = serde_json::from_slice(&body).ok().filter(|_| is_json).unwrap_or_else(|| text(&body));
        let shown = |(name, value): (&HeaderName, &HeaderValue)| match value.to_str() {
            // Hashed, not dropped: lookups that differ only in their credentials must not share a reply.
            Ok(secret) if name == AUTHORIZATION => {
                (name.to_string(), json!(format!("[secret {}]", DeliveryId::hash(&[secret]))))
            }
            _ => (name.to_string(), text(value.as_bytes())),
        };
        let headers: Map<_, _> = headers.iter().map(shown).collect();
        Ok(json!({ "method": method.as_str(), "path": target, "headers": headers, "body": body }))
    }

    async fn check(&self) -> Result<String, Failure> {
        let request = Request {
            method: Method::HEAD,
            target: String::new(),
            headers: HeaderMap::new(),
            body: Default::default(),
        };
        let (response, _) = self.exchange(request.into(), false).await?;
        let answer = format!("{} answers HEAD with {}", self.pool.name(), response.status);
        match response.status.as_u16() {
            401 | 407 | 502..=504 => Err(Failure::unavailable(answer)),
            _ => Ok(answer),
        }
    }

    async fn run(&self, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(IDLE / 10)).await.is_some() {
            self.pool.close_idle(IDLE);
        }
    }
}

impl Webhook {
    /// Requests travel in boxes: each layer of a future would hold a copy of them, and the whole is moved twice.
    async fn send(&self, with: &With, mut request: Box<Request>, delivery: &Delivery) -> Verdict {
        for name in ["traceparent", "tracestate"] {
            if let Some(value) = delivery.event().attribute(name).and_then(|value| value.parse().ok()) {
                request.headers.entry(name).or_insert(value);
            }
        }
        request.headers.insert(const { HeaderName::from_static(HOPS_HEADER) }, delivery.hops.saturating_add(1).into());
        self.signer.stamp(&mut request.headers, delivery.id, &request.body);
        let has_overrides = !with.verdict.is_empty() || !self.overrides.is_empty();
        let wants_body = delivery.wants_reply || has_overrides;
        let (mut response, token) = self.exchange(request, wants_body).await?;
        if let Some(failure) = response.cut_short.take().filter(|_| wants_body && response.status.is_success()) {
            return Err(failure);
        }
        let mut outcome = judge::by_status(response.status, with.plan(), delivery.is_retry);
        if has_overrides {
            let overrides = [&with.verdict, &self.overrides];
            outcome = Box::pin(judge::by_overrides(overrides, &response, &delivery.scope)).await.unwrap_or(outcome);
        }
        let reply = delivery.wants_reply.then(|| Reply {
            status: Some(response.status.as_u16()),
            content_type: response.headers.get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).map(Into::into),
            body: response.body.clone(),
        });
        let Err(kind) = outcome else { return Ok(Done { reply }) };
        if delivery.wants_reply && response.status.is_success() {
            // It holds the data that was asked for, not an error.
            response.body.clear();
        }
        let cause = self.http.describe(&response, token.as_ref().map(|token| &*token.text));
        Err(Failure {
            retry_after: judge::retry_after(&response),
            reply: reply.map(Box::new),
            ..Failure::new(kind, cause)
        })
    }

    /// Sends the request with our credentials, and once more if a new token may mend a 401.
    async fn exchange(
        &self,
        request: Box<Request>,
        wants_body: bool,
    ) -> Result<(Response, Option<Arc<Token>>), Failure> {
        let mut token = None;
        if let Some(credentials) = &self.credentials {
            token = Some(credentials.token(&self.http, None).await?);
        }
        let mut spare = matches!(self.credentials, Some(Credentials::OAuth(_))).then(|| request.clone());
        let mut next = request;
        loop {
            let response = self.http.exchange(&self.pool, self.finish(*next, token.as_deref())?, wants_body).await?;
            match (spare.take(), &self.credentials) {
                (Some(again), Some(credentials)) if response.status == StatusCode::UNAUTHORIZED => {
                    token = Some(credentials.token(&self.http, token.as_ref()).await?);
                    next = again;
                }
                _ => return Ok((response, token)),
            }
        }
    }

    fn finish(&self, request: Request, token: Option<&Token>) -> Result<Box<Outgoing>, Failure> {
        let target = match request.target.is_empty() {
            true => self.target.clone(),
            false => http::target_of(&request.url(&self.url)).map_err(Failure::reject)?,
        };
        let Request { method, mut headers, body, .. } = request;
        for (name, value) in self.headers.iter().chain(token.map(|token| (&AUTHORIZATION, &token.header))) {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let mut finished = Outgoing::new(body);
        (*finished.method_mut(), *finished.uri_mut(), *finished.headers_mut()) = (method, target, headers);
        Ok(finished.into())
    }
}

impl With {
    fn plan(&self) -> &Plan {
        self.plan.as_ref().expect("a `with` is prepared before it is used")
    }
}

fn fixed_headers(config: &Config) -> Result<HeaderMap, ConfigError> {
    let header = |(name, value): (&String, &String)| match HeaderValue::try_from(value.trim()) {
        Ok(fixed) if !value.contains("{{") => Ok((plan::header_name(name)?, fixed)),
        _ => Err(ConfigError::new("expected one line of fixed text; a template belongs in the `headers` of `with`")
            .at(name)
            .at("headers")),
    };
    config.headers.iter().map(header).collect()
}

fn traits(config: &Config) -> Result<Traits, ConfigError> {
    match (config.format, config.batch, config.linger) {
        (Format::Batch, batch, linger) => Ok(Traits {
            batch: batch.map_or(100, usize::from),
            linger: linger.map_or(Duration::from_millis(50), |period| period.0),
            ..Traits::default()
        }),
        (_, None, None) => Ok(Traits::default()),
        _ => Err(at("format")("`batch` and `linger` need format = \"batch\"")),
    }
}
