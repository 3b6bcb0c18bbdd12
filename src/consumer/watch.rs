//! Keeps an eye on Kafka's topics: for the worker's readiness, each sink's lag, and the loss of one of our own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use eventfan_core::Throttle;
use eventfan_engine::{Engine, Journal, Partition, scratch};
use parking_lot::Mutex;
use serde_json::json;

use crate::kafka::{Bounds, Kafka};

const INTERVAL: Duration = Duration::from_secs(3);
/// A topic's settings rarely change, and reading them takes a client of its own.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(60);

/// What the probes and metrics tell of the worker as a whole.
pub struct Health {
    /// Why the worker cannot work, if it cannot.
    pub not_ready: Mutex<Option<String>>,
    /// How often one of our own topics has been found deleted or cut short.
    pub topics_lost: AtomicU64,
}

pub struct Watch {
    pub health: Arc<Health>,
    /// What each partition held at the last look.
    pub bounds: tokio::sync::watch::Sender<BTreeMap<Partition, Bounds>>,
    kafka: Arc<Kafka>,
    journal: Arc<Journal>,
    /// The consumer groups that the worker needs, until it is known to have all that it needs to start.
    unchecked_groups: Option<Vec<String>>,
    settings_checked: Option<Instant>,
    /// How many offsets each of our own topics had at the last look.
    own_lengths: BTreeMap<String, i64>,
    log: Throttle,
}

impl Watch {
    pub fn new(kafka: Arc<Kafka>, journal: Arc<Journal>, groups: Vec<String>) -> Self {
        let health = Health {
            not_ready: Mutex::new(Some("starting".into())),
            topics_lost: AtomicU64::default(),
        };
        Self {
            health: Arc::new(health),
            bounds: Default::default(),
            kafka,
            journal,
            unchecked_groups: Some(groups),
            settings_checked: None,
            own_lengths: BTreeMap::new(),
            log: Throttle::new(),
        }
    }

    /// Fails unless all topics are there and fit for use, and the worker has what it needs to start.
    pub async fn check(&mut self) -> Result<()> {
        self.check_topics().await?;
        self.check_needs().await
    }

    pub fn set_readiness(&self, checked: &Result<()>) {
        let problem = checked.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(problem) = &problem
            && let Some(suppressed) = self.log.allow()
        {
            tracing::error!(suppressed, "not ready: {problem}");
        }
        *self.health.not_ready.lock() = problem;
    }

    /// Runs for ever.
    pub async fn follow(&mut self, engine: &Engine) {
        loop {
            if let Ok(bounds) = self.fetch_bounds().await {
                self.check_own_lengths(&bounds);
                let ends = bounds
                    .iter()
                    .map(|(partition, bounds)| (partition.clone(), bounds.end))
                    .collect();
                for sink in engine.sinks().iter() {
                    sink.status.now.lock().note_ends(&ends);
                }
                self.bounds.send_replace(bounds);
            }
            tokio::time::sleep(INTERVAL).await;
            let checked = self.check().await;
            self.set_readiness(&checked);
        }
    }

    /// A worker that lacks these must not be ready, or a rolling deploy would stop those that can still deliver.
    async fn check_needs(&mut self) -> Result<()> {
        if let Some(groups) = &self.unchecked_groups {
            scratch::check().context(scratch::FAULT)?;
            self.kafka.check_groups(groups).await?;
            self.unchecked_groups = None;
        }
        Ok(())
    }

    async fn check_topics(&mut self) -> Result<()> {
        let inputs = self.kafka.check_input_topics().await;
        for topic in self.kafka.ensure_own_topics().await? {
            if self.own_lengths.remove(&topic).is_some() {
                self.report_loss(&topic);
            }
        }
        if self
            .settings_checked
            .is_none_or(|checked| checked.elapsed() >= SETTINGS_INTERVAL)
        {
            let unchecked = self.kafka.check_own_topics().await?;
            let is_first_check = self.settings_checked.replace(Instant::now()).is_none();
            if is_first_check && !unchecked.is_empty() {
                tracing::info!(
                    "the broker does not show the settings of {}, so they are not checked",
                    unchecked.join(" and ")
                );
            }
        }
        inputs
    }

    async fn fetch_bounds(&self) -> Result<BTreeMap<Partition, Bounds>> {
        let mut topics = self.kafka.routed_topics();
        topics.extend([
            self.kafka.dead_topic.clone(),
            self.kafka.parked_topic.clone(),
            self.kafka.control_topic.clone(),
        ]);
        let inspector = self.kafka.inspector()?;
        inspector
            .bounds(&inspector.partitions(&topics).await?)
            .await
    }

    /// A topic that somebody else has already made anew shows only in being shorter.
    fn check_own_lengths(&mut self, bounds: &BTreeMap<Partition, Bounds>) {
        for topic in self.kafka.clone().own_topics() {
            let own = bounds
                .iter()
                .filter(|(partition, _)| *partition.topic == *topic);
            let Some(length) = own.map(|(_, bounds)| bounds.end).reduce(|a, b| a + b) else {
                continue;
            };
            if self
                .own_lengths
                .insert(topic.into(), length)
                .is_some_and(|before| length < before)
            {
                self.settings_checked = None;
                self.report_loss(topic);
            }
        }
    }

    fn report_loss(&self, topic: &str) {
        let cause = format!(
            "the topic `{topic}` was deleted or cut short, and records that it held are lost"
        );
        tracing::error!("{cause}");
        self.health.topics_lost.fetch_add(1, Relaxed);
        self.journal
            .announce("topic.lost", json!({ "topic": topic, "cause": cause }));
    }
}
