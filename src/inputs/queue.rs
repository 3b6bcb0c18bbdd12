//! Reads RabbitMQ queues into Kafka.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::Utc;
use eventfan_amqp::{Bookmark, Broker, Consumer, Incoming, Name};
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, Event, Failure, Position, Template, Throttle, activity};
use eventfan_engine::{DeadLetter, Engine, Journal, SendError, random_id};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::entrance::Entrance;
use super::lease::{Lease, Ownership};
use super::message::Message;
use crate::config::{Config, InputConfig, InputKind};

const RETRY: Duration = Duration::from_secs(1);

static PROBLEMS: Throttle = Throttle::new();

pub struct Input {
    config: InputConfig,
    /// Where its events go.
    topic: String,
    broker: Broker,
    /// It keeps the place in a stream.
    store: Arc<dyn Store>,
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
    pub fn all_of(config: &Config, store: &Arc<dyn Store>) -> Result<Vec<Self>, ConfigError> {
        let build = |(name, input): (&String, _)| {
            Self::new(config, name, input, store).map_err(|error| error.at(name).at("inputs"))
        };
        config.inputs.iter().map(build).collect()
    }

    fn new(
        deployment: &Config,
        name: &str,
        config: &InputConfig,
        store: &Arc<dyn Store>,
    ) -> Result<Self, ConfigError> {
        let InputKind::Amqp = config.kind;
        deployment.kafka.check_is_read(config.topic.as_ref())?;
        if config.queue.is_empty() {
            return Err(ConfigError::new("name at least one queue").at("queue"));
        }
        if config
            .ty
            .as_ref()
            .is_some_and(|ty| ty.source().starts_with(activity::PREFIX))
        {
            return Err(
                ConfigError::new("types that start with `eventfan.` are eventfan's own").at("type"),
            );
        }
        for (key, template) in [
            ("type", &config.ty),
            ("source", &config.source),
            ("id", &config.id),
            ("subject", &config.subject),
        ] {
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
            broker: Broker::new(
                &config.url,
                config.auth.as_ref(),
                &config.tls,
                config.declare.clone(),
                client_name,
            )?,
            queues: config.queue.iter().map(queue).collect(),
            topic: deployment
                .kafka
                .topic_or_first(config.topic.as_ref())
                .into(),
            store: store.clone(),
            config: config.clone(),
        })
    }

    /// Tries the connection and looks for the queue, for `check --live`.
    pub async fn check(&self, queue: &Queue) -> Result<String, Failure> {
        self.consumer(queue, false).check().await
    }

    fn consumer<'a>(&'a self, queue: &'a Queue, until_empty: bool) -> Consumer<'a> {
        let prefetch = self.config.prefetch.get();
        let exclusive = !self.config.shared;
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

    async fn read(
        &self,
        engine: &Engine,
        queue: &Queue,
        stop: &CancellationToken,
        until_empty: bool,
    ) {
        let consumer = self.consumer(queue, until_empty);
        match stop.run_until_cancelled(consumer.is_stream()).await {
            Some(true) => self.read_stream(engine, queue, stop, until_empty).await,
            Some(false) => {
                consumer
                    .run(stop, |batch| self.keep(engine, queue, batch))
                    .await
            }
            None => {}
        }
    }

    /// Every consumer of a stream gets all of it, so workers take turns by a lease.
    async fn read_stream(
        &self,
        engine: &Engine,
        queue: &Queue,
        stop: &CancellationToken,
        until_empty: bool,
    ) {
        let lease = Lease::new(self.store.clone(), &queue.input, queue.name.as_str());
        let bookmark = Mutex::new(None);
        let consumer = Consumer {
            bookmark: Some(&bookmark),
            ..self.consumer(queue, until_empty)
        };
        let reached = || bookmark.lock().clone();
        while let Some(ownership) = stop.run_until_cancelled(lease.hold(None)).await {
            match ownership {
                Ok(Ownership::Ours(stored)) => {
                    // After an outage of the store, our own place can be ahead of the stored one.
                    let own = reached();
                    *bookmark.lock() = Bookmark::later_of(stored, own);
                    tokio::select! {
                        () = consumer.run(stop, |batch| self.keep(engine, queue, batch)) => break,
                        () = lease.keep(reached) => {}
                    }
                }
                Ok(Ownership::Anothers) => {
                    *bookmark.lock() = None;
                    consumer.report(&Failure::unavailable(
                        "another worker reads the stream, so this one stands by",
                    ))
                }
                Err(failure) => {
                    consumer.report(&failure.context("the store, which keeps the stream's place"))
                }
            }
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
        if let Err(failure) = lease.release(reached()).await {
            queue.warn(format_args!(
                "cannot store the stream's place, so some messages will be repeated: {failure}"
            ));
        }
    }

    /// Returns when every message is in Kafka, as events or as a dead letter.
    async fn keep(&self, engine: &Engine, queue: &Queue, batch: Vec<Incoming>) {
        let mut entrance = Entrance::new(engine, &self.topic);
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
                    Err(error @ SendError::TooLarge) => {
                        refusals[unsent[0].0] = Some(error.to_string())
                    }
                    Err(error) => {
                        queue.warn(format_args!(
                            "cannot write to Kafka, and will keep trying: {error}"
                        ));
                        tokio::time::sleep(RETRY).await;
                        break;
                    }
                }
                unsent = &unsent[1..];
            }
        }

        let refused = messages
            .iter()
            .zip(refusals)
            .filter_map(|(message, cause)| Some((message, cause?)));
        let dead = join_all(refused.map(|(message, cause)| {
            queue.dead_letter(&engine.journal, entrance.topic, message, cause)
        }))
        .await
        .len();
        queue
            .accepted
            .fetch_add((messages.len() - dead) as u64, Relaxed);
    }
}

impl Queue {
    /// Writes a dead letter, which a replay sends to `topic` if it can be read.
    async fn dead_letter(&self, journal: &Journal, topic: &str, message: &Message, cause: String) {
        self.warn(format_args!("a message becomes a dead letter: {cause}"));
        let cause = format!(
            "from the queue `{}` of the input `{}`: {cause}",
            self.name.as_str(),
            self.input
        );
        let nowhere = Position {
            topic: topic.into(),
            partition: -1,
            offset: -1,
            timestamp: Some(Utc::now()),
        };
        let letter = DeadLetter::unreadable(&message.record(topic), None, nowhere, cause);
        let letter = DeadLetter {
            id: format!("{:032x}", random_id()),
            ..letter
        };
        let notice = letter.notice(&journal.name);
        journal.write_dead_letter(letter).await;
        journal.emit_with_retries(&notice, 0).await;
        self.dead.fetch_add(1, Relaxed);
    }

    fn warn(&self, problem: std::fmt::Arguments) {
        if let Some(suppressed) = PROBLEMS.allow() {
            tracing::warn!(
                input = self.input,
                queue = self.name.as_str(),
                suppressed,
                "{problem}"
            );
        }
    }
}

/// Reads every input's queues until `stop`, or until they are empty.
pub async fn read_queues(
    inputs: Arc<[Input]>,
    engine: Arc<Engine>,
    stop: CancellationToken,
    until_empty: bool,
) {
    let mut readers = Vec::new();
    for input in inputs.iter() {
        for queue in &input.queues {
            readers.push(input.read(&engine, queue, &stop, until_empty));
        }
    }
    join_all(readers).await;
}
