//! A worker's part in the deployment: it sends heartbeats, and does as the control table says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use eventfan_core::Throttle;
use eventfan_core::store::Store;
use eventfan_engine::{Engine, Routing, SinkClient, random_id};
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::timeout;

use super::client::Control;
use super::duty::{Standby, prevailing_rival, rivals};
use super::generation::Generation;
use super::heartbeat::{Heartbeat, Role, SinkReport};
use super::pauses::Pauses;
use super::shares::Shares;
use super::table::{SILENCE, Table};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A worker reads records and takes turns only this long after sending a heartbeat that it has read back. So it has
/// stopped before the others take it for silent, and it cannot have missed a newer config's worker.
const LEASE: Duration = SILENCE.saturating_sub(Duration::from_millis(500));
/// How soon a worker acts on a silence, or on a wish of its own for turns.
const TICK: Duration = Duration::from_millis(100);

/// A heartbeat has the counts of no more routes than this, so that it always fits a record.
const REPORTED_ROUTES: usize = 2000;

/// What the worker's consumers are to do.
#[derive(Clone, Default)]
pub enum Duty {
    #[default]
    Start,
    Work(Arc<Routing>),
    StandBy,
}

pub struct Presence {
    pub id: String,
    pub control: Arc<Control>,
    pub duty: watch::Sender<Duty>,
    engine: Arc<Engine>,
    store: Arc<dyn Store>,
    /// Whether this worker runs a sink that keeps something in the store.
    needs_store: Box<dyn Fn(&Routing) -> bool + Send + Sync>,
    store_id: OnceCell<Option<String>>,
    name: String,
    started: DateTime<Utc>,
    state: Mutex<State>,
    /// Brings the next heartbeat forward.
    has_news: Notify,
}

struct State {
    lease: Instant,
    /// The last heartbeat that has been read back, and the config that it tells of.
    latest: Option<(Arc<Routing>, Arc<Heartbeat>)>,
    standby: Standby,
    pauses: Pauses,
    shares: Shares,
    is_stopping: bool,
}

impl Presence {
    pub fn new(
        control: Arc<Control>,
        engine: Arc<Engine>,
        store: Arc<dyn Store>,
        needs_store: impl Fn(&Routing) -> bool + Send + Sync + 'static,
    ) -> Self {
        let host = hostname::get().unwrap_or_default();
        Self {
            id: format!("{:016x}", random_id() as u64),
            control,
            duty: watch::Sender::default(),
            engine,
            store,
            needs_store: Box::new(needs_store),
            store_id: OnceCell::new(),
            name: format!("{}:{}", host.display(), std::process::id()),
            started: Utc::now(),
            state: Mutex::new(State {
                lease: Instant::now(),
                latest: None,
                standby: Standby::default(),
                pauses: Pauses::default(),
                shares: Shares::default(),
                is_stopping: false,
            }),
            has_news: Notify::new(),
        }
    }

    /// Sends one heartbeat, and first the config's generation if that is new.
    pub async fn beat(&self) -> Result<()> {
        self.control.connect().await?;
        let routing = self.engine.routing();
        let heartbeat = self.heartbeat(&routing).await?;
        let sent = Instant::now();
        self.control.beat(&heartbeat).await?;

        // The lease must not be seen before what was read along with the heartbeat has been obeyed.
        let table = self.control.table();
        let mut state = self.state.lock();
        state.lease = sent + LEASE;
        state.latest = Some((routing, Arc::new(heartbeat)));
        self.obey(&table, &mut state);
        Ok(())
    }

    /// Call it after the first [`beat`](Self::beat). It ends only if the worker must not go on.
    pub async fn run(&self) -> Result<()> {
        tokio::select! {
            () = self.keep_beating() => Ok(()),
            refused = self.keep_obeying() => refused,
        }
    }

    /// Returns when the worker knows its duty, and no worker of an older config reads any more.
    pub async fn until_settled(&self) {
        let mut duty = self.duty.subscribe();
        let _ = duty.wait_for(|duty| !matches!(duty, Duty::Start)).await;
        let has_yielded = |table: &Table| {
            let current = table.current_generation();
            let mut working = table
                .live_workers()
                .filter(|worker| worker.role == Role::Working);
            working.all(|worker| Some(&*worker.generation) == current)
        };
        // Our own heartbeats wake this, even if the others have gone silent.
        let _ = self.control.changes().wait_for(has_yielded).await;
    }

    /// The routing that consumers are to go by, unless the worker is starting or on standby.
    pub fn routing(&self) -> Option<Arc<Routing>> {
        match &*self.duty.borrow() {
            Duty::Work(routing) => Some(routing.clone()),
            Duty::Start | Duty::StandBy => None,
        }
    }

    pub fn is_working_by(&self, routing: &Arc<Routing>) -> bool {
        self.routing().is_some_and(|due| Arc::ptr_eq(&due, routing))
    }

    /// Whether a consumer may pass over records by this routing, at this moment.
    pub fn may_read(&self, routing: &Arc<Routing>) -> bool {
        // The lease comes first, since the duty is brought up to date before that is renewed.
        let has_lease = Instant::now() < self.state.lock().lease;
        let is_reloading = !Arc::ptr_eq(&self.engine.routing.borrow(), routing);
        has_lease && !is_reloading && self.is_working_by(routing)
    }

    pub fn is_leader(&self) -> bool {
        let table = self.control.table();
        table.leader().is_some_and(|leader| leader.id == self.id)
    }

    /// The heartbeats go on, since calls may still be under way.
    pub fn begin_stopping(&self) {
        self.state.lock().is_stopping = true;
        self.has_news.notify_one();
    }

    /// Spares the other workers the wait for its silence. Call it once [`run`](Self::run) has been dropped.
    pub async fn leave(&self) {
        let _ = timeout(HEARTBEAT, self.control.remove_worker(&self.id)).await;
    }

    async fn keep_beating(&self) {
        let failures = Throttle::new();
        let mut reloads = self.engine.routing.subscribe();
        loop {
            tokio::select! {
                () = tokio::time::sleep(HEARTBEAT) => {}
                () = self.has_news.notified() => {}
                _ = reloads.changed() => {}
            }
            if let Err(error) = self.beat().await
                && let Some(suppressed) = failures.allow()
            {
                tracing::error!(
                    suppressed,
                    "no records are read without heartbeats: {error:#}"
                );
            }
        }
    }

    async fn keep_obeying(&self) -> Result<()> {
        let mut changes = self.control.changes();
        loop {
            self.obey_or_refuse(&changes.borrow_and_update())?;
            let _ = timeout(TICK, changes.changed()).await;
        }
    }

    /// Writes the config's row, unless the table has it.
    async fn register(&self, routing: &Routing) -> Result<u64> {
        let id = &routing.generation;
        let generation = self.control.generation_of(routing).await?;
        if self.control.table().offset_of::<Generation>(id).is_none() {
            self.control.put(id, &generation).await?;
        }
        Ok(generation.number)
    }

    /// A worker of webhooks and mail must not get a file only for this. One that cannot be opened serves no sink.
    async fn store_id(&self, routing: &Routing) -> Option<String> {
        if !(self.needs_store)(routing) {
            return None;
        }
        let found = self.store_id.get_or_try_init(|| self.store.private_id());
        found.await.ok()?.clone()
    }

    async fn heartbeat(&self, routing: &Routing) -> Result<Heartbeat> {
        let generation_number = self.register(routing).await?;
        let store = self.store_id(routing).await;
        let is_stopping = self.state.lock().is_stopping;
        let role = match &*self.duty.borrow() {
            _ if is_stopping => Role::Stopping,
            Duty::Start => Role::Starting,
            Duty::Work(_) => Role::Working,
            Duty::StandBy => Role::Standby,
        };
        let most_routes = REPORTED_ROUTES / routing.sinks.iter().count().max(1);
        let report = |sink: &Arc<SinkClient>| (sink.id.clone(), SinkReport::of(sink, most_routes));
        Ok(Heartbeat {
            id: self.id.clone(),
            name: self.name.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            started: self.started,
            role,
            generation: routing.generation.clone(),
            generation_number,
            store,
            sinks: routing.sinks.iter().map(report).collect(),
        })
    }

    fn obey_or_refuse(&self, table: &Table) -> Result<()> {
        let mut state = self.state.lock();
        self.obey(table, &mut state);
        let own = state.latest.as_ref().map(|(_, heartbeat)| heartbeat);
        if let Some(rival) = own.and_then(|own| prevailing_rival(table, own)) {
            bail!(
                "the worker {} already runs this deployment, with another SQLite file; each would keep half of the \
                 history and decide approvals on its own, so run one worker, or give all a search engine under [store]",
                rival.name
            );
        }
        Ok(())
    }

    fn obey(&self, table: &Table, state: &mut State) {
        let Some((routing, own)) = state.latest.clone() else {
            return;
        };
        // With no lease, the table may be out of date, and every other worker may only seem to be silent.
        let now = Instant::now();
        if now >= state.lease {
            return state.standby.note_cut_off();
        }
        let sinks = self.engine.sinks();
        state.pauses.apply(table, &sinks);
        if state.shares.deal(table, &self.id, &sinks, state.lease) {
            self.has_news.notify_one();
        }

        let is_starting = matches!(*self.duty.borrow(), Duty::Start);
        if is_starting && rivals(table, &own).next().is_some() {
            return;
        }
        let current = table.current_generation_for(&own);
        let stands_by = state.standby.update(&own.generation, current, now);
        self.take_up(if stands_by {
            Duty::StandBy
        } else {
            Duty::Work(routing)
        });
    }

    fn take_up(&self, duty: Duty) {
        match (&*self.duty.borrow(), &duty) {
            (Duty::Work(old), Duty::Work(new)) if Arc::ptr_eq(old, new) => return,
            (Duty::StandBy, Duty::StandBy) => return,
            (_, Duty::StandBy) => {
                tracing::warn!(
                    "standing by: another worker runs a newer config, so this one reads nothing"
                )
            }
            (Duty::StandBy, _) => {
                tracing::info!("no newer config runs any more, so this worker reads again")
            }
            _ => {}
        }
        self.duty.send_replace(duty);
        self.has_news.notify_one();
    }
}
