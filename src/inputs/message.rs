//! Makes events of a queue's message.

use chrono::{SecondsFormat, Utc};
use eventfan_amqp::Incoming;
use eventfan_core::{Event, EventError, HOPS_HEADER, Scope, Template};
use eventfan_decode::{Record, json_text};
use eventfan_engine::{hops_in, random_id};
use eventfan_json as json;
use serde_json::{Value, json};

use super::checks::{check_hops, events_in};
use crate::config::InputConfig;

/// How the AMQP and Kafka bindings of CloudEvents mark an attribute's header.
const PREFIXES: [&str; 4] = ["cloudevents_", "cloudevents:", "ce_", "ce-"];

/// A message in the form of a Kafka record, which is how it is decoded and how a dead letter holds it.
pub struct Message {
    incoming: Incoming,
    headers: Vec<(String, String)>,
    pub hops: u32,
}

impl Message {
    pub fn new(incoming: Incoming) -> Self {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let mut headers = vec![("amqp-routing-key".into(), incoming.routing_key.clone())];
        for (name, value) in &incoming.headers {
            let lower = name.to_ascii_lowercase();
            let attribute = PREFIXES
                .iter()
                .find_map(|prefix| lower.strip_prefix(prefix));
            headers.push((
                attribute.map_or_else(
                    || format!("amqp-header-{name}"),
                    |name| format!("ce_{name}"),
                ),
                text(value),
            ));
        }
        headers.extend(
            incoming
                .content_type
                .clone()
                .map(|label| ("content-type".into(), label)),
        );
        let hops = hops_in(
            incoming
                .headers
                .get(HOPS_HEADER)
                .map(text)
                .as_deref()
                .map(str::as_bytes),
        );
        Self {
            incoming,
            headers,
            hops,
        }
    }

    pub fn record<'a>(&'a self, topic: &'a str) -> Record<'a> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), Some(value.as_bytes())))
            .collect();
        Record {
            topic,
            key: None,
            headers,
            value: Some(&self.incoming.body[..]).filter(|body| !body.is_empty()),
        }
    }

    /// Plain JSON gets its attributes here, as headers.
    pub fn events(&mut self, config: &InputConfig, queue: &str) -> Result<Vec<Event>, EventError> {
        if !self.is_cloudevent() {
            let attributes = self.attributes(config, queue)?;
            self.headers.extend(attributes);
        }
        let events = events_in(&self.record(""))?;
        check_hops(self.hops).map(|()| events)
    }

    fn is_cloudevent(&self) -> bool {
        let is_labelled = |label: &String| {
            label
                .to_ascii_lowercase()
                .starts_with("application/cloudevents")
        };
        let members = || json::members(self.text().ok()?).ok();
        self.incoming.content_type.iter().any(is_labelled)
            || self
                .headers
                .iter()
                .any(|(name, _)| name == "ce_specversion")
            || members().is_some_and(|members| json::member(&members, "specversion").is_some())
    }

    fn text(&self) -> Result<&str, EventError> {
        json_text(&self.incoming.body)
    }

    fn attributes(
        &self,
        config: &InputConfig,
        queue: &str,
    ) -> Result<Vec<(String, String)>, EventError> {
        let Incoming {
            exchange,
            routing_key,
            message_id,
            headers,
            ..
        } = &self.incoming;
        let data: &serde_json::value::RawValue = serde_json::from_str(self.text()?)?;
        let no_type = || {
            EventError(
                "the message is no CloudEvent, and the input has no `type` for plain JSON".into(),
            )
        };
        let ty = config.ty.as_ref().ok_or_else(no_type)?;
        if json::depth(data.get()) > Some(eventfan_core::MAX_DEPTH) {
            return Err(EventError(format!(
                "the message nests over {} deep",
                eventfan_core::MAX_DEPTH
            )));
        }
        let bare =
            format!(r#"{{"specversion":"1.0","id":"-","source":"-","type":"-","data":{data}}}"#);
        let message = json!({ "queue": queue, "exchange": exchange, "routing_key": routing_key, "headers": headers });
        let scope = Scope::new(Event::parse(&bare)?).with("message", message);
        let render = |key: &str, template: Option<&Template>| {
            let rendered = template
                .map(|template| template.render_at_hand(&scope))
                .transpose();
            rendered.map_err(|failure| EventError(format!("the input's `{key}`: {failure}")))
        };
        let given_id = render("id", config.id.as_ref())?.or(message_id.clone());
        // The history tells events apart by their whole text, so a message that can come again gets no time.
        let time = given_id
            .is_none()
            .then(|| Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true));
        let attributes = [
            ("ce_specversion", Some("1.0".into())),
            (
                "ce_id",
                given_id.or_else(|| Some(format!("{:032x}", random_id()))),
            ),
            (
                "ce_source",
                render("source", config.source.as_ref())?
                    .or_else(|| Some(format!("/amqp/{queue}"))),
            ),
            ("ce_type", render("type", Some(ty))?),
            ("ce_subject", render("subject", config.subject.as_ref())?),
            ("ce_time", time),
            ("content-type", Some("application/json".into())),
        ];
        Ok(attributes
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect())
    }
}
