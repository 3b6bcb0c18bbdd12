//! Compiles a `with` table once, and builds each event's request from it.

use eventfan_core::{ConfigError, Failure, Scope, Template, escape};
use percent_encoding::percent_decode_str;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::body::{Body, Defaults};
use crate::config::RequestConfig;
use crate::fields::{Fields, render};
use crate::request::{Request, at, header_name, header_value};

const METHODS: [Method; 6] = [
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::GET,
    Method::HEAD,
    Method::DELETE,
];

/// The `with` table of a route or call.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct With {
    pub(crate) config: RequestConfig,
    #[serde(skip)]
    pub(crate) plan: Option<Plan>,
}

impl With {
    pub(crate) fn plan(&self) -> &Plan {
        self.plan
            .as_ref()
            .expect("a `with` is prepared before it is used")
    }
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
    pub fn compile(with: &RequestConfig, sink: &Defaults) -> Result<Self, ConfigError> {
        let optional = |key, source: &Option<String>, escape| {
            source
                .as_deref()
                .map(|source| Template::compile(source, escape))
                .transpose()
                .map_err(at(key))
        };
        let method = optional(
            "method",
            &with.method,
            escape::none as eventfan_core::Escape,
        )?;
        if let Some(fixed) = method.as_ref().filter(|method| method.is_fixed()) {
            parse_method(fixed.source()).map_err(at("method"))?;
        }
        if with
            .path
            .as_ref()
            .is_some_and(|path| path.starts_with("http://") || path.starts_with("https://"))
        {
            return Err(at("path")(
                "give only what follows the sink's `url`; another host needs a sink of its own",
            ));
        }
        let path = optional("path", &with.path, escape::url)?;
        let query =
            Fields::compile(&with.query, escape::none).map_err(|error| error.at("query"))?;
        let header = |(name, value): (String, Template)| Ok((header_name(&name)?, value));
        let headers =
            Fields::compile(&with.headers, escape::header).map_err(|error| error.at("headers"))?;
        let headers: Vec<_> = headers
            .0
            .into_iter()
            .map(header)
            .collect::<Result<_, ConfigError>>()?;
        let own_type = headers
            .iter()
            .find(|(name, _)| name == CONTENT_TYPE)
            .map(|(_, value)| value.source());
        let body = Body::compile(with, sink, own_type)?;
        let target_varies = method
            .iter()
            .chain(&path)
            .chain(query.0.iter().map(|(_, value)| value))
            .any(|part| !part.is_fixed());
        Ok(Self {
            method,
            path,
            query,
            headers,
            body,
            target_varies,
        })
    }

    /// The path and query that all its requests have, if they do.
    pub fn fixed_target(&self) -> Option<String> {
        let query = self
            .query
            .0
            .iter()
            .map(|(name, value)| (name, value.source()));
        let query: Vec<_> = query.collect();
        (!self.target_varies).then(|| format!("{:?} {query:?}", self.path))
    }

    pub async fn render(&self, scope: &Scope) -> Result<Request, Failure> {
        let method = match &self.method {
            Some(method) => {
                parse_method(&render("method", method, scope).await?).map_err(Failure::reject)?
            }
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
        let mut request = Request {
            method,
            target,
            headers: HeaderMap::with_capacity(12),
            body: Default::default(),
        };
        self.body.write(&mut request, scope).await?;
        for (name, value) in &self.headers {
            request.headers.insert(
                name,
                header_value(name, &render(name.as_str(), value, scope).await?)?,
            );
        }
        Ok(request)
    }
}

fn parse_method(name: &str) -> Result<Method, String> {
    let known = METHODS
        .into_iter()
        .find(|method| method.as_str().eq_ignore_ascii_case(name));
    known.ok_or_else(|| eventfan_core::settings::unknown("method", &format!("{name:.20}"), METHODS))
}

/// Escaping cannot tame `..` or an empty value, and some proxies decode `%2F` before they resolve a path.
fn check_path(rendered: &str, source: &str) -> Result<(), Failure> {
    let [rendered, source] =
        [rendered, source].map(|target| target.split('?').next().unwrap_or_default());
    let empty_segments = |path: &str| path.split('/').filter(|segment| segment.is_empty()).count();
    let decoded = percent_decode_str(rendered).decode_utf8_lossy();
    if decoded
        .split(['/', '\\'])
        .any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
    {
        return Err(Failure::reject(format_args!(
            "path: a value in `{source}` would climb the path"
        )));
    }
    if empty_segments(rendered) > empty_segments(source) {
        return Err(Failure::reject(format_args!(
            "path: a value in `{source}` is empty"
        )));
    }
    Ok(())
}
