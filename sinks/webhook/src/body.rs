//! A request's body: the event by the CloudEvents HTTP binding, or one of the user's own.

use bytes::Bytes;
use eventfan_core::{
    ConfigError, Data, Escape, Event, Failure, JsonTemplate, Scope, Template, escape, is_json_type,
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use crate::config::{Format, RequestConfig};
use crate::fields::{Fields, render};
use crate::request::{Request, at, header_value};

pub const FORM: &str = "application/x-www-form-urlencoded";

/// What a sink's table says about the bodies of its requests.
pub struct Defaults {
    pub format: Format,
    pub escape: Option<Escape>,
    /// Its fixed `Content-Type` header.
    pub media_type: Option<HeaderValue>,
}

pub struct Body {
    content: Content,
    media_type: HeaderValue,
}

enum Content {
    Event(Format),
    Json(JsonTemplate),
    Form(Fields),
    Text(Template),
}

impl Body {
    /// `own_type` is the `Content-Type` header in `with`.
    pub fn compile(
        with: &RequestConfig,
        sink: &Defaults,
        own_type: Option<&str>,
    ) -> Result<Self, ConfigError> {
        let sink_type = sink.media_type.as_ref();
        let markup = sink.escape.unwrap_or(escape::none);
        let (content, media_type) = match (&with.json, &with.form, &with.text) {
            (None, None, None) if sink.format == Format::Batch => (
                Content::Event(sink.format),
                "application/cloudevents-batch+json",
            ),
            (None, None, None) => (Content::Event(sink.format), "application/cloudevents+json"),
            (Some(json), None, None) => (
                Content::Json(JsonTemplate::compile(json.clone(), markup).map_err(at("json"))?),
                "application/json",
            ),
            (None, Some(form), None) => (
                Content::Form(Fields::compile(form, markup).map_err(|error| error.at("form"))?),
                FORM,
            ),
            (None, None, Some(text)) => {
                let escape = match (
                    own_type
                        .or(sink_type.and_then(|ty| ty.to_str().ok()))
                        .and_then(escape_for),
                    sink.escape,
                ) {
                    (Some(_), Some(_)) => {
                        return Err(at("text")(
                            "this receiver reads markup; use `json` or `form`",
                        ));
                    }
                    (of_type, _) => of_type.unwrap_or(markup),
                };
                (
                    Content::Text(Template::compile(text, escape).map_err(at("text"))?),
                    "text/plain; charset=utf-8",
                )
            }
            _ => {
                return Err(ConfigError::new(
                    "give only one of `json`, `form` and `text`",
                ));
            }
        };
        Ok(Self {
            content,
            media_type: sink_type
                .cloned()
                .unwrap_or(HeaderValue::from_static(media_type)),
        })
    }

    pub fn is(&self, format: Format) -> bool {
        matches!(self.content, Content::Event(own) if own == format)
    }

    /// Sets the body and its headers.
    pub async fn write(&self, request: &mut Request, scope: &Scope) -> Result<(), Failure> {
        request.body = match &self.content {
            Content::Event(_)
                if matches!(request.method, Method::GET | Method::HEAD | Method::DELETE) =>
            {
                return Ok(());
            }
            Content::Event(Format::Structured) => Bytes::from_owner(scope.event.clone()),
            Content::Event(Format::Batch) => format!("[{}]", scope.event.json()).into(),
            Content::Event(Format::Binary) => {
                request.body = scope.event.body().into_owned().into();
                return write_attributes(&mut request.headers, &scope.event);
            }
            Content::Json(json) => json
                .render_text(scope)
                .await
                .map_err(|failure| failure.context("json"))?
                .into(),
            Content::Form(form) => form.encode(scope).await?.into(),
            Content::Text(text) => render("text", text, scope).await?.into(),
        };
        request
            .headers
            .insert(CONTENT_TYPE, self.media_type.clone());
        Ok(())
    }
}

fn escape_for(media_type: &str) -> Option<Escape> {
    match media_type.to_ascii_lowercase() {
        media if is_json_type(&media) => Some(escape::json),
        media if media.contains("xml") || media.contains("html") => Some(escape::html),
        media if media.starts_with(FORM) => Some(escape::url),
        _ => None,
    }
}

fn write_attributes(headers: &mut HeaderMap, event: &Event) -> Result<(), Failure> {
    const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    let media_type = event
        .attribute("datacontenttype")
        .or_else(|| match event.data() {
            Data::None => None,
            Data::Json(_) => Some("application/json".into()),
            Data::Bytes(_) => Some("application/octet-stream".into()),
        });
    if let Some(media_type) = media_type {
        headers.insert(CONTENT_TYPE, header_value(&CONTENT_TYPE, &media_type)?);
    }
    for (name, value) in event
        .attributes()
        .filter(|(name, _)| !matches!(*name, "datacontenttype" | "datacontentencoding"))
    {
        let refuse = || {
            Failure::reject(format_args!(
                "the attribute `{name:.60}` cannot be a header"
            ))
        };
        let header = HeaderName::try_from(format!("ce-{name}")).map_err(|_| refuse())?;
        let value = header_value(&header, &utf8_percent_encode(&value, ENCODED).to_string())?;
        headers.try_insert(header, value).map_err(|_| refuse())?;
    }
    Ok(())
}
