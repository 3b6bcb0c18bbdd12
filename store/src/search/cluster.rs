//! Requests to whichever node of the cluster answers.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use elasticsearch::Elasticsearch;
use elasticsearch::auth::{ClientCertificate, Credentials};
use elasticsearch::cert::{Certificate, CertificateValidation};
use elasticsearch::http::headers::{AUTHORIZATION, HeaderValue};
use elasticsearch::http::response::Response;
use elasticsearch::http::transport::{SingleNodeConnectionPool, TransportBuilder};
use eventfan_core::{ConfigError, Failure, Login, Secret, ServerUrl, root_cause};
use openssl::base64;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::config::Config;

/// Shorter than a sink's time-out, so that a silent node is left before the call is cancelled.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A pooled connection lives on the runtime that opened it, so none may depend on a caller's.
static CONNECTIONS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("store")
        .enable_all()
        .build()
        .expect("a thread can start")
});

pub struct Cluster {
    nodes: Vec<(Url, Elasticsearch)>,
    /// The node to ask first. It changes when that one fails.
    preferred: AtomicUsize,
}

pub struct Answer {
    pub status: u16,
    pub body: Bytes,
    /// Another node was asked first, and may have acted.
    pub is_repeat: bool,
    retry_after: Option<Duration>,
}

impl Cluster {
    pub fn new(urls: &[String], config: &Config) -> Result<Self, ConfigError> {
        if urls.is_empty() {
            return Err(ConfigError::new("name at least one node").at("url"));
        }
        let nodes = urls
            .iter()
            .map(|url| node(url, config))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            nodes,
            preferred: AtomicUsize::new(0),
        })
    }

    /// The answer of the first node that is up, whatever its status.
    ///
    /// `request` is called for each node that is tried. It runs on another thread, so it owns what it uses.
    pub async fn send<F>(
        &self,
        request: impl FnOnce(Elasticsearch) -> F + Clone,
    ) -> Result<Answer, Failure>
    where
        F: Future<Output = Result<Response, elasticsearch::Error>> + Send + 'static,
    {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for place in (first..self.nodes.len()).chain(0..first) {
            let (url, client) = &self.nodes[place];
            let request = read_answer(request.clone()(client.clone()));
            let cause = match AbortOnDropHandle::new(CONNECTIONS.spawn(request))
                .await
                .map_err(Failure::unavailable)?
            {
                Ok(answer) if matches!(answer.status, 502..=504) => answer.failure().cause,
                Ok(answer) => {
                    return Ok(Answer {
                        is_repeat: place != first,
                        ..answer
                    });
                }
                Err(error) => root_cause(&error),
            };
            causes.push(format!("{url}: {cause}"));
            self.preferred
                .store((place + 1) % self.nodes.len(), Ordering::Relaxed);
        }
        Err(Failure::unavailable(causes.join("; ")))
    }
}

impl Answer {
    /// The body of a successful answer.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        if !(200..300).contains(&self.status) {
            return Err(self.failure());
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            Failure::unavailable(format!("the answer is not a search engine's: {error}"))
        })
    }

    /// The engine's account of why it refused the request as a whole. It is null if there is none.
    pub fn error(&self) -> Value {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        body.get("error")
            .filter(|error| error.is_object())
            .cloned()
            .unwrap_or_default()
    }

    /// A request that is refused as a whole is never the fault of one event.
    pub fn failure(&self) -> Failure {
        let cause = match self.error() {
            Value::Null => String::from_utf8_lossy(&self.body).trim().to_owned(),
            error => describe(&error),
        };
        let hint = if self.status == 401 {
            " (check the credentials in [store])"
        } else {
            ""
        };
        let failure =
            Failure::unavailable(format!("the store answered {}{hint}: {cause}", self.status));
        Failure {
            retry_after: self.retry_after,
            ..failure
        }
    }
}

/// The type and reason of one of the engine's errors.
pub fn describe(error: &Value) -> String {
    let error = error.pointer("/root_cause/0").unwrap_or(error);
    ["type", "reason"]
        .map(|part| error[part].as_str().unwrap_or_default())
        .join(": ")
}

async fn read_answer(
    request: impl Future<Output = Result<Response, elasticsearch::Error>>,
) -> Result<Answer, elasticsearch::Error> {
    let response = request.await?;
    let retry_after = response
        .headers()
        .get("retry-after")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    Ok(Answer {
        status: response.status_code().as_u16(),
        retry_after: retry_after.map(Duration::from_secs),
        is_repeat: false,
        body: response.bytes().await?,
    })
}

fn node(url: &str, config: &Config) -> Result<(Url, Elasticsearch), ConfigError> {
    let ServerUrl { url, login } = ServerUrl::parse(url, ["https", "http"])
        .map_err(|problem| ConfigError::new(problem).at("url"))?;
    let authorization = authorization(login, config)?;

    let mut builder =
        TransportBuilder::new(SingleNodeConnectionPool::new(url.clone())).timeout(TIMEOUT);
    if let Some(authorization) = authorization {
        builder = builder.header(AUTHORIZATION, authorization);
    }
    let tls = config.tls.clone().unwrap_or_default();
    let authorities = tls.authorities()?;
    if !authorities.is_empty() {
        let ca = Certificate::from_pem(authorities.concat().as_bytes());
        let ca = ca.map_err(|error| ConfigError::new(error).at("ca").at("tls"))?;
        builder = builder.cert_validation(CertificateValidation::Full(ca));
    }
    if let Some((cert, key)) = tls.identity()? {
        let identity = pkcs12(cert, key).map_err(|_| {
            ConfigError::new("expected `cert` and its `key` as PEM text")
                .at("cert")
                .at("tls")
        })?;
        builder = builder.auth(Credentials::Certificate(ClientCertificate::Pkcs12(
            identity, None,
        )));
    }
    let transport = builder
        .build()
        .map_err(|error| ConfigError::new(error).at("tls"))?;
    Ok((url, Elasticsearch::new(transport)))
}

fn authorization(
    in_url: Option<Login>,
    config: &Config,
) -> Result<Option<HeaderValue>, ConfigError> {
    let (username, password) = in_url.map(|login| (login.username, login.password)).unzip();
    let username = config
        .username
        .clone()
        .or(username.filter(|name| !name.is_empty()));
    let password = config
        .password
        .clone()
        .or(password.filter(|password| !password.expose().is_empty()));
    let (scheme, token) = match (username, password, &config.api_key) {
        (None, None, None) => return Ok(None),
        (None, None, Some(key)) => ("ApiKey", key.clone()),
        (Some(name), Some(password), None) => (
            "Basic",
            Secret::from(base64::encode_block(
                format!("{name}:{}", password.expose()).as_bytes(),
            )),
        ),
        _ => {
            return Err(ConfigError::new(
                "give both `username` and `password`, or else `api_key` alone",
            ));
        }
    };
    let mut value =
        HeaderValue::try_from(format!("{scheme} {}", token.expose().trim())).map_err(|_| {
            ConfigError::new("expected the key in its encoded form, on one line").at("api_key")
        })?;
    value.set_sensitive(true);
    Ok(Some(value))
}

/// The client library takes an identity in no other form.
fn pkcs12(cert: &str, key: &str) -> Result<Vec<u8>, openssl::error::ErrorStack> {
    let mut issuers = Stack::new()?;
    X509::stack_from_pem(cert.as_bytes())?
        .into_iter()
        .skip(1)
        .try_for_each(|issuer| issuers.push(issuer))?;
    let cert = X509::from_pem(cert.as_bytes())?;
    let key = PKey::private_key_from_pem(key.as_bytes())?;
    Pkcs12::builder()
        .cert(&cert)
        .pkey(&key)
        .ca(issuers)
        .build2("")?
        .to_der()
}
