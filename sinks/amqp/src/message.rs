//! What is published for a delivery.

use std::borrow::Cow;
use std::collections::BTreeMap;

use eventfan_core::{
    Delivery, Event, Failure, HOPS_HEADER, JsonTemplate, Period, Template, json_or_text,
};
use lapin::BasicProperties;
use lapin::types::generation::gen_field_table;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::fields::{self, Name};
use crate::replies::ReturnAddress;

const PERSISTENT: u8 = 2;
/// What a header frame needs beside the headers that a route gives: ours, and the other properties.
const FRAME_RESERVE: usize = 2048;

/// What a message's body holds.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The whole event, as a structured CloudEvent.
    #[default]
    CloudEvent,
    /// The event's data alone.
    Data,
}

/// How one route or call publishes.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct With {
    /// The routing key. The default is the event's type.
    routing_key: Option<Template>,
    /// Headers. A value that is one expression keeps its type.
    headers: BTreeMap<Name, JsonTemplate>,
    /// What the body holds, if not what the sink's `format` says.
    pub(crate) format: Option<Format>,
    /// A JSON body, built from a table whose strings are templates.
    pub(crate) json: Option<JsonTemplate>,
    /// How long the message may wait in a queue before the broker drops it.
    expires: Option<Period>,
    /// Wait for the service's answer. Lookups and approval questions do so unless this is false.
    pub(crate) reply: Option<bool>,
    /// Give each request its own reply queue, for a service that does not send `correlation_id` back.
    pub(crate) own_reply_queue: bool,
}

impl With {
    /// Most queues never answer, so an HTTP caller's wish alone does not make a route wait.
    pub(crate) fn awaits_reply(&self, delivery: &Delivery) -> bool {
        self.reply.unwrap_or(
            self.own_reply_queue || (delivery.wants_reply && delivery.position.is_none()),
        )
    }
}

pub struct Message {
    pub id: ShortString,
    pub routing_key: ShortString,
    content_type: ShortString,
    headers: Map<String, Value>,
    expires: Option<Period>,
    hops: u32,
    event: Event,
    body: Body,
}

enum Body {
    Event(Format),
    Json(String),
}

impl Message {
    pub async fn render(with: &With, format: Format, delivery: &Delivery) -> Result<Self, Failure> {
        let scope = &delivery.scope;
        let event = delivery.event();
        let routing_key = match &with.routing_key {
            Some(template) => template
                .render(scope)
                .await
                .map_err(|failure| failure.context("routing_key"))?,
            None => event.ty().to_owned(),
        };
        let mut headers = Map::new();
        for (name, template) in &with.headers {
            let place =
                |failure: Failure| failure.context(format_args!("headers.{}", name.as_str()));
            headers.insert(
                name.as_str().into(),
                template.render(scope).await.map_err(place)?,
            );
        }
        let body = match &with.json {
            Some(json) => Body::Json(
                json.render_text(scope)
                    .await
                    .map_err(|failure| failure.context("json"))?,
            ),
            None => Body::Event(with.format.unwrap_or(format)),
        };
        let content_type = match body {
            Body::Event(Format::CloudEvent) => "application/cloudevents+json".into(),
            Body::Event(Format::Data) => event.attribute("datacontenttype").unwrap_or(match event
                .member("data_base64")
            {
                Some(_) => "application/octet-stream".into(),
                None => "application/json".into(),
            }),
            Body::Json(_) => "application/json".into(),
        };
        Ok(Self {
            id: delivery.id.to_string().into(),
            routing_key: fields::short("the routing key", routing_key).map_err(Failure::reject)?,
            content_type: fields::short("the content type", content_type.into_owned())
                .map_err(Failure::reject)?,
            headers,
            expires: with.expires,
            hops: delivery.hops.saturating_add(1),
            event: event.clone(),
            body,
        })
    }

    pub fn body(&self) -> Cow<'_, [u8]> {
        match &self.body {
            Body::Event(Format::CloudEvent) => self.event.json().as_bytes().into(),
            Body::Event(Format::Data) => self.event.body(),
            Body::Json(json) => json.as_bytes().into(),
        }
    }

    /// The properties, which must fit in one frame: a larger one would make the broker close the connection.
    pub fn properties(
        &self,
        frame_max: usize,
        reply: Option<&ReturnAddress>,
    ) -> Result<BasicProperties, Failure> {
        let mut headers = fields::table(self.headers.clone()).map_err(Failure::reject)?;
        if !self.headers.is_empty() {
            check_size(&headers, frame_max.saturating_sub(FRAME_RESERVE))?;
        }
        headers.insert(HOPS_HEADER.into(), AMQPValue::LongLongInt(self.hops.into()));
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(self.id.clone())
            .with_content_type(self.content_type.clone());
        if let Some(Period(expires)) = self.expires {
            properties = properties.with_expiration(expires.as_millis().to_string().into());
        }
        if let Some(ReturnAddress {
            queue,
            correlation_id,
        }) = reply
        {
            headers.insert("X-Reply-To".into(), fields::text(queue.as_str()));
            properties = properties
                .with_reply_to(queue.clone())
                .with_correlation_id(correlation_id.clone());
        }
        Ok(properties.with_headers(headers))
    }

    pub fn preview(&self, exchange: &Name) -> Value {
        serde_json::json!({
            "exchange": exchange.as_str(),
            "routing_key": self.routing_key.as_str(),
            "content_type": self.content_type.as_str(),
            "headers": self.headers,
            "body": json_or_text(&self.body()),
        })
    }
}

fn check_size(headers: &FieldTable, limit: usize) -> Result<(), Failure> {
    match gen_field_table(headers)(Vec::new().into()).map(|written| written.write.len()) {
        Ok(size) if size <= limit => Ok(()),
        Ok(size) => Err(Failure::reject(format!(
            "the headers have {size} bytes; the broker allows {limit}"
        ))),
        Err(_) => Err(Failure::reject("the headers nest too deeply for AMQP")),
    }
}
