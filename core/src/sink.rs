//! The contract between a sink and the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::delivery::Delivery;
use crate::settings::ConfigError;
use crate::verdict::{Failure, Verdict};
use crate::worker::Worker;

/// A kind of destination.
///
/// A sink needs two methods. [`build`](Self::build) makes it, and [`deliver`](Self::deliver) makes one attempt and
/// says how it went. The engine does the rest: routing, order, concurrency, rate, time-outs, retries, dead letters,
/// receipts and metrics. All other methods are optional.
///
/// The engine may cancel any call at an `await`. A call that panics or outlasts the sink's `timeout` counts as
/// [`retry`](Failure::retry). No call may block its thread.
///
/// ```
/// use eventfan_core::{ConfigError, Delivery, Done, Setup, Sink, Template, Verdict};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Print {}
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct With {
///     line: Template,
/// }
///
/// impl Sink for Print {
///     type Config = Self;
///     type With = With;
///
///     fn build(config: Self, _: &Setup) -> Result<Self, ConfigError> {
///         Ok(config)
///     }
///
///     async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
///         println!("{}", with.line.render(&delivery.scope).await?);
///         Ok(Done::default())
///     }
/// }
/// ```
pub trait Sink: Sized + Send + Sync + 'static {
    /// The sink's table in the config, without `kind` and the other keys that every sink has.
    type Config: DeserializeOwned + JsonSchema;
    /// The `with` table of a route that leads to this sink. A missing one reads as an empty table.
    type With: DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// How many calls run at once, unless the config says otherwise.
    const CONCURRENCY: usize = 64;
    /// The names that this sink adds to a [`Scope`](crate::Scope) and whose fields conditions may read.
    /// A condition that reads the fields of an undeclared name is a fault in the config.
    const VARIABLES: &[&str] = &[];

    /// Called once, when the config is loaded. An error stops the command, and names the line.
    ///
    /// It must not touch the network, so that `check` works offline and a dead receiver stops no start.
    fn build(config: Self::Config, setup: &Setup) -> Result<Self, ConfigError>;

    /// Called for each attempt at a delivery. The verdict decides whether the engine moves on, retries it, backs the
    /// sink off, or writes a dead letter.
    fn deliver(
        &self,
        with: &Self::With,
        delivery: &Delivery,
    ) -> impl Future<Output = Verdict> + Send;

    /// Called for each `with` table, at start-up and on each reload, to check it and load what it names.
    /// After an error the start fails, or the old routes stay.
    fn prepare(&self, _with: &mut Self::With) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Called after [`prepare`](Self::prepare), but only for a route's table. An error has the same effect.
    ///
    /// An approval that calls this sink names the recipient itself. A route cannot, so a mail's route needs `to`.
    fn check_route(&self, _with: &Self::With) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Called for each route, after [`check_route`](Self::check_route). If it is true, an HTTP caller who waits for a
    /// reply gets this route's before any other's.
    fn awaits_reply(&self, _with: &Self::With) -> bool {
        false
    }

    /// Called once, after [`build`](Self::build). The engine treats the sink accordingly from then on.
    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Called at start-up and on each reload, for the other sinks that this one will [call](Worker::call).
    /// The engine checks that each exists and takes its `with` table.
    fn calls(&self) -> Vec<CallSite> {
        Vec::new()
    }

    /// Called before the first attempt at a delivery that has no recipient yet. Given a list, the engine puts one
    /// delivery for each recipient in its place, each with its own id, verdict, order and receipt.
    fn recipients(
        &self,
        _with: &Self::With,
        _delivery: &Delivery,
    ) -> impl Future<Output = Result<Option<Vec<String>>, Failure>> + Send {
        async { Ok(None) }
    }

    /// Called with up to [`Traits::batch`] deliveries. It gives their verdicts in order, and the engine acts on each
    /// as on that of [`deliver`](Self::deliver). With too few or too many verdicts, all are retried.
    fn deliver_batch(
        &self,
        batch: &[(&Self::With, &Delivery)],
    ) -> impl Future<Output = Vec<Verdict>> + Send {
        async move {
            let mut verdicts = Vec::with_capacity(batch.len());
            for (with, delivery) in batch {
                verdicts.push(self.deliver(with, delivery).await);
            }
            verdicts
        }
    }

    /// Called by `explain` and `test`, which show the result, and before a lookup. Lookups with equal previews share
    /// one reply.
    ///
    /// It gives what [`deliver`](Self::deliver) would send, without credentials, times or the delivery's id.
    fn preview(
        &self,
        _with: &Self::With,
        delivery: &Delivery,
    ) -> impl Future<Output = Result<Value, Failure>> + Send {
        async { Ok(serde_json::json!({ "event": delivery.event().to_value() })) }
    }

    /// Called by `check --live`, which prints the result. It tries the connection and credentials, delivers nothing,
    /// and says what it reached.
    fn check(&self) -> impl Future<Output = Result<String, Failure>> + Send {
        async { Ok("nothing to try".into()) }
    }

    /// Called once on each worker that runs this sink, for background work, and again if it panics. `stop` is
    /// cancelled after the last delivery, and the worker then waits a short while for it to return.
    fn run(&self, _stop: CancellationToken) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Called by `run --drain` once Kafka holds nothing more. It exits when [`run`](Self::run) has nothing due.
    fn is_idle(&self) -> impl Future<Output = bool> + Send {
        async { true }
    }
}

/// What a sink declares about itself. Set the fields that differ, and take the rest from `Traits::default()`.
#[derive(Debug, Clone, Copy)]
pub struct Traits {
    /// The most deliveries in one call. The default is 1.
    pub batch: usize,
    /// How long a delivery may wait for its batch to fill.
    pub linger: Duration,
    /// Events of one case or key must arrive in order. On by default.
    pub ordered: bool,
    /// Each successful delivery gets a receipt. On by default; a dead letter always gets one.
    pub writes_receipts: bool,
    /// An HTTP caller who waits for a reply waits for this sink too. On by default.
    pub gives_replies: bool,
    /// Patterns such as `#` give it eventfan's own activity too, and word of each unreadable record.
    pub takes_activity: bool,
    /// When it is new to a topic, it reads all of it, however old, without the config's `start`.
    pub starts_at_earliest: bool,
    /// It goes through every value of every event, so the engine notes their places while it checks the JSON.
    pub reads_every_value: bool,
    /// It recognises an event that was sent again, so by default the engine suppresses none.
    pub knows_repeats: bool,
    /// It keeps to [`Setup::timeout`] itself, for each request of a batch, so the engine cancels no call.
    pub times_its_requests: bool,
    /// It keeps something in the [store](crate::Worker::store), so all workers must have the same one.
    pub uses_store: bool,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            batch: 1,
            linger: Duration::ZERO,
            ordered: true,
            writes_receipts: true,
            gives_replies: true,
            takes_activity: false,
            starts_at_earliest: false,
            reads_every_value: false,
            knows_repeats: false,
            times_its_requests: false,
            uses_store: false,
        }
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
    /// What the worker does for its sinks. It knows no other sink until all are built.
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
