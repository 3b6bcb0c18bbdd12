//! A loaded config: its sinks, routes, store and Kafka clients.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use eventfan_approval::Desk;
use eventfan_core::mask::Masks;
use eventfan_core::store::Store;
use eventfan_core::{
    AnyWith, ConfigError, Delivery, Event, Failure, Lookups, Sink, Verdict, Worker, activity, settings,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::config::{Config, LoadError, Source};
use crate::decode::Decoder;
use crate::engine::{Receipt, SinkStatus};
use crate::inputs::{Input, Requests};
use crate::kafka::{Kafka, is_too_large};
use crate::kinds::Kinds;
use crate::routes::Routing;
use crate::sink_handle::SinkHandle;

/// Everything that a config describes, checked but not yet connected. It lives as long as the process.
pub struct App {
    pub(crate) source: Source,
    /// As it was at start-up. What a reload can change is in `routing`.
    pub(crate) config: Config,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) kafka: Kafka,
    pub(crate) decoder: Decoder,
    /// Why the worker cannot work, if it cannot.
    pub(crate) not_ready: Mutex<Option<String>>,
    /// How often one of our own topics has been found deleted or cut short.
    pub(crate) topics_lost: AtomicU64,
    /// Activity on its way to Kafka that no record waits for.
    pub(crate) announcements: TaskTracker,
    pub(crate) inputs: Vec<Input>,
    pub(crate) requests: Requests,
    /// Under `dev`.
    pub(crate) mailbox: OnceLock<Arc<crate::dev::Mailbox>>,
    /// The file at start-up, to tell what a reload leaves out. It holds secrets.
    written: Value,
    activity_decoder: Decoder,
    public_url: OnceLock<String>,
    /// Set right after the sinks are built, since those need the app.
    sinks: OnceLock<Sinks>,
    masks: OnceLock<Arc<Masks>>,
    routing: OnceLock<watch::Sender<Arc<Routing>>>,
    /// The `with` tables of calls between sinks, by sink and table.
    prepared: Mutex<HashMap<(String, String), AnyWith>>,
}

/// A command named a sink that the config does not have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UnknownSink(String);

pub(crate) struct Sinks(BTreeMap<String, Arc<SinkHandle>>);

impl Sinks {
    pub fn named(&self, name: &str) -> Result<&Arc<SinkHandle>, ConfigError> {
        self.0.get(name).ok_or_else(|| ConfigError::new(settings::unknown("sink", name, self.0.keys())))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<SinkHandle>> {
        self.0.values()
    }

    /// The sinks of one kind, with their names.
    pub fn of_kind<S: Sink>(&self) -> impl Iterator<Item = (&str, Arc<S>)> {
        self.iter().filter_map(|handle| Some((handle.name.as_str(), handle.downcast()?)))
    }

    fn check_calls(&self) -> Result<(), ConfigError> {
        for caller in self.iter() {
            for site in caller.sink.call_sites() {
                let checked = self.named(&site.sink).and_then(|callee| match callee.name == caller.name {
                    true => Err(ConfigError::new("a sink cannot call itself")),
                    false => callee.prepare(&site.with),
                });
                checked.map_err(|error| site.path.iter().rfold(error, ConfigError::at).at(&caller.name).at("sinks"))?;
            }
        }
        Ok(())
    }
}

impl App {
    /// Loads a config file.
    pub fn load(path: &Path, kinds: &Kinds) -> Result<Arc<Self>, LoadError> {
        Self::new(Source::read(path)?, kinds)
    }

    /// Checks a config and builds its sinks, without touching the network.
    pub fn new(source: Source, kinds: &Kinds) -> Result<Arc<Self>, LoadError> {
        source.load(|config| {
            let app = Arc::new(Self {
                source: source.clone(),
                written: source.as_written(),
                store: eventfan_store::open(&config.store, &config.name, source.dir())
                    .map_err(|error| error.at("store"))?,
                kafka: Kafka::new(&config).map_err(|error| error.at("kafka"))?,
                decoder: Decoder::new(&config.outbox),
                not_ready: Mutex::new(Some("starting".into())),
                topics_lost: AtomicU64::default(),
                announcements: TaskTracker::new(),
                activity_decoder: Decoder::for_activity(),
                inputs: Input::all_of(&config)?,
                requests: Requests::default(),
                public_url: OnceLock::new(),
                mailbox: OnceLock::new(),
                sinks: OnceLock::new(),
                masks: OnceLock::new(),
                routing: OnceLock::new(),
                prepared: Mutex::default(),
                config,
            });
            let build = |(name, table): (&String, _)| match SinkHandle::build(name, table, kinds, &app) {
                Ok(sink) => Ok((name.clone(), Arc::new(sink))),
                Err(error) => Err(error.at(name).at("sinks")),
            };
            let sinks = Sinks(app.config.sinks.iter().map(build).collect::<Result<_, _>>()?);
            sinks.check_calls()?;
            crate::audit::check_sinks(&sinks)?;
            let routing = Routing::compile(&app.config, app.sinks.get_or_init(|| sinks))?;
            app.routing.get_or_init(|| watch::Sender::new(Arc::new(routing)));
            Ok(app)
        })
    }

    /// Reads routes, cases, lookups, templates and `paused` again. After a fault, the old ones stay.
    ///
    /// Gives the other keys that have changed since start-up. Those take a restart.
    pub fn reload(&self) -> Result<Vec<String>, LoadError> {
        let source = Source::read(&self.source.path)?;
        let routing = source.load(|config| {
            if let Some(name) = config.sinks.keys().find(|name| self.sinks().named(name).is_err()) {
                return Err(ConfigError::new("a new sink takes a restart").at(name).at("sinks"));
            }
            self.sinks().check_calls()?;
            Routing::compile(&config, self.sinks())
        })?;
        self.prepared.lock().clear();
        self.routing_changes().send_replace(Arc::new(routing));
        Ok(restart_keys(&[], &self.written, &source.as_written()))
    }

    /// Makes links lead to the port that the server really got.
    pub(crate) fn listens_on(&self, address: SocketAddr) {
        let _ = self.public_url.set(self.config.server.base_url(address));
    }

    pub(crate) fn sinks(&self) -> &Sinks {
        self.sinks.get().expect("no sink calls the worker while it is being built")
    }

    /// The sink that a command names.
    pub(crate) fn sink(&self, name: &str) -> anyhow::Result<&Arc<SinkHandle>> {
        self.sinks().named(name).map_err(|error| UnknownSink(error.message).into())
    }

    pub(crate) fn desk(self: &Arc<Self>) -> Desk {
        Desk::new(self.clone(), self.sinks().of_kind().map(|(_, sink)| sink))
    }

    pub(crate) fn routing(&self) -> Arc<Routing> {
        self.routing_changes().borrow().clone()
    }

    pub(crate) fn routing_changes(&self) -> &watch::Sender<Arc<Routing>> {
        self.routing.get().expect("no sink calls the worker while it is being built")
    }

    /// The input topics and the activity topic.
    pub(crate) fn all_topics(&self) -> Vec<String> {
        self.config.kafka.topics.iter().chain([&self.kafka.activity_topic]).cloned().collect()
    }

    /// The topics that a sink's routes can match records of.
    pub(crate) fn topics_of(&self, sink: &str) -> Vec<String> {
        let routing = self.routing();
        let inputs = self.config.kafka.topics.iter().filter(|_| routing.reads(sink, false)).cloned();
        inputs.chain(routing.reads(sink, true).then(|| self.kafka.activity_topic.clone())).collect()
    }

    /// The decoder for a topic's records, and whether they are activity.
    pub(crate) fn decoder_for(&self, topic: &str) -> (&Decoder, bool) {
        let is_activity = topic == self.kafka.activity_topic;
        (if is_activity { &self.activity_decoder } else { &self.decoder }, is_activity)
    }

    /// A receipt's event, without what is masked in the event that it is about.
    pub(crate) fn concealed(&self, receipt: Receipt, about: &Event) -> Event {
        self.masks().conceal(receipt.into_event(&self.config.name), about)
    }

    fn prepared(&self, sink: &SinkHandle, with: &Value) -> Result<AnyWith, ConfigError> {
        let key = (sink.name.clone(), with.to_string());
        let mut prepared = self.prepared.lock();
        match prepared.get(&key) {
            Some(known) => Ok(known.clone()),
            None => Ok(prepared.entry(key).or_insert(sink.prepare(with)?).clone()),
        }
    }
}

/// The keys under `path` that differ and that no reload reads, down to a sink's own.
fn restart_keys(path: &[&str], old: &Value, new: &Value) -> Vec<String> {
    match (path, old.as_object().zip(new.as_object())) {
        _ if old == new => Vec::new(),
        (["routes" | "cases" | "lookups"] | ["sinks", _, "paused"], _) => Vec::new(),
        ([] | [_] | ["sinks", _], Some((before, after))) => {
            let keys: BTreeSet<_> = before.keys().chain(after.keys()).map(String::as_str).collect();
            keys.into_iter().flat_map(|key| restart_keys(&[path, &[key]].concat(), &old[key], &new[key])).collect()
        }
        _ => vec![path.join(".")],
    }
}

/// A call for each of its recipients.
async fn parts_of(sink: &SinkHandle, with: &AnyWith, delivery: &Delivery) -> Result<Vec<Delivery>, Failure> {
    let recipients = match delivery.recipient {
        None => sink.guard(sink.sink.split(with, delivery)).await?,
        Some(_) => None,
    };
    Ok(recipients.map_or_else(|| vec![delivery.clone()], |all| all.into_iter().map(|one| delivery.to(one)).collect()))
}

#[async_trait]
impl Worker for App {
    fn name(&self) -> &str {
        &self.config.name
    }

    fn public_url(&self) -> &str {
        self.public_url.get_or_init(|| self.config.server.base_url(self.config.server.address()))
    }

    fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    fn masks(&self) -> &Masks {
        self.masks
            .get_or_init(|| self.sinks().iter().find_map(|handle| handle.sink.declared_masks()).unwrap_or_default())
    }

    fn lookups(&self) -> Option<Arc<dyn Lookups>> {
        self.routing().lookups.clone()
    }

    async fn call(&self, sink: &str, with: &Value, delivery: &Delivery) -> Verdict {
        // A call that an earlier config stored can work again once the sink or template is back.
        let sink = self.sinks().named(sink).map_err(|error| Failure::unavailable(error.message))?;
        let with = self.prepared(sink, with).map_err(Failure::unavailable)?;
        if self.routing().is_paused(&sink.name) {
            return Err(Failure::unavailable(format_args!("the sink `{}` is paused", sink.name)));
        }
        let parts = parts_of(sink, &with, delivery).await?;
        let mut verdict = Ok(Default::default());
        for part in &parts {
            let turn = async {
                let slot = sink.call_slot().await;
                sink.call_turn().await;
                slot
            };
            let slot = part.withdrawn.clone().unwrap_or_default().run_until_cancelled_owned(turn).await;
            let slot = slot.ok_or_else(|| Failure::reject("the call was withdrawn"))?;
            let outcome = sink.attempt(&[(&with, part)]).await.remove(0);
            drop(slot);
            sink.status.route(SinkStatus::CALLS).count(&outcome);
            if let Err(failure) = &outcome {
                sink.status.set_error(&self.masks().hide(&failure.cause, part.scope.about()));
            }
            if outcome.is_ok() && !sink.traits.record_keeper {
                self.kafka
                    .emit_surely(&self.concealed(Receipt::new("done", &sink.name, part), part.scope.about()), part.hops)
                    .await;
            }
            verdict = verdict.and(outcome);
        }
        verdict
    }

    async fn preview(&self, sink: &str, with: &Value, delivery: &Delivery) -> Result<Value, Failure> {
        let sink = self.sinks().named(sink).map_err(|error| Failure::reject(error.message))?;
        let (with, mut first) = (self.prepared(sink, with).map_err(Failure::reject)?, None);
        for part in parts_of(sink, &with, delivery).await? {
            first.get_or_insert(sink.guard(sink.sink.show(&with, &part)).await?);
        }
        Ok(first.unwrap_or_default())
    }

    async fn emit(&self, event: Event, hops: u32) -> Result<(), Failure> {
        let mut sent = self.kafka.emit(&event, hops).await;
        if sent.as_ref().is_err_and(is_too_large) {
            // Echoes go first: the history could not find those of a value that is left out.
            sent = self.kafka.emit(&activity::shortened(&self.masks().conceal(event.clone(), &event)), hops).await;
        }
        sent.map_err(Failure::unavailable)
    }
}
