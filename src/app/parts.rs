//! A loaded config.

use std::path::Path;
use std::sync::Arc;

use eventfan_approval::Approvals;
use eventfan_audit::Reader;
use eventfan_core::store::Store;
use eventfan_core::{ConfigError, Worker};
use eventfan_engine::{Decoders, Engine, Journal, Requests, Rules, SinkServices};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::audit;
use super::generation::generation_of;
use super::kinds::Kinds;
use super::sinks::SinkBuilder;
use crate::config::{Config, LoadError, Source};
use crate::control::Control;
use crate::inputs::Input;
use crate::kafka::Kafka;

/// Everything that a config describes, checked but not yet connected. Give it to [`run`](crate::run).
pub struct App {
    pub(crate) source: Source,
    /// As it was at start-up.
    pub(crate) config: Arc<Config>,
    /// With what reloads have changed since.
    pub(crate) latest: watch::Sender<Arc<Config>>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) kafka: Arc<Kafka>,
    pub(crate) control: Arc<Control>,
    pub(crate) inputs: Arc<[Input]>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) history: Reader,
    /// They follow the sinks through reloads.
    pub(crate) approvals: watch::Sender<Approvals>,
    /// The base of links. It follows the port that the server really gets.
    pub(crate) public_url: watch::Sender<String>,
    pub(super) kinds: Kinds,
    /// What sinks are built with.
    services: Arc<dyn Worker>,
    /// The file at start-up, to tell what a reload leaves out. It holds secrets.
    pub(super) written: Value,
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
            producer: kafka.producer.clone(),
            background: TaskTracker::new(),
        });

        // Sinks follow the routing as it is reloaded. The first rules come to them in the same way, below.
        let routing = watch::Sender::default();
        let public_url = watch::Sender::new(config.server.base_url(config.server.address()));
        let services = Arc::new(SinkServices {
            store: store.clone(),
            journal: journal.clone(),
            routing: routing.subscribe(),
            public_url: public_url.subscribe(),
        });
        let engine = Arc::new(Engine {
            decoders: Decoders::new(&config.outbox, config.activity_topic()),
            journal,
            requests: Requests::new(store.clone(), config.server.retention()),
            routing,
        });
        let config = Arc::new(config);
        let mut app = Self {
            source: source.clone(),
            latest: watch::Sender::new(config.clone()),
            config: config.clone(),
            history: Reader::new(store.clone()),
            store,
            control: Arc::new(Control::new(kafka.clone())),
            kafka,
            inputs,
            engine,
            approvals: watch::Sender::new(Approvals::new(services.clone(), [])),
            public_url,
            kinds: kinds.clone(),
            services,
            written: source.as_written(),
        };
        app.take_up(source, config)?;
        app.history = audit::history(&app.engine.sinks(), &app.store);
        Ok(app)
    }

    /// Builds the config's new and changed sinks, and puts them and its rules into effect.
    pub(super) fn take_up(&self, source: &Source, config: Arc<Config>) -> Result<(), ConfigError> {
        let builder = SinkBuilder {
            config: &config,
            dir: source.dir(),
            kinds: &self.kinds,
            worker: self.services.clone(),
            earlier_config: &self.latest.borrow().clone(),
            earlier_sinks: &self.engine.sinks(),
        };
        let sinks = builder.build_all()?;
        audit::check_history(&sinks)?;
        let rules = Rules {
            routes: &config.routes,
            cases: &config.cases,
            lookups: &config.lookups,
            paused: builder.paused(),
            generation: generation_of(&config, &source.tree),
        };
        self.engine.apply(&rules, &sinks)?;

        let approval_sinks = sinks.of_kind().map(|(_, sink)| sink);
        self.approvals
            .send_replace(Approvals::new(self.services.clone(), approval_sinks));
        self.latest.send_replace(config);
        Ok(())
    }

    /// The topics that a sink's routes can match records of.
    pub(crate) fn topics_of(&self, sink: &str) -> Vec<String> {
        self.kafka.topics_of(&self.engine.routing(), sink)
    }
}
