//! The sink.

use std::time::Duration;

use bytes::Bytes;
use eventfan_core::{
    ConfigError, Delivery, DeliveryId, Escape, Failure, Setup, Sink, Traits, Verdict, escape,
    is_json_type, json_or_text,
};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use serde_json::{Map, Value, json};

use crate::batch::deliver_together;
use crate::body::Defaults;
use crate::config::{Config, Format, Markup};
use crate::holds::Holds;
use crate::plan::{Plan, With};
use crate::receiver::Receiver;
use crate::request::{Request, at};
use crate::sender::Sender;
use crate::sign::Signer;

/// Sends each delivery as an HTTP request to one host.
pub struct Webhook {
    sender: Sender,
    defaults: Defaults,
    traits: Traits,
    timeout: Duration,
}

impl Sink for Webhook {
    type Config = Config;
    type With = With;

    const VARIABLES: &[&str] = &["response"];
    const CONCURRENCY: usize = 256;

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let receiver = Receiver::new(&config, setup.timeout)?;
        let is_slack = receiver
            .url
            .domain()
            .is_some_and(|host| host == "slack.com" || host.ends_with(".slack.com"));
        let escape =
            config
                .escape
                .or(is_slack.then_some(Markup::Slack))
                .map(|markup| match markup {
                    Markup::Slack => escape::slack as Escape,
                    Markup::Html => escape::html,
                });
        Ok(Self {
            traits: traits(&config)?,
            defaults: Defaults {
                format: config.format,
                escape,
                media_type: receiver.headers.get(CONTENT_TYPE).cloned(),
            },
            sender: Sender {
                receiver,
                signer: Signer::new(&config.secret)?,
                overrides: config.verdict,
                holds: Holds::default(),
            },
            timeout: setup.timeout,
        })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        let plan = Plan::compile(&with.config, &self.defaults)?;
        self.sender.holds.note_target(plan.fixed_target());
        with.plan = Some(plan);
        Ok(())
    }

    fn traits(&self) -> Traits {
        self.traits
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        self.sender.deliver(with, delivery).await
    }

    async fn deliver_batch(&self, batch: &[(&With, &Delivery)]) -> Vec<Verdict> {
        match batch {
            [(with, delivery)] if !self.traits.times_its_requests => {
                vec![self.sender.deliver(with, delivery).await]
            }
            _ => Box::pin(deliver_together(&self.sender, batch, self.timeout)).await,
        }
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        let Request {
            method,
            target,
            headers,
            body,
        } = with.plan().render(&delivery.scope).await?;
        let is_json = headers
            .get(CONTENT_TYPE)
            .and_then(|media| media.to_str().ok())
            .is_some_and(is_json_type);
        let body = if is_json {
            json_or_text(&body)
        } else {
            String::from_utf8_lossy(&body).into()
        };

        let mut shown = Map::new();
        for (name, value) in &headers {
            let mut text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            if name == AUTHORIZATION {
                // Hashed, not dropped: lookups that differ only in their credentials must not share a reply.
                text = format!("[secret {}]", DeliveryId::hash(&[&text]));
            }
            shown.insert(name.to_string(), text.into());
        }
        Ok(json!({ "method": method.as_str(), "path": target, "headers": shown, "body": body }))
    }

    async fn check(&self) -> Result<String, Failure> {
        let receiver = &self.sender.receiver;
        let request = Request {
            method: Method::HEAD,
            target: String::new(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        };
        let status = receiver.send(request, false).await?.response.status;
        let found = format!("{} answers HEAD with {status}", receiver.origin());
        match status.as_u16() {
            401 | 407 | 502..=504 => Err(Failure::unavailable(found)),
            _ => Ok(found),
        }
    }
}

fn traits(config: &Config) -> Result<Traits, ConfigError> {
    match (config.format, config.batch, config.linger) {
        (Format::Batch, batch, linger) => Ok(Traits {
            batch: batch.map_or(100, usize::from),
            linger: linger.map_or(Duration::from_millis(50), |period| period.0),
            times_its_requests: true,
            ..Traits::default()
        }),
        (_, None, None) => Ok(Traits::default()),
        _ => Err(at("format")("`batch` and `linger` need format = \"batch\"")),
    }
}
