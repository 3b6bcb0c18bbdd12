//! The one way to a sink. Routes, lookups, other sinks, replays and `explain` all call it through here.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use eventfan_core::{
    AnySink, AnyWith, CallSite, ConfigError, Delivery, Failure, Setup, Sink, Traits, Verdict,
};
use futures::FutureExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::config::{SinkSettings, resolve_with};
use crate::pace::Pace;
use crate::status::SinkStatus;
use crate::waits;

/// A sink, behind its rate, its concurrency and its time-out.
pub struct SinkClient {
    pub name: String,
    /// The name that it first had. Its position, its parked deliveries and its delivery ids go by this.
    pub id: String,
    pub settings: SinkSettings,
    pub concurrency: usize,
    pub traits: Traits,
    /// It lasts through a reload that builds the sink anew.
    pub status: Arc<SinkStatus>,
    pub(crate) admission: Arc<Admission>,
    sink: Arc<dyn AnySink>,
    /// The folder that `${file:...}` starts from.
    config_dir: PathBuf,
    is_paused: AtomicBool,
}

/// A sink that a reload has built anew is another one.
impl PartialEq for SinkClient {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// What a delivery turns out to be.
pub enum Expansion {
    /// It goes to the sink as it is.
    Whole,
    /// These go in its place: one for each recipient, or none.
    Parts(Vec<Delivery>),
}

impl Expansion {
    /// The deliveries to make.
    pub fn or_whole(self, whole: &Delivery) -> Vec<Delivery> {
        match self {
            Self::Whole => vec![whole.clone()],
            Self::Parts(parts) => parts,
        }
    }
}

impl SinkClient {
    pub fn new(
        name: &str,
        setup: &Setup,
        settings: SinkSettings,
        sink: Arc<dyn AnySink>,
        config_dir: PathBuf,
    ) -> Self {
        Self {
            name: name.into(),
            id: setup.name.clone(),
            concurrency: setup.concurrency,
            traits: sink.declared_traits(),
            status: Arc::default(),
            admission: Arc::new(Admission::new(
                setup.concurrency,
                settings.rate.map(|rate| rate.0),
            )),
            sink,
            config_dir,
            is_paused: AtomicBool::new(settings.paused),
            settings,
        }
    }

    /// Takes the place of the sink that a reload replaces. It goes on with that one's counts, pause and turns.
    pub fn succeed(&mut self, earlier: &Self) {
        self.status = earlier.status.clone();
        self.set_paused(self.is_paused() || earlier.is_paused());
        if (self.concurrency, self.settings.rate) == (earlier.concurrency, earlier.settings.rate) {
            self.admission = earlier.admission.clone();
        }
    }

    /// The sink itself, if it is of this kind.
    pub fn downcast<S: Sink>(&self) -> Option<Arc<S>> {
        (self.sink.clone() as Arc<dyn Any + Send + Sync>)
            .downcast()
            .ok()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    pub fn suppresses_repeats(&self) -> bool {
        self.settings
            .suppress_repeats
            .unwrap_or(!self.traits.knows_repeats)
    }

    /// Its `rate`.
    pub fn pace(&self) -> &Pace {
        &self.admission.pace
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    /// Resolves a `with` table's references, and has the sink check and load it.
    pub fn prepare(&self, with: &Value) -> Result<AnyWith, ConfigError> {
        let prepared = resolve_with(with, &self.config_dir, || self.sink.with_schema())
            .and_then(|with| self.sink.prepare_with(&with));
        prepared.map_err(|error| error.at("with"))
    }

    /// Like [`prepare`](Self::prepare), for a route's table.
    pub fn prepare_route(&self, with: &Value) -> Result<AnyWith, ConfigError> {
        let prepared = self.prepare(with)?;
        self.sink
            .fits_route(&prepared)
            .map_err(|error| error.at("with"))?;
        Ok(prepared)
    }

    pub fn awaits_reply(&self, with: &AnyWith) -> bool {
        self.sink.route_awaits_reply(with)
    }

    pub fn call_sites(&self) -> Vec<CallSite> {
        self.sink.call_sites()
    }

    /// Asks the sink for the recipients of a delivery that has none yet.
    pub async fn expand(&self, with: &AnyWith, delivery: &Delivery) -> Result<Expansion, Failure> {
        if delivery.recipient.is_some() {
            return Ok(Expansion::Whole);
        }
        Ok(match self.guard(self.sink.split(with, delivery)).await? {
            Some(recipients) => Expansion::Parts(
                recipients
                    .into_iter()
                    .map(|recipient| delivery.to(recipient))
                    .collect(),
            ),
            None => Expansion::Whole,
        })
    }

    pub async fn preview(&self, with: &AnyWith, delivery: &Delivery) -> Result<Value, Failure> {
        self.guard(self.sink.show(with, delivery)).await
    }

    pub async fn check(&self) -> Result<String, Failure> {
        self.guard(self.sink.check_live()).await
    }

    pub async fn run_background(&self, stop: CancellationToken) {
        self.sink.run_background(stop).await;
    }

    pub async fn is_idle(&self) -> bool {
        self.sink.background_is_idle().await
    }

    /// Fails while the sink is paused.
    pub fn require_unpaused(&self) -> Result<(), Failure> {
        if self.is_paused() {
            return Err(Failure::unavailable(format_args!(
                "the sink `{}` is paused",
                self.name
            )));
        }
        Ok(())
    }

    /// One attempt at a delivery that no route has scheduled. Waiting for a slot and a turn is not timed.
    pub async fn call(&self, with: &AnyWith, delivery: &Delivery) -> Verdict {
        self.require_unpaused()?;
        let withdrawn = delivery.withdrawn.clone().unwrap_or_default();
        let Some(slot) = withdrawn.run_until_cancelled(self.admission.admit()).await else {
            return Err(Failure::reject("the call was withdrawn"));
        };
        // The wait for a turn may have been long.
        self.require_unpaused()?;
        let batch = [(with, delivery)];
        let verdict = waits::holding(self.admission.clone(), slot, None, self.attempt(&batch))
            .await
            .remove(0);
        self.status.count_call(&verdict);
        verdict
    }

    /// Runs some of the sink's code. If that hangs or panics, it has not delivered.
    pub(crate) async fn guard<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let timeout = self.settings.timeout;
        let ended = waits::timed(timeout.0, caught(work)).await;
        ended.unwrap_or_else(|| Err(Failure::retry(format_args!("timed out after {timeout}"))))
    }

    /// One verdict for each delivery, whatever the sink does. The dispatcher has taken a slot and the turns for it.
    pub(crate) async fn attempt(&self, batch: &[(&AnyWith, &Delivery)]) -> Vec<Verdict> {
        let began = Instant::now();
        let work = async { Ok(self.sink.attempt(batch).await) };
        let verdicts = if self.traits.times_its_requests {
            caught(work).await
        } else {
            self.guard(work).await
        };
        self.status.latency.observe(began.elapsed().as_secs_f64());
        match verdicts {
            Ok(verdicts) if verdicts.len() == batch.len() => verdicts,
            // With too few or too many, there is no telling which is whose.
            Ok(_) => vec![Err(Failure::retry("the sink gave no verdict")); batch.len()],
            Err(failure) => vec![Err(failure); batch.len()],
        }
    }
}

async fn caught<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    ended.unwrap_or_else(|_| Err(Failure::retry("the sink panicked")))
}
