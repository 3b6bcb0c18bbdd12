//! A rendered request, and the checks of a request's parts.

use eventfan_core::{ConfigError, Failure, ServerUrl};
use reqwest::Method;
use reqwest::header::{
    CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use url::Url;

/// All of a request but its credentials, id and signature.
#[derive(Clone, PartialEq)]
pub struct Request {
    pub method: Method,
    /// The path and query to add to the sink's URL.
    pub target: String,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

impl Request {
    pub fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        let (path, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        if !path.is_empty() {
            url.set_path(&format!(
                "{}/{}",
                base.path().trim_end_matches('/'),
                path.trim_start_matches('/')
            ));
        }
        if !query.is_empty() {
            url.set_query(Some(
                &base
                    .query()
                    .map_or_else(|| query.to_owned(), |own| format!("{own}&{query}")),
            ));
        }
        url
    }
}

pub fn at<E: std::fmt::Display>(key: &str) -> impl FnOnce(E) -> ConfigError {
    move |error| ConfigError::new(error).at(key)
}

pub fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    let problem = match HeaderName::try_from(name) {
        Ok(name) if ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) => return Ok(name),
        Ok(_) => "this header follows from the URL and the body; leave it out",
        Err(_) => "a header's name may hold letters, digits and dashes",
    };
    Err(ConfigError::new(problem).at(name).at("headers"))
}

pub fn header_value(name: &HeaderName, value: &str) -> Result<HeaderValue, Failure> {
    HeaderValue::try_from(value)
        .map_err(|_| Failure::reject(format_args!("the header {name} has a control character")))
}

/// The error never quotes the text, which may be a credential.
pub fn parse_url(text: &str) -> Result<ServerUrl, String> {
    if text.contains("{{") {
        return Err("a URL is fixed; put templates into the `path` or `query` of `with`".into());
    }
    ServerUrl::parse(text, ["https", "http"])
}
