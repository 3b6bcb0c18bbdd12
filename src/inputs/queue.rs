//! Reads RabbitMQ queues into Kafka.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::Utc;
use eventfan_amqp::{Bookmark, Broker, Consumer, Incoming, Name, Topology};
use eventfan_core::{ConfigError, Event, Failure, List, Login, Position, Secret, Template, Throttle, Tls, activity};
use futures::future::join_all;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::Entrance;
use super::lease::{Lease, Ownership};
use super::message::Message;
use crate::app::App;
use crate::config::Config;
use crate::dead::DeadLetter;

const RETRY: Duration = Duration::from_secs(1);

static PROBLEMS: Throttle = Throttle::new();

/// RabbitMQ queues whose messages join the stream.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputConfig {
    /// The protocol.
    #[serde(default)]
    pub kind: InputKind,
    /// Such as `amqps://user:password@host:5671/vhost`.
    pub url: Secret,
    /// The login, unless it is in `url`.
    pub auth: Option<Login>,
    /// Certificates for `amqps://`.
    #[serde(default)]
    pub tls: Tls,
    /// The queue or queues.
    pub queue: List<Name>,
    /// Exchanges, queues and bindings to declare.
    #[serde(default)]
    pub declare: Topology,
    /// The topic to write to, if not the first of `kafka.topics`.
    pub topic: Option<String>,
    /// The type of plain JSON messages. Without it, only CloudEvents are taken.
    #[serde(rename = "type")]
    pub ty: Option<Template>,
    /// Their source, if not `/amqp/<queue>`.
    pub source: Option<Template>,
    /// Their id, if not the message's `message_id`, or else a random one.
    pub id: Option<Template>,
    /// Their subject.
    pub subject: Option<Template>,
    /// Let several consumers read a queue at once, which gives up its order.
    #[serde(default)]
    pub shared: bool,
    /// The most messages from each queue that are on their way to Kafka.
    #[serde(default = "default_prefetch")]
    pub prefetch: NonZeroU16,
}

/// The protocol of an input.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputKind {
    /// AMQP 0-9-1.
    #[default]
    Amqp,
}

fn default_prefetch() -> NonZeroU16 {
    NonZeroU16::new(256).expect("it is not zero")
}

pub struct Input {
    config: InputConfig,
    broker: Broker,
    pub queues: Vec<Queue>,
}

pub struct Queue {
    pub input: String,
    pub name: Name,
    /// Why this worker is not reading it, if it is not.
    pub problem: Mutex<Option<String>>,
    pub accepted: AtomicU64,
    pub dead: AtomicU64,
}

impl Input {
    /// The config's inputs, checked without connecting.
    pub fn all_of(config: &Config) -> Result<Vec<Self>, ConfigError> {
        let build =
            |(name, input): (&String, _)| Self::new(config, name, input).map_err(|error| error.at(name).at("inputs"));
        config.inputs.iter().map(build).collect()
    }

    fn new(deployment: &Config, name: &str, config: &InputConfig) -> Result<Self, ConfigError> {
        deployment.kafka.check_is_read(config.topic.as_ref())?;
        if config.queue.is_empty() {
            return Err(ConfigError::new("name at least one queue").at("queue"));
        }
        if config.ty.as_ref().is_some_and(|ty| ty.source().starts_with(activity::PREFIX)) {
            return Err(ConfigError::new("types that start with `eventfan.` are eventfan's own").at("type"));
        }
        for (key, template) in
            [("type", &config.ty), ("source", &config.source), ("id", &config.id), ("subject", &config.subject)]
        {
            if template.as_ref().is_some_and(Template::uses_lookups) {
                return Err(ConfigError::new("an input cannot use lookups").at(key));
            }
        }
        let client_name = format!("eventfan {} input {name}", deployment.name);
        let queue = |queue: &Name| Queue {
            input: name.into(),
            name: queue.clone(),
            problem: Mutex::new(Some("starting".into())),
            accepted: AtomicU64::default(),
            dead: AtomicU64::default(),
        };
        Ok(Self {
            broker: Broker::new(&config.url, config.auth.as_ref(), &config.tls, config.declare.clone(), client_name)?,
            queues: config.queue.iter().map(queue).collect(),
            config: config.clone(),
        })
    }

    /// Tries the connection and looks for the queue, for `check --live`.
    pub async fn check(&self, queue: &Queue) -> Result<String, Failure> {
        self.consumer(queue, false).check().await
    }

    fn consumer<'a>(&'a self, queue: &'a Queue, until_empty: bool) -> Consumer<'a> {
        let (prefetch, exclusive) = (self.config.prefetch.get(), !self.config.shared);
        Consumer {
            broker: &self.broker,
            queue: &queue.name,
            prefetch,
            exclusive,
            until_empty,
            problem: &queue.problem,
            bookmark: None,
        }
    }

    async fn read(&self, app: &App, queue: &Queue, stop: &CancellationToken, until_empty: bool) {
        let consumer = self.consumer(queue, until_empty);
        match stop.run_until_cancelled(consumer.is_stream()).await {
            Some(true) => self.read_stream(app, queue, stop, until_empty).await,
            Some(false) => consumer.run(stop, |batch| self.keep(app, queue, batch)).await,
            None => {}
        }
    }

    /// Every consumer of a stream gets all of it, so workers take turns by a lease.
    async fn read_stream(&self, app: &App, queue: &Queue, stop: &CancellationToken, until_empty: bool) {
        let lease = Lease::new(app.store.clone(), &queue.input, queue.name.as_str());
        let bookmark = Mutex::new(None);
        let consumer = Consumer { bookmark: Some(&bookmark), ..self.consumer(queue, until_empty) };
        let reached = || bookmark.lock().clone();
        while let Some(ownership) = stop.run_until_cancelled(lease.hold(None)).await {
            match ownership {
                Ok(Ownership::Ours(stored)) => {
                    // After an outage of the store, our own place can be ahead of the stored one.
                    let own = reached();
                    *bookmark.lock() = Bookmark::later_of(stored, own);
                    tokio::select! {
                        () = consumer.run(stop, |batch| self.keep(app, queue, batch)) => break,
                        () = lease.keep(reached) => {}
                    }
                }
                Ok(Ownership::Anothers) => {
                    *bookmark.lock() = None;
                    consumer.report(&Failure::unavailable("another worker reads the stream, so this one stands by"))
                }
                Err(failure) => consumer.report(&failure.context("the store, which keeps the stream's place")),
            }
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
        if let Err(failure) = lease.release(reached()).await {
            queue.warn(format_args!("cannot store the stream's place, so some messages will be repeated: {failure}"));
        }
    }

    /// Returns when every message is in Kafka, as events or as a dead letter.
    async fn keep(&self, app: &App, queue: &Queue, batch: Vec<Incoming>) {
        let mut entrance = Entrance::new(app, self.config.topic.as_deref());
        let mut messages: Vec<_> = batch.into_iter().map(Message::new).collect();
        let mut events: Vec<(usize, Event)> = Vec::with_capacity(messages.len());
        let mut refusals: Vec<Option<String>> = vec![None; messages.len()];
        for (place, message) in messages.iter_mut().enumerate() {
            match message.events(&self.config, queue.name.as_str()) {
                Ok(found) => events.extend(found.into_iter().map(|event| (place, event))),
                Err(error) => refusals[place] = Some(error.0),
            }
        }

        // After a failure, all that follows it is sent again too, so that the last copies are in order.
        let mut unsent = &events[..];
        while !unsent.is_empty() {
            let sends = unsent.iter().map(|(place, event)| {
                entrance.hops = messages[*place].hops;
                entrance.send(event)
            });
            for sent in join_all(sends).await {
                match sent {
                    Ok(()) => {}
                    Err(error) if crate::kafka::is_too_large(&error) => {
                        refusals[unsent[0].0] = Some(super::TOO_LARGE.into())
                    }
                    Err(error) => {
                        queue.warn(format_args!("cannot write to Kafka, and will keep trying: {error}"));
                        tokio::time::sleep(RETRY).await;
                        break;
                    }
                }
                unsent = &unsent[1..];
            }
        }

        let refused = messages.iter().zip(refusals).filter_map(|(message, cause)| Some((message, cause?)));
        let buried =
            join_all(refused.map(|(message, cause)| queue.bury(app, entrance.topic, message, cause))).await.len();
        queue.accepted.fetch_add((messages.len() - buried) as u64, Relaxed);
    }
}

impl Queue {
    /// Writes a dead letter, which a replay sends to `topic` if it can be read.
    async fn bury(&self, app: &App, topic: &str, message: &Message, cause: String) {
        self.warn(format_args!("a message becomes a dead letter: {cause}"));
        let cause = format!("from the queue `{}` of the input `{}`: {cause}", self.name.as_str(), self.input);
        let nowhere = Position { topic: topic.into(), partition: -1, offset: -1, timestamp: Some(Utc::now()) };
        let letter = DeadLetter::unreadable(&message.record(topic), None, nowhere, cause);
        let letter = DeadLetter { id: format!("{:032x}", super::random_id()), ..letter };
        let notice = letter.notice(&app.config.name);
        letter.write(&app.kafka).await;
        app.kafka.emit_surely(&notice, 0).await;
        self.dead.fetch_add(1, Relaxed);
    }

    fn warn(&self, problem: std::fmt::Arguments) {
        if let Some(suppressed) = PROBLEMS.allow() {
            tracing::warn!(input = self.input, queue = self.name.as_str(), suppressed, "{problem}");
        }
    }
}

/// Reads every input's queues until `stop`, or until they are empty.
pub async fn read_queues(app: Arc<App>, stop: CancellationToken, until_empty: bool) {
    let mut readers = Vec::new();
    for input in &app.inputs {
        for queue in &input.queues {
            readers.push(input.read(&app, queue, &stop, until_empty));
        }
    }
    join_all(readers).await;
}
