//! The sink.

use std::path::PathBuf;
use std::time::Duration;

use eventfan_core::{
    ConfigError, Delivery, Done, Failure, FailureKind, Reply, Setup, Sink, Verdict,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::content::{Content, Sources, Translations};
use crate::message::Letterhead;
use crate::pool::Pool;
use crate::recipient::Recipient;
use crate::relay::Relay;
use crate::with::With;
use crate::{pool, recipient};

/// Sends each delivery as a mail through one relay.
pub struct Email {
    pool: Pool,
    from: String,
    letterhead: Letterhead,
    locale: Option<String>,
    templates: PathBuf,
}

struct Draft<'a> {
    to: Recipient,
    language: &'a str,
    content: Content,
}

impl Sink for Email {
    type Config = Config;
    type With = With;

    /// Relays allow a client few connections.
    const CONCURRENCY: usize = 8;

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let person = |key, text: &str| {
            Recipient::parse(text).map_err(|error| ConfigError::new(error).at(key))
        };
        let from = person("from", &config.from)?;
        let reply_to = config
            .reply_to
            .as_deref()
            .map(|text| person("reply_to", text))
            .transpose()?;
        // Ends before the engine's time-out does, so that a silent relay counts as an outage.
        let relay = Relay::new(&config, setup.timeout / 2)?;
        Ok(Self {
            letterhead: Letterhead::new(&from, reply_to.as_ref()),
            pool: Pool::new(relay, from.address, setup.concurrency),
            from: config.from,
            locale: config.locale,
            templates: setup.templates.clone(),
        })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        let sources = Sources {
            template: with.template.as_deref(),
            subject: with.subject.as_deref(),
            text: with.text.as_deref(),
            html: with.html.as_deref(),
        };
        with.content = Translations::load(&sources, &self.templates)?;
        Ok(())
    }

    fn check_route(&self, with: &With) -> Result<(), ConfigError> {
        if with.to.is_empty() {
            Err(ConfigError::new(
                "add the key `to`, such as to = \"{{data.email}}\"",
            ))
        } else {
            Ok(())
        }
    }

    async fn recipients(
        &self,
        with: &With,
        delivery: &Delivery,
    ) -> Result<Option<Vec<String>>, Failure> {
        recipient::list(&with.to, &delivery.scope).await.map(Some)
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let Draft {
            to,
            language,
            content,
        } = self.draft(with, delivery).await?;
        let mail = self.letterhead.write(delivery, &to, language, content)?;
        self.pool.send(&to.address, &mail.formatted()).await?;
        Ok(Done {
            reply: delivery.wants_reply.then(Reply::default),
        })
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        let Draft {
            to,
            language,
            content:
                Content {
                    subject,
                    text,
                    html,
                },
        } = self.draft(with, delivery).await?;
        let from = &self.from;
        let to = to.address.to_string();
        Ok(
            json!({ "from": from, "to": to, "locale": language, "subject": subject, "text": text, "html": html }),
        )
    }

    async fn check(&self) -> Result<String, Failure> {
        let security = if self.pool.check().await? {
            "over TLS"
        } else {
            "without TLS"
        };
        Ok(format!(
            "{} accepts the sender, {security}",
            self.pool.relay.name()
        ))
    }

    async fn run(&self, stop: CancellationToken) {
        while stop
            .run_until_cancelled(tokio::time::sleep(pool::IDLE))
            .await
            .is_some()
        {
            self.pool.close_idle(pool::IDLE).await;
        }
        self.pool.close_idle(Duration::ZERO).await;
    }
}

impl Email {
    async fn draft<'a>(&self, with: &'a With, delivery: &Delivery) -> Result<Draft<'a>, Failure> {
        let to = delivery
            .recipient
            .as_ref()
            .ok_or_else(|| Failure::reject("the mail has no recipient"))?;
        let to = recipient::resolve(to, &with.to, &delivery.scope).await?;
        let scope = delivery.scope.clone().with("recipient", to.to_value());
        let asked = match &with.locale {
            Some(locale) => match locale.render(&scope).await {
                // A person with no locale still gets their mail.
                Err(failure) if failure.kind == FailureKind::Reject => None,
                rendered => Some(rendered?),
            },
            None => None,
        };
        let parts = with.content.choose(
            [&to.locale, &asked, &self.locale]
                .into_iter()
                .flatten()
                .map(String::as_str),
        );
        let content = parts
            .render(&scope.with("locale", json!(parts.language)))
            .await?;
        Ok(Draft {
            to,
            language: &parts.language,
            content,
        })
    }
}
