//! The contract between a sink and the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::delivery::Delivery;
use crate::mask::Masks;
use crate::settings::ConfigError;
use crate::verdict::{Failure, Verdict};
use crate::worker::Worker;

/// A kind of destination.
///
/// A sink makes one attempt and says how it went. The engine does the rest: routing, order, concurrency, rate,
/// time-outs, retries, dead letters, receipts and metrics. Any call may be cancelled at an `await`. One that panics
/// or outlasts the time-out counts as [`retry`](Failure::retry). No call may block its thread.
pub trait Sink: Sized + Send + Sync + 'static {
    /// The sink's table, less `kind` and the keys that every sink has. Its `with` tables are left unresolved.
    type Config: DeserializeOwned + JsonSchema;
    /// The `with` table of a route or call. A missing one reads as an empty table.
    type With: DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// How many calls run at once, unless the config says otherwise.
    const CONCURRENCY: usize = 64;

    /// Makes the sink without touching the network, so that `check` works offline and a dead receiver stops no start.
    fn build(config: Self::Config, setup: &Setup) -> Result<Self, ConfigError>;

    /// Checks a `with` table and loads what it names. Runs at start-up and on each reload.
    fn prepare(&self, _with: &mut Self::With) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Checks what a route's `with` needs beyond a call's, whose caller may supply the recipient.
    fn check_route(&self, _with: &Self::With) -> Result<(), ConfigError> {
        Ok(())
    }

    /// How the engine must treat this sink.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// The calls that this sink's config makes through other sinks, to be checked at start-up.
    fn calls(&self) -> Vec<CallSite> {
        Vec::new()
    }

    /// Splits a delivery that has no recipient yet. Each recipient gets their own id, verdict, order and receipt.
    fn recipients(
        &self,
        _with: &Self::With,
        _delivery: &Delivery,
    ) -> impl Future<Output = Result<Option<Vec<String>>, Failure>> + Send {
        async { Ok(None) }
    }

    /// Makes one attempt.
    fn deliver(&self, with: &Self::With, delivery: &Delivery) -> impl Future<Output = Verdict> + Send;

    /// Makes one attempt at each of up to [`Traits::batch`] deliveries, and gives their verdicts in order.
    fn deliver_batch(&self, batch: &[(&Self::With, &Delivery)]) -> impl Future<Output = Vec<Verdict>> + Send {
        async move {
            let mut verdicts = Vec::with_capacity(batch.len());
            for (with, delivery) in batch {
                verdicts.push(self.deliver(with, delivery).await);
            }
            verdicts
        }
    }

    /// What [`deliver`](Self::deliver) would send, without credentials, times or the delivery's id.
    ///
    /// `explain` and `test` show it, and lookups with equal previews share one reply.
    fn preview(&self, _with: &Self::With, delivery: &Delivery) -> impl Future<Output = Result<Value, Failure>> + Send {
        async { Ok(serde_json::json!({ "event": delivery.event().to_value() })) }
    }

    /// What the deployment keeps from whoever may only read, if this sink's config says so.
    fn masks(&self) -> Option<Arc<Masks>> {
        None
    }

    /// Tries the connection and credentials without delivering, for `check --live`, and says what it reached.
    fn check(&self) -> impl Future<Output = Result<String, Failure>> + Send {
        async { Ok("nothing to try".into()) }
    }

    /// Works in the background on each worker that runs this sink, and returns soon after `stop`.
    fn run(&self, _stop: CancellationToken) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Whether [`run`](Self::run) has nothing due. `--drain` waits for that.
    fn is_idle(&self) -> impl Future<Output = bool> + Send {
        async { true }
    }
}

/// What a sink declares about itself.
#[derive(Debug, Clone, Copy)]
pub struct Traits {
    /// The most deliveries in one call.
    pub batch: usize,
    /// How long a delivery may wait for its batch to fill.
    pub linger: Duration,
    /// Events of one case or key must arrive in order.
    pub ordered: bool,
    /// The sink keeps the history: `#` gives it activity too, it writes no receipts, and it starts at the earliest record.
    pub record_keeper: bool,
}

impl Default for Traits {
    fn default() -> Self {
        Self { batch: 1, linger: Duration::ZERO, ordered: true, record_keeper: false }
    }
}

/// What a sink is built with.
#[derive(Clone)]
pub struct Setup {
    /// The sink's name in the config.
    pub name: String,
    /// The folder of templates.
    pub templates: PathBuf,
    /// How many calls the engine runs at once.
    pub concurrency: usize,
    /// When the engine cancels a call.
    pub timeout: Duration,
    /// The worker. Its sinks cannot be called until all are built.
    pub worker: Arc<dyn Worker>,
}

/// A place in a sink's config that names another sink.
#[derive(Debug, Clone)]
pub struct CallSite {
    /// The keys from the sink's table to the table that holds the name and `with`.
    pub path: Vec<String>,
    /// The sink that is named.
    pub sink: String,
    /// What it is called with.
    pub with: Value,
}
