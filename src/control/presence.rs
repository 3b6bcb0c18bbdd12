//! A worker's part in the deployment: it sends heartbeats, and does as the control table says.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use eventfan_core::Throttle;
use eventfan_core::store::Store;
use eventfan_engine::{Engine, Routing, SinkClient, random_id};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::client::Control;
use super::generation::Generation;
use super::heartbeat::{Heartbeat, Role, SinkReport};
use super::shares;
use super::table::{Heard, SILENCE, Table};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A worker reads records and takes turns only this long after sending a heartbeat that it has read back. So it has
/// stopped before the others take it for silent, and it cannot have missed a newer config's worker.
const LEASE: Duration = SILENCE.saturating_sub(Duration::from_millis(500));
/// How soon a worker acts on a silence, or on a wish of its own for turns.
const TICK: Duration = Duration::from_millis(100);
/// A worker on standby waits this long after the last worker of a newer config, which may only be restarting.
const RESTART_GRACE: Duration = Duration::from_secs(4);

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
    name: String,
    started: DateTime<Utc>,
    state: Mutex<State>,
    /// Brings the next heartbeat forward.
    has_news: Notify,
}

struct State {
    lease: Instant,
    /// The config that the heartbeats tell of.
    announced: Option<Announced>,
    /// When a worker of a newer config was last seen live.
    superseded_at: Option<Instant>,
    /// The sinks for which calls wait for a turn, by id.
    wanting: BTreeSet<String>,
    /// The generation whose pauses hold. Reading its row anew at every tick would cost too much.
    current: Option<Generation>,
    is_stopping: bool,
}

#[derive(Clone)]
struct Announced {
    routing: Arc<Routing>,
    offset: i64,
    store: Option<String>,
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
            name: format!("{}:{}", host.display(), std::process::id()),
            started: Utc::now(),
            state: Mutex::new(State {
                lease: Instant::now(),
                announced: None,
                superseded_at: None,
                wanting: BTreeSet::new(),
                current: None,
                is_stopping: false,
            }),
            has_news: Notify::new(),
        }
    }

    /// Sends one heartbeat, and first the config's generation if that is new.
    pub async fn beat(&self) -> Result<()> {
        self.control.connect().await?;
        let announced = self.announce(self.engine.routing()).await?;
        let generation = announced.routing.generation.clone();
        let sent = Instant::now();
        self.control.beat(&self.heartbeat(&announced)).await?;

        // The lease must not be seen before what was read along with the heartbeat has been obeyed.
        let table = self.control.table();
        let mut state = self.state.lock();
        state.lease = sent + LEASE;
        let earlier = state.announced.replace(announced);
        if earlier.is_some_and(|earlier| earlier.routing.generation != generation) {
            state.superseded_at = None;
        }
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

    async fn announce(&self, routing: Arc<Routing>) -> Result<Announced> {
        let id = &routing.generation;
        let earlier = self.state.lock().announced.clone();
        // The row is also missing if the topic has been made anew.
        if self.control.table().offset_of::<Generation>(id).is_none() {
            let generation = self.control.generation_of(&routing).await?;
            if self.control.table().offset_of::<Generation>(id).is_none() {
                self.control.put(id, &generation).await?;
            }
        }
        let mut store = earlier.and_then(|earlier| earlier.store);
        // A worker of webhooks and mail must not get a file only for this. One that cannot be opened serves no sink.
        if store.is_none() && (self.needs_store)(&routing) {
            store = self.store.private_id().await.ok().flatten();
        }
        let offset = self.control.table().offset_of::<Generation>(id);
        Ok(Announced {
            offset: offset.unwrap_or_default(),
            routing,
            store,
        })
    }

    fn heartbeat(&self, announced: &Announced) -> Heartbeat {
        let is_stopping = self.state.lock().is_stopping;
        let role = match &*self.duty.borrow() {
            _ if is_stopping => Role::Stopping,
            Duty::Start => Role::Starting,
            Duty::Work(_) => Role::Working,
            Duty::StandBy => Role::Standby,
        };
        let sinks = &announced.routing.sinks;
        let most_routes = REPORTED_ROUTES / sinks.iter().count().max(1);
        let report = |sink: &Arc<SinkClient>| (sink.id.clone(), SinkReport::of(sink, most_routes));
        Heartbeat {
            id: self.id.clone(),
            name: self.name.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            started: self.started,
            role,
            generation: announced.routing.generation.clone(),
            generation_offset: announced.offset,
            store: announced.store.clone(),
            sinks: sinks.iter().map(report).collect(),
        }
    }

    /// Two workers with an SQLite file each would both decide every approval. The later one fails, once it has heard
    /// the earlier one itself: a heartbeat from before its start may be the last of a worker that it replaces.
    fn obey_or_refuse(&self, table: &Table) -> Result<()> {
        let mut state = self.state.lock();
        self.obey(table, &mut state);
        for rival in state.rivals(table) {
            let other = &rival.heartbeat;
            let is_earlier = (other.started, &other.id) < (self.started, &self.id);
            if is_earlier && rival.is_witnessed && other.role != Role::Stopping {
                bail!(
                    "the worker {} already runs this deployment, with another SQLite file; each would keep half of \
                     the history and decide approvals on its own, so run one worker, or give all a search engine \
                     under [store]",
                    other.name
                );
            }
        }
        Ok(())
    }

    fn obey(&self, table: &Table, state: &mut State) {
        let Some(announced) = state.announced.clone() else {
            return;
        };
        // With no lease, the table may be out of date, and every other worker may only seem to be silent.
        if Instant::now() >= state.lease {
            return;
        }
        self.apply_pauses(table, state);
        self.apply_shares(table, state);
        let is_starting = matches!(*self.duty.borrow(), Duty::Start);
        if is_starting && !state.rivals(table).is_empty() {
            return;
        }

        let own = &announced.routing.generation;
        let is_newer = |other: &Heartbeat| {
            other.id != self.id
                && other.generation != *own
                && other.generation_offset > announced.offset
        };
        if table.live_workers().any(is_newer) {
            state.superseded_at = Some(Instant::now());
        }
        let is_superseded = state
            .superseded_at
            .is_some_and(|time| time.elapsed() < RESTART_GRACE);
        self.take_up(match is_superseded {
            true => Duty::StandBy,
            false => Duty::Work(announced.routing),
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

    /// A worker on standby still makes calls for approvals, so it goes by the current generation's pauses too.
    fn apply_pauses(&self, table: &Table, state: &mut State) {
        let id = table.current_generation();
        if state.current.as_ref().map(|generation| &*generation.id) != id {
            state.current = table.current();
        }
        let Some(generation) = &state.current else {
            return;
        };
        let sinks = self.engine.sinks();
        for outline in &generation.sinks {
            if let Ok(sink) = sinks.named(&outline.id) {
                sink.set_paused(table.pause_of(generation, outline).is_some());
            }
        }
    }

    fn apply_shares(&self, table: &Table, state: &mut State) {
        let mut wanting = BTreeSet::new();
        for sink in self.engine.sinks().iter() {
            if sink.settings.rate.is_some() {
                shares::deal(table, &self.id, sink, state.lease);
            }
            if sink.pace().is_wanted(Instant::now()) {
                wanting.insert(sink.id.clone());
            }
        }
        if wanting != state.wanting {
            state.wanting = wanting;
            self.has_news.notify_one();
        }
    }
}

impl State {
    /// The live workers that use another SQLite file than this one does.
    fn rivals<'a>(&self, table: &'a Table) -> Vec<&'a Heard> {
        let Some(own) = self.announced.as_ref().and_then(|own| own.store.as_ref()) else {
            return Vec::new();
        };
        let has_another = |worker: &&Heard| {
            worker
                .heartbeat
                .store
                .as_ref()
                .is_some_and(|store| store != own)
        };
        table
            .workers()
            .filter(|worker| worker.is_live())
            .filter(has_another)
            .collect()
    }
}
