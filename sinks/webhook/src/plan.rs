//! Compiles a `with` table once, and builds each event's request from it.

use std::collections::BTreeMap;

use eventfan_core::{ConfigError, Failure, Scope, Template, escape};
use hyper::Method;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::body::Body;
use crate::{Webhook, With};

const METHODS: [Method; 6] = [Method::POST, Method::PUT, Method::PATCH, Method::GET, Method::HEAD, Method::DELETE];

/// All of a request but its credentials, id and signature.
#[derive(Clone, PartialEq)]
pub struct Request {
    pub method: Method,
    /// The path and query to add to the sink's URL.
    pub target: String,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

pub struct Plan {
    method: Option<Template>,
    path: Option<Template>,
    query: Fields,
    headers: Vec<(HeaderName, Template)>,
    pub body: Body,
    /// Events differ in what they address, so one's 404 says nothing about the next.
    pub target_varies: bool,
}

impl Plan {
    pub fn compile(with: &With, sink: &Webhook) -> Result<Self, ConfigError> {
        let optional = |key, source: &Option<String>, escape| {
            source.as_deref().map(|source| Template::compile(source, escape)).transpose().map_err(at(key))
        };
        let method = optional("method", &with.method, escape::none as eventfan_core::Escape)?;
        if let Some(fixed) = method.as_ref().filter(|method| method.is_fixed()) {
            parse_method(fixed.source()).map_err(at("method"))?;
        }
        if with.path.as_ref().is_some_and(|path| path.starts_with("http://") || path.starts_with("https://")) {
            return Err(at("path")("give only what follows the sink's `url`; another host needs a sink of its own"));
        }
        let path = optional("path", &with.path, escape::url)?;
        let query = Fields::compile(&with.query, escape::none).map_err(|error| error.at("query"))?;
        let header = |(name, value): (String, Template)| Ok((header_name(&name)?, value));
        let headers = Fields::compile(&with.headers, escape::header).map_err(|error| error.at("headers"))?;
        let headers: Vec<_> = headers.0.into_iter().map(header).collect::<Result<_, ConfigError>>()?;
        let own_type = headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, value)| value.source());
        let body = Body::compile(with, sink, own_type)?;
        let target_varies =
            method.iter().chain(&path).chain(query.0.iter().map(|(_, value)| value)).any(|part| !part.is_fixed());
        Ok(Self { method, path, query, headers, body, target_varies })
    }

    pub async fn render(&self, scope: &Scope) -> Result<Request, Failure> {
        let method = match &self.method {
            Some(method) => parse_method(&render("method", method, scope).await?).map_err(Failure::reject)?,
            None => Method::POST,
        };
        let mut target = String::new();
        if let Some(path) = &self.path {
            target = render("path", path, scope).await?;
            check_path(&target, path.source())?;
        }
        if !self.query.0.is_empty() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(&self.query.encode(scope).await?);
        }
        let mut request = Request { method, target, headers: HeaderMap::with_capacity(12), body: Default::default() };
        self.body.write(&mut request, scope).await?;
        for (name, value) in &self.headers {
            request.headers.insert(name, header_value(name, &render(name.as_str(), value, scope).await?)?);
        }
        Ok(request)
    }
}

impl Request {
    pub fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        let (path, query) = self.target.split_once('?').unwrap_or((&self.target, ""));
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        }
        if !query.is_empty() {
            url.set_query(Some(&base.query().map_or_else(|| query.to_owned(), |own| format!("{own}&{query}"))));
        }
        url
    }
}

/// Named templates: a query, a form or headers.
pub struct Fields(Vec<(String, Template)>);

impl Fields {
    pub fn compile(table: &BTreeMap<String, Value>, escape: eventfan_core::Escape) -> Result<Self, ConfigError> {
        let field = |(name, value): (&String, &Value)| {
            let template = match value {
                Value::String(source) => Template::compile(source, escape),
                Value::Number(_) | Value::Bool(_) => Template::compile(&value.to_string(), escape),
                _ => Err("expected text, a number, true or false".into()),
            };
            Ok((name.clone(), template.map_err(at(name))?))
        };
        table.iter().map(field).collect::<Result<_, _>>().map(Self)
    }

    pub async fn encode(&self, scope: &Scope) -> Result<String, Failure> {
        let mut pairs = Vec::with_capacity(self.0.len());
        for (name, value) in &self.0 {
            pairs.push((name, render(name, value, scope).await?));
        }
        Ok(form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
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
    HeaderValue::try_from(value).map_err(|_| Failure::reject(format_args!("the header {name} has a control character")))
}

pub async fn render(place: &str, template: &Template, scope: &Scope) -> Result<String, Failure> {
    template.render(scope).await.map_err(|failure| failure.context(place))
}

fn parse_method(name: &str) -> Result<Method, String> {
    let known = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name));
    known.ok_or_else(|| eventfan_core::settings::unknown("method", &format!("{name:.20}"), METHODS))
}

/// Escaping cannot tame `..` or an empty value, and some proxies decode `%2F` before they resolve a path.
fn check_path(rendered: &str, source: &str) -> Result<(), Failure> {
    let [rendered, source] = [rendered, source].map(|target| target.split('?').next().unwrap_or_default());
    let empty_segments = |path: &str| path.split('/').filter(|segment| segment.is_empty()).count();
    let decoded = percent_decode_str(rendered).decode_utf8_lossy();
    if decoded.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | ".."))) {
        return Err(Failure::reject(format_args!("path: a value in `{source}` would climb the path")));
    }
    if empty_segments(rendered) > empty_segments(source) {
        return Err(Failure::reject(format_args!("path: a value in `{source}` is empty")));
    }
    Ok(())
}
