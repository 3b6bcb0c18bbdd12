//! The HTTP client: what it trusts, how much it reads, and what its errors may show.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use eventfan_core::{ConfigError, Failure, Setup, escape};
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Identity, Proxy, StatusCode, redirect};
use url::Url;

use crate::Config;
use crate::plan::at;

/// How long a body that nobody wants may take. It is read so that its connection can be used again.
const DRAIN: Duration = Duration::from_secs(1);
/// Less than common servers keep an idle connection for.
const IDLE: Duration = Duration::from_secs(50);

pub struct Http {
    client: Client,
    max_reply: usize,
    /// Text that a receiver may echo, and that no cause may show.
    hidden: Vec<String>,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Why `body` is not all of it.
    pub cut_short: Option<Failure>,
}

impl Http {
    pub fn new(config: &Config, url: &Url, setup: &Setup) -> Result<Self, ConfigError> {
        let mut builder = Client::builder()
            .user_agent(concat!("eventfan/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // Ends before the engine's time-out does, so that a silent host counts as an outage.
            .connect_timeout(setup.timeout / 2)
            .pool_idle_timeout(IDLE);
        if let Some(pem) = &config.tls.ca {
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            let hint = "expected PEM text; to read a file, write \"${file:ca.pem}\"";
            builder = builder.tls_certs_merge(authorities.ok_or_else(|| ConfigError::new(hint).at("ca").at("tls"))?);
        }
        if let Some((cert, key)) = config.tls.identity()? {
            let identity = Identity::from_pkcs8_pem(cert.as_bytes(), key.as_bytes());
            builder = builder.identity(identity.map_err(|error| at("tls")(root_cause(&error)))?);
        }
        let mut proxy_password = String::new();
        if let Some(proxy) = &config.proxy {
            let proxy = parse_url(proxy).map_err(at("proxy"))?;
            proxy_password = decode(proxy.password().unwrap_or_default());
            builder = builder.proxy(Proxy::all(proxy).map_err(|error| at("proxy")(error.without_url()))?);
        }
        let client = builder.build().map_err(|error| ConfigError::new(root_cause(&error)))?;
        let mut http = Self { client, max_reply: config.max_reply.unwrap_or(1 << 20), hidden: Vec::new() };
        let (path, query) = (url.path(), url.query().unwrap_or_default());
        let long_words = path.split('/').chain(query.split(['&', '='])).filter(|word| word.len() >= 12);
        [path, query].into_iter().chain(long_words).for_each(|part| http.hide(&decode(part)));
        config.headers.values().flat_map(|value| value.split(' ')).for_each(|word| http.hide(word));
        http.hide(&proxy_password);
        Ok(http)
    }

    /// Keeps `text` out of causes. Unlike a `Secret` it may be a common word, so only this sink's are masked.
    pub fn hide(&mut self, text: &str) {
        if text.len() >= 6 {
            self.hidden.extend(escape::spellings(text));
            self.hidden.sort_by_key(|text| std::cmp::Reverse(text.len()));
        }
    }

    /// The status, and the receiver's own words on one line. `token` is the one that was sent.
    pub fn describe(&self, response: &Response, token: Option<&str>) -> String {
        let mut text = String::from_utf8_lossy(&response.body).into_owned();
        for secret in token.into_iter().chain(self.hidden.iter().map(String::as_str)) {
            text = text.replace(secret, "[secret]");
        }
        let text = eventfan_core::redact(&text);
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        match words.collect::<Vec<_>>().join(" ") {
            _ if response.status.is_redirection() => format!("HTTP {}: redirects are not followed", response.status),
            words if words.is_empty() => format!("HTTP {}", response.status),
            words => format!("HTTP {}: {words:.500}", response.status),
        }
    }

    pub async fn exchange(&self, request: reqwest::Request, wants_body: bool) -> Result<Response, Failure> {
        let mut response = self.client.execute(request).await.map_err(failure)?;
        let mut body = Vec::new();
        let read = match response.content_length() {
            Some(0) => Ok(()),
            _ if wants_body => self.read(&mut response, &mut body).await,
            _ => tokio::time::timeout(DRAIN, self.read(&mut response, &mut body)).await.unwrap_or(Ok(())),
        };
        let headers = std::mem::take(response.headers_mut());
        Ok(Response { status: response.status(), headers, body: body.into(), cut_short: read.err() })
    }

    async fn read(&self, response: &mut reqwest::Response, body: &mut Vec<u8>) -> Result<(), Failure> {
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            let room = self.max_reply - body.len();
            body.extend_from_slice(&chunk[..chunk.len().min(room)]);
            if chunk.len() > room {
                return Err(Failure::reject(format_args!("the reply is over `max_reply`, {} bytes", self.max_reply)));
            }
        }
        Ok(())
    }
}

/// The error never quotes the text, which may be a credential.
pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        _ if text.contains("{{") => Err("a URL is fixed; put templates into the `path` or `query` of `with`".into()),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err("start the URL with https:// or http://".into()),
        Err(error) => Err(format!("not a URL: {error}")),
    }
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn failure(error: reqwest::Error) -> Failure {
    let origin = error.url().map_or("the reply".into(), |url| url.origin().ascii_serialization());
    let never_connected = error.is_connect();
    let cause = root_cause(&error.without_url());
    // In TLS 1.3, the alert that refuses our certificate comes after the handshake.
    match never_connected || cause.contains(" alert ") {
        true => Failure::unavailable(format_args!("cannot connect to {origin}: {cause}")),
        false => Failure::retry(format_args!("{origin}: {cause}")),
    }
}

/// The innermost error says what happened; those around it only say in which layer.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
