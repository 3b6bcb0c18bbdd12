//! Keeps an eye on Kafka's topics: for the worker's readiness, each sink's lag, and the loss of one of our own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_core::Throttle;
use serde_json::json;

use super::alarm::{announce, news};
use crate::app::App;
use crate::kafka::{Bounds, Partition};
use crate::sink_handle::SinkHandle;

const INTERVAL: Duration = Duration::from_secs(3);
/// A topic's settings rarely change, and reading them takes a client of its own.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(60);

pub struct Watch {
    app: Arc<App>,
    settings_checked: Option<Instant>,
    /// How many offsets each of our own topics had at the last look.
    own_lengths: BTreeMap<String, i64>,
    log: Throttle,
}

impl Watch {
    pub fn new(app: Arc<App>) -> Self {
        Self { app, settings_checked: None, own_lengths: BTreeMap::new(), log: Throttle::new() }
    }

    /// Waits until all topics are there and fit for use.
    pub async fn until_ready(&mut self) {
        while self.check_readiness().await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Sets the worker's readiness by what it finds.
    pub async fn check_readiness(&mut self) -> Result<()> {
        let checked = self.check_topics().await;
        let problem = checked.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(problem) = &problem
            && let Some(suppressed) = self.log.allow()
        {
            tracing::error!(suppressed, "not ready: {problem}");
        }
        *self.app.not_ready.lock() = problem;
        checked
    }

    /// Runs for ever.
    pub async fn follow(&mut self, sinks: &[Arc<SinkHandle>]) {
        loop {
            if let Ok(bounds) = self.bounds().await {
                self.check_own_lengths(&bounds);
                sinks.iter().for_each(|sink| sink.status.now.lock().note_bounds(&bounds));
            }
            tokio::time::sleep(INTERVAL).await;
            let _ = self.check_readiness().await;
        }
    }

    async fn check_topics(&mut self) -> Result<()> {
        let app = self.app.clone();
        let inputs = app.kafka.check_input_topics().await;
        for topic in app.kafka.ensure_own_topics().await? {
            if self.own_lengths.remove(&topic).is_some() {
                self.report_loss(&topic);
            }
        }
        if self.settings_checked.is_none_or(|checked| checked.elapsed() >= SETTINGS_INTERVAL) {
            let unchecked = app.kafka.check_own_topics().await?;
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

    async fn bounds(&self) -> Result<BTreeMap<Partition, Bounds>> {
        let mut topics = self.app.all_topics();
        topics.push(self.app.kafka.dead_topic.clone());
        let inspector = self.app.kafka.inspector()?;
        inspector.bounds(&inspector.partitions(&topics).await?).await
    }

    /// A topic that somebody else has already made anew shows only in being shorter.
    fn check_own_lengths(&mut self, bounds: &BTreeMap<Partition, Bounds>) {
        for topic in [&self.app.kafka.activity_topic, &self.app.kafka.dead_topic] {
            let own = bounds.iter().filter(|(partition, _)| *partition.topic == **topic);
            let Some(length) = own.map(|(_, bounds)| bounds.end).reduce(|a, b| a + b) else { continue };
            if self.own_lengths.insert(topic.clone(), length).is_some_and(|before| length < before) {
                self.settings_checked = None;
                self.report_loss(topic);
            }
        }
    }

    fn report_loss(&self, topic: &str) {
        let cause = format!("the topic `{topic}` was deleted or cut short, and records that it held are lost");
        tracing::error!("{cause}");
        self.app.topics_lost.fetch_add(1, Relaxed);
        announce(&self.app, news(&self.app, "topic.lost", json!({ "topic": topic, "cause": cause })));
    }
}
