//! An exchange over HTTP: how much of the answer is read, and what its errors may show.

use std::time::Duration;

use bytes::Bytes;
use eventfan_core::{ConfigError, Failure, ServerUrl, Setup, escape};
use hyper::{HeaderMap, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::Config;
use crate::connection::{Connection, Outgoing};
use crate::dial::Network;
use crate::plan::at;
use crate::pool::Pool;

/// How long a body that nobody wants may take. It is read so that its connection can be used again.
const DRAIN: Duration = Duration::from_secs(1);

pub struct Http {
    pub network: Network,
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
        let proxies = match &config.proxy {
            Some(proxy) => {
                parse_url(proxy).map_err(at("proxy"))?;
                Matcher::builder().all(proxy.as_str()).build_strict().map_err(|_| at("proxy")("not a URL"))?
            }
            None => Matcher::from_env(),
        };
        // Ends before the engine's time-out does, so that a silent host counts as an outage.
        let network = Network { tls: config.tls.clone(), proxies, connect_timeout: setup.timeout / 2 };
        let mut http = Self { network, max_reply: config.max_reply.unwrap_or(1 << 20), hidden: Vec::new() };
        let (path, query) = (url.path(), url.query().unwrap_or_default());
        let long_words = path.split('/').chain(query.split(['&', '='])).filter(|word| word.len() >= 12);
        [path, query].into_iter().chain(long_words).for_each(|part| http.hide(&decode(part)));
        config.headers.values().flat_map(|value| value.split(' ')).for_each(|word| http.hide(word));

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

    pub async fn exchange(&self, pool: &Pool, request: Box<Outgoing>, wants_body: bool) -> Result<Response, Failure> {
        let ((mut connection, head), mut body) = (pool.send(request).await?, Vec::new());
        let read = if !connection.has_body() {
            Some(Ok(()))
        } else {
            let reading = Box::pin(self.read(pool, &mut connection, &mut body));
            if wants_body { Some(reading.await) } else { Box::pin(tokio::time::timeout(DRAIN, reading)).await.ok() }
        };
        // A server that says yes early must still get the whole event.
        if head.status.is_success() {
            connection.finish_sending().await;
        }
        pool.keep(connection);
        let cut_short = read.and_then(Result::err);
        Ok(Response { status: head.status, headers: head.headers, body: body.into(), cut_short })
    }

    async fn read(&self, pool: &Pool, connection: &mut Connection, body: &mut Vec<u8>) -> Result<(), Failure> {
        while let Some(chunk) = connection.next_piece().await.map_err(|error| pool.failure(&error))? {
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
pub fn parse_url(text: &str) -> Result<ServerUrl, String> {
    if text.contains("{{") {
        return Err("a URL is fixed; put templates into the `path` or `query` of `with`".into());
    }
    ServerUrl::parse(text, ["https", "http"])
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The path and query.
pub fn target_of(url: &Url) -> Result<Uri, &'static str> {
    url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| "the path and query are too long for HTTP")
}
