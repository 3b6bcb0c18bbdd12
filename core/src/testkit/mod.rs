//! Runs sinks in tests, with no Kafka and no config file.

pub mod contract;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::any_sink::{AnySink, AnyWith};
use crate::delivery::{Delivery, DeliveryId};
use crate::event::Event;
use crate::mask::Masks;
use crate::scope::{Lookups, Scope};
use crate::settings;
use crate::settings::ConfigError;
use crate::sink::{Setup, Sink};
use crate::store::Store;
use crate::verdict::{Failure, Verdict};
use crate::worker::Worker;

/// A [`Worker`] that calls the sinks built on it and keeps what they emit.
#[derive(Default)]
pub struct TestWorker {
    /// For sinks that use one.
    pub store: Option<Arc<dyn Store>>,
    /// For templates and conditions that use them.
    pub lookups: Option<Arc<dyn Lookups>>,
    /// For sinks that show or log what an event holds.
    pub masks: Masks,
    /// The folder of templates.
    pub templates: PathBuf,
    /// Activity, oldest first.
    pub emitted: Mutex<Vec<Event>>,
    /// The sinks by name.
    pub sinks: Mutex<HashMap<String, Arc<dyn AnySink>>>,
}

impl TestWorker {
    /// What this worker builds a sink with.
    pub fn setup<S: Sink>(self: &Arc<Self>, name: &str) -> Setup {
        let concurrency = S::CONCURRENCY;
        let timeout = Duration::from_secs(30);
        Setup {
            name: name.into(),
            templates: self.templates.clone(),
            concurrency,
            timeout,
            worker: self.clone(),
        }
    }

    /// Builds a sink from its table, and lets [`call`](Worker::call) reach it by name.
    pub fn add<S: Sink>(
        self: &Arc<Self>,
        name: &str,
        config: &Value,
    ) -> Result<Arc<S>, ConfigError> {
        let sink = Arc::new(S::build(settings::read(config)?, &self.setup::<S>(name))?);
        self.sinks.lock().insert(name.into(), sink.clone());
        Ok(sink)
    }

    fn callee(&self, sink: &str, with: &Value) -> Result<(Arc<dyn AnySink>, AnyWith), Failure> {
        let sink = self
            .sinks
            .lock()
            .get(sink)
            .cloned()
            .expect("the test added this sink");
        let with = sink.prepare_with(with).map_err(Failure::reject)?;
        Ok((sink, with))
    }
}

/// A delivery of an event that is given as structured JSON.
pub fn delivery(event: impl ToString) -> Delivery {
    let event = Event::parse(&event.to_string()).expect("the test's event is a CloudEvent");
    Delivery::new(DeliveryId::new(&event, "test", "{}"), Scope::new(event))
}

#[async_trait]
impl Worker for TestWorker {
    fn name(&self) -> &str {
        "test"
    }

    fn public_url(&self) -> String {
        "http://127.0.0.1:8080".into()
    }

    fn store(&self) -> &Arc<dyn Store> {
        self.store
            .as_ref()
            .expect("the test gave its worker a store")
    }

    fn masks(&self) -> &Masks {
        &self.masks
    }

    fn lookups(&self) -> Option<Arc<dyn Lookups>> {
        self.lookups.clone()
    }

    async fn call(&self, sink: &str, with: &Value, delivery: &Delivery) -> Verdict {
        let (sink, with) = self.callee(sink, with)?;
        sink.attempt(&[(&with, delivery)])
            .await
            .pop()
            .expect("the sink gave a verdict")
    }

    async fn preview(
        &self,
        sink: &str,
        with: &Value,
        delivery: &Delivery,
    ) -> Result<Value, Failure> {
        let (sink, with) = self.callee(sink, with)?;
        sink.show(&with, delivery).await
    }

    async fn emit(&self, event: Event, _hops: u32) -> Result<(), Failure> {
        self.emitted.lock().push(event);
        Ok(())
    }
}
