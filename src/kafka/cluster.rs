//! The cluster as one deployment sees it: its topics, and clients for them.

use std::sync::Arc;

use anyhow::Result;
use eventfan_core::ConfigError;
use eventfan_engine::{Offsets, Routing};
use parking_lot::Mutex;

use super::clients::{CONTROL_PRODUCER, Clients};
use super::inspector::Inspector;
use super::positions::Edge;
use super::producer::KafkaProducer;
use crate::config::Config;

pub struct Kafka {
    pub clients: Arc<Clients>,
    pub producer: Arc<KafkaProducer>,
    /// Heartbeats must not wait behind a queue of receipts or dead letters.
    pub control_producer: KafkaProducer,
    pub input_topics: Vec<String>,
    pub activity_topic: String,
    pub dead_topic: String,
    pub parked_topic: String,
    pub control_topic: String,
    pub(super) group_prefix: String,
    /// Made on first use, since many commands never connect.
    inspector: Mutex<Option<Inspector>>,
    group_inspector: Mutex<Option<Inspector>>,
}

impl Kafka {
    /// Checks the settings, and connects to nothing.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let clients = Arc::new(Clients::new(&config.kafka)?);
        Ok(Self {
            producer: Arc::new(KafkaProducer::new(clients.clone(), &[])),
            control_producer: KafkaProducer::new(clients.clone(), CONTROL_PRODUCER),
            clients,
            input_topics: config.kafka.topics.to_vec(),
            activity_topic: config.activity_topic(),
            dead_topic: config.dead_topic(),
            parked_topic: config.parked_topic(),
            control_topic: config.control_topic(),
            group_prefix: config.name.clone(),
            inspector: Mutex::default(),
            group_inspector: Mutex::default(),
        })
    }

    /// The input topics and the activity topic.
    pub fn routed_topics(&self) -> Vec<String> {
        self.input_topics
            .iter()
            .chain([&self.activity_topic])
            .cloned()
            .collect()
    }

    /// The topics that a sink's routes can match records of.
    pub fn topics_of(&self, routing: &Routing, sink: &str) -> Vec<String> {
        let mut topics = Vec::new();
        if routing.reads(sink, false) {
            topics.extend_from_slice(&self.input_topics);
        }
        if routing.reads(sink, true) {
            topics.push(self.activity_topic.clone());
        }
        topics
    }

    /// The client library demands a group's name even for reading outside one. It is neither joined nor committed to.
    pub fn reader_group(&self) -> String {
        format!("{}._reader", self.group_prefix)
    }

    /// For questions that need no member of a group.
    pub fn inspector(&self) -> Result<Inspector> {
        let mut inspector = self.inspector.lock();
        if let Some(inspector) = &*inspector {
            return Ok(inspector.clone());
        }
        Ok(inspector
            .insert(Inspector::without_group(self.clients.consumer(None, &[])?))
            .clone())
    }

    /// For questions about any group. Its client names a group of its own, which it never joins: without one,
    /// librdkafka crashes the process when a broker answers that it is no longer a group's coordinator.
    pub(super) fn group_inspector(&self) -> Result<Inspector> {
        let mut inspector = self.group_inspector.lock();
        if let Some(inspector) = &*inspector {
            return Ok(inspector.clone());
        }
        // Otherwise a new client's first question can wait a second for a connection that nothing has asked for.
        let connecting_at_once = &[("enable.sparse.connections", "false")];
        let client = self
            .clients
            .consumer(Some(&self.reader_group()), connecting_at_once)?;
        Ok(inspector.insert(Inspector::owning(client)).clone())
    }

    /// The next such question gets a new client. The old one ends, with its requests, once nobody waits for it.
    pub(super) fn discard_group_inspector(&self) {
        let discarded = self.group_inspector.lock().take();
        tokio::task::spawn_blocking(move || drop(discarded));
    }

    /// Where these topics end now.
    pub async fn ends_of(&self, topics: &[String]) -> Result<Offsets> {
        let inspector = self.inspector()?;
        inspector
            .offsets(&inspector.partitions(topics).await?, Edge::End)
            .await
    }
}
