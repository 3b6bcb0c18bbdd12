//! A loaded config.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use eventfan_approval::Approvals;
use eventfan_audit::Reader;
use eventfan_core::ConfigError;
use eventfan_core::store::Store;
use eventfan_engine::{Decoders, Engine, Journal, Requests, SinkServices};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::audit;
use super::kinds::Kinds;
use super::sinks::SinkBuilder;
use crate::config::{Config, LoadError, Source};
use crate::inputs::Input;
use crate::kafka::{Kafka, KafkaProducer};

/// Everything that a config describes, checked but not yet connected. Give it to [`run`](crate::run).
pub struct App {
    pub(crate) source: Source,
    /// As it was at start-up. What a reload can change is in the engine's routing.
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) kafka: Arc<Kafka>,
    pub(crate) inputs: Arc<[Input]>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) history: Reader,
    pub(crate) approvals: Approvals,
    /// The base of links. It follows the port that the server really gets.
    pub(crate) public_url: watch::Sender<String>,
    kinds: Kinds,
    /// The file at start-up, to tell what a reload leaves out. It holds secrets.
    written: Value,
}

impl App {
    /// Reads and checks a config file and builds its sinks, without touching the network.
    pub fn load(path: &Path, kinds: &Kinds) -> Result<Arc<Self>, LoadError> {
        Self::new(&Source::read(path)?, kinds)
    }

    pub(crate) fn new(source: &Source, kinds: &Kinds) -> Result<Arc<Self>, LoadError> {
        source.load(&kinds.0, |config| {
            Self::build(source, config, kinds).map(Arc::new)
        })
    }

    /// Each part is made from those before it.
    fn build(source: &Source, config: Config, kinds: &Kinds) -> Result<Self, ConfigError> {
        let store = eventfan_store::open(&config.store, &config.name, source.dir())
            .map_err(|error| error.at("store"))?;
        let kafka = Arc::new(Kafka::new(&config).map_err(|error| error.at("kafka"))?);
        let inputs = Input::all_of(&config, &store)?.into();
        let journal = Arc::new(Journal {
            name: config.name.clone(),
            activity_topic: config.activity_topic(),
            dead_topic: config.dead_topic(),
            parked_topic: config.parked_topic(),
            shared_copies: Default::default(),
            masks: audit::masks(&config)?,
            producer: Arc::new(KafkaProducer::new(kafka.clients.clone())),
            background: TaskTracker::new(),
        });

        // Sinks follow the routing as it is reloaded. The first rules come to them in the same way, below.
        let routing = watch::Sender::default();
        let public_url = watch::Sender::new(config.server.base_url(config.server.address()));
        let worker = Arc::new(SinkServices {
            store: store.clone(),
            journal: journal.clone(),
            routing: routing.subscribe(),
            public_url: public_url.subscribe(),
        });
        let sinks = SinkBuilder {
            config: &config,
            dir: source.dir(),
            kinds,
            worker: worker.clone(),
        }
        .build_all()?;
        let history = audit::history(&sinks, &store)?;
        let approvals = Approvals::new(worker, sinks.of_kind().map(|(_, sink)| sink));

        let engine = Arc::new(Engine {
            sinks,
            decoders: Decoders::new(&config.outbox, config.activity_topic()),
            journal,
            requests: Requests::new(store.clone(), config.server.retention()),
            routing,
        });
        engine.apply(&config.rules())?;

        Ok(Self {
            source: source.clone(),
            config: Arc::new(config),
            store,
            kafka,
            inputs,
            engine,
            history,
            approvals,
            public_url,
            kinds: kinds.clone(),
            written: source.as_written(),
        })
    }

    /// Reads routes, cases, lookups, templates and `paused` again. After a fault, the old ones stay.
    ///
    /// Gives the other keys that have changed since start-up. Those take a restart.
    pub fn reload(&self) -> Result<Vec<String>, LoadError> {
        let source = Source::read(&self.source.path)?;
        source.load(&self.kinds.0, |config| self.engine.apply(&config.rules()))?;
        Ok(restart_keys(&[], &self.written, &source.as_written()))
    }

    /// The topics that a sink's routes can match records of.
    pub(crate) fn topics_of(&self, sink: &str) -> Vec<String> {
        self.kafka.topics_of(&self.engine.routing(), sink)
    }
}

/// The keys under `path` that differ and that no reload reads, down to a sink's own.
fn restart_keys(path: &[&str], old: &Value, new: &Value) -> Vec<String> {
    match (path, old.as_object().zip(new.as_object())) {
        _ if old == new => Vec::new(),
        (["routes" | "cases" | "lookups"] | ["sinks", _, "paused"], _) => Vec::new(),
        ([] | [_] | ["sinks", _], Some((before, after))) => {
            let keys: BTreeSet<_> = before
                .keys()
                .chain(after.keys())
                .map(String::as_str)
                .collect();
            keys.into_iter()
                .flat_map(|key| restart_keys(&[path, &[key]].concat(), &old[key], &new[key]))
                .collect()
        }
        _ => vec![path.join(".")],
    }
}
