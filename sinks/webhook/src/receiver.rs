//! The server at a sink's `url`: how it is reached, and what every request to it carries.

use std::sync::Arc;
use std::time::Duration;

use eventfan_core::{ConfigError, Failure, ServerUrl};
use eventfan_http::Token;
use eventfan_http::{Client, ClientSettings, Redactor, Response};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, HeaderMap, HeaderValue};
use reqwest::{Method, Proxy, StatusCode};
use url::Url;

use crate::auth::Credentials;
use crate::config::Config;
use crate::request::{Request, at, header_name, parse_url};

const DEFAULT_MAX_REPLY: usize = 1 << 20;
/// A word of a URL that is this long is taken for a key.
const SHORTEST_KEY: usize = 12;

pub struct Receiver {
    pub url: Url,
    /// The sink's fixed headers.
    pub headers: HeaderMap,
    client: Client,
    credentials: Option<Credentials>,
    redactor: Redactor,
}

pub struct Answer {
    pub response: Response,
    /// What the request was sent with, which the response may echo.
    token: Option<Arc<Token>>,
}

impl Receiver {
    pub fn new(config: &Config, timeout: Duration) -> Result<Self, ConfigError> {
        let ServerUrl { url, login } = parse_url(&config.url).map_err(at("url"))?;
        let settings = ClientSettings {
            tls: &config.tls,
            proxy: config
                .proxy
                .as_deref()
                .map(proxy)
                .transpose()
                .map_err(at("proxy"))?,
            timeout,
            max_reply: config.max_reply.unwrap_or(DEFAULT_MAX_REPLY),
        };
        let client = Client::new(&url, &settings)?;
        let credentials = match &config.auth {
            Some(auth) => {
                Some(Credentials::new(auth, &settings).map_err(|error| error.at("auth"))?)
            }
            None => login.map(|login| Credentials::basic(&login.username, login.password.expose())),
        };
        Ok(Self {
            headers: fixed_headers(config)?,
            redactor: redactor(config, &url),
            url,
            client,
            credentials,
        })
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> &str {
        self.client.origin()
    }

    /// Sends the request with our credentials, and once more if a new token may mend a 401.
    pub async fn send(&self, request: Request, wants_body: bool) -> Result<Answer, Failure> {
        match &self.credentials {
            None => self.send_with(request, None, wants_body).await,
            Some(Credentials::Fixed(token)) => {
                self.send_with(request, Some(token.clone()), wants_body)
                    .await
            }
            Some(Credentials::OAuth(oauth)) => {
                let answer = self
                    .send_with(request.clone(), Some(oauth.token(None).await?), wants_body)
                    .await?;
                if answer.response.status != StatusCode::UNAUTHORIZED {
                    return Ok(answer);
                }
                let renewed = oauth.token(answer.token.as_ref()).await?;
                self.send_with(request, Some(renewed), wants_body).await
            }
        }
    }

    /// The status and the receiver's own words, without our credentials.
    pub fn describe(&self, answer: &Answer) -> String {
        self.redactor.describe(
            &answer.response,
            answer.token.as_ref().map(|token| token.text.as_str()),
        )
    }

    async fn send_with(
        &self,
        request: Request,
        token: Option<Arc<Token>>,
        wants_body: bool,
    ) -> Result<Answer, Failure> {
        let url = request.url(&self.url);
        let Request {
            method,
            mut headers,
            body,
            ..
        } = request;
        let authorization = token.as_ref().map(|token| (&AUTHORIZATION, &token.header));
        for (name, value) in self.headers.iter().chain(authorization) {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        // Some servers answer 411 to a POST that gives no length.
        if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut outgoing = reqwest::Request::new(method, url);
        *outgoing.headers_mut() = headers;
        *outgoing.body_mut() = Some(body.into());
        Ok(Answer {
            response: self.client.send(outgoing, wants_body).await?,
            token,
        })
    }
}

fn proxy(url: &str) -> Result<Proxy, String> {
    parse_url(url)?;
    Proxy::all(url).map_err(|_| "not a URL".into())
}

fn fixed_headers(config: &Config) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &config.headers {
        let Some(fixed) = HeaderValue::try_from(value.trim())
            .ok()
            .filter(|_| !value.contains("{{"))
        else {
            let problem =
                "expected one line of fixed text; a template belongs in the `headers` of `with`";
            return Err(ConfigError::new(problem).at(name).at("headers"));
        };
        headers.append(header_name(name)?, fixed);
    }
    Ok(headers)
}

/// The URL's path and query and the fixed headers may be the credential.
fn redactor(config: &Config, url: &Url) -> Redactor {
    let path = url.path();
    let query = url.query().unwrap_or_default();
    let words = path.split('/').chain(query.split(['&', '=']));
    let mut redactor = Redactor::default();
    for part in words
        .filter(|word| word.len() >= SHORTEST_KEY)
        .chain([path, query])
    {
        redactor.hide(&percent_decode_str(part).decode_utf8_lossy());
    }
    for word in config.headers.values().flat_map(|value| value.split(' ')) {
        redactor.hide(word);
    }
    redactor
}
