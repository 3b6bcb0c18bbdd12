//! A built sink, with the guards that go around every call to it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use eventfan_core::json::Detail;
use eventfan_core::{AnySink, AnyWith, ConfigError, Delivery, Failure, Setup, Sink, Traits, Verdict, settings};
use futures::FutureExt;
use serde_json::{Map, Value};
use tokio::sync::{Mutex, Semaphore};

use crate::app::App;
use crate::config::{SinkSettings, resolve_with};
use crate::engine::{Pace, SinkStatus};
use crate::kinds::Kinds;

pub struct SinkHandle {
    pub name: String,
    pub settings: SinkSettings,
    pub concurrency: usize,
    pub traits: Traits,
    pub sink: Arc<dyn AnySink>,
    pub status: SinkStatus,
    dir: PathBuf,
    /// Calls from other sinks do not pass the scheduler, so they have limits of their own.
    call_slots: Semaphore,
    call_pace: Mutex<Pace>,
}

impl SinkHandle {
    pub fn build(name: &str, table: &Map<String, Value>, kinds: &Kinds, app: &Arc<App>) -> Result<Self, ConfigError> {
        let (settings, own) = SinkSettings::split(table)?;
        let unknown_kind = || ConfigError::new(settings::unknown("kind", &settings.kind, kinds.0.keys())).at("kind");
        let kind = kinds.0.get(settings.kind.as_str()).ok_or_else(unknown_kind)?;
        let concurrency = settings.concurrency.map_or(kind.concurrency, usize::from).min(Semaphore::MAX_PERMITS);
        let setup = Setup {
            name: name.into(),
            templates: app.source.dir().join(&app.config.templates),
            concurrency,
            timeout: settings.timeout.0,
            worker: app.clone(),
        };
        let sink = (kind.build)(&own, &setup).map_err(suggest_common_key)?;
        Ok(Self {
            name: name.into(),
            concurrency,
            traits: sink.declared_traits(),
            sink,
            status: SinkStatus::default(),
            dir: app.source.dir().into(),
            call_slots: Semaphore::new(concurrency),
            call_pace: Mutex::new(Pace::new(settings.rate.map(|rate| rate.0), Instant::now())),
            settings,
        })
    }

    /// How much to note of an event that is read for it. Only the history uses an outline.
    pub fn detail(&self) -> Detail {
        if self.traits.record_keeper { Detail::Outline } else { Detail::Members }
    }

    /// The sink itself, if it is of this kind.
    pub fn downcast<S: Sink>(&self) -> Option<Arc<S>> {
        (self.sink.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Resolves a `with` table's references, and has the sink check and load it.
    pub fn prepare(&self, with: &Value) -> Result<AnyWith, ConfigError> {
        resolve_with(with, &self.dir).and_then(|with| self.sink.prepare_with(&with)).map_err(|error| error.at("with"))
    }

    /// Runs some of the sink's code. If that hangs or panics, it has not delivered.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
        // Much of what is guarded ends at once, and then needs no timer.
        let ended = match futures::poll!(&mut work) {
            Poll::Ready(ended) => Ok(ended),
            Poll::Pending => tokio::time::timeout(self.settings.timeout.0, work).await,
        };
        match ended {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Failure::retry("the sink panicked")),
            Err(_) => Err(Failure::retry(format_args!("timed out after {}", self.settings.timeout))),
        }
    }

    /// One verdict for each delivery, whatever the sink does.
    pub async fn attempt(&self, batch: &[(&AnyWith, &Delivery)]) -> Vec<Verdict> {
        let began = Instant::now();
        let verdicts = self.guard(async { Ok(self.sink.attempt(batch).await) }).await;
        self.status.latency.observe(began.elapsed().as_secs_f64());
        match verdicts {
            Ok(verdicts) if verdicts.len() == batch.len() => verdicts,
            // With too few or too many, there is no telling which is whose.
            Ok(_) => vec![Err(Failure::retry("the sink gave no verdict")); batch.len()],
            Err(failure) => vec![Err(failure); batch.len()],
        }
    }

    /// One attempt for a lookup or another sink.
    pub async fn attempt_one(&self, with: &AnyWith, delivery: &Delivery) -> Verdict {
        self.call_turn().await;
        self.attempt(&[(with, delivery)]).await.remove(0)
    }

    /// Waits until the sink's rate allows a call. A caller that gives up waiting uses no turn.
    pub async fn call_turn(&self) {
        let mut pace = self.call_pace.lock().await;
        if pace.next_turn() > Instant::now() {
            tokio::time::sleep_until(pace.next_turn().into()).await;
        }
        pace.take(Instant::now());
    }

    /// Waits for a free place among the calls from other sinks.
    pub async fn call_slot(&self) -> impl Send + use<'_> {
        self.call_slots.acquire().await
    }
}

/// A kind knows only its own keys, so it cannot suggest `concurrency` for `concurency`.
fn suggest_common_key(error: ConfigError) -> ConfigError {
    let is_unknown = error.message.starts_with("unknown key") && !error.message.contains("did you mean");
    match &error.path[..] {
        [key] if is_unknown => match settings::unknown("key", key, SinkSettings::KEYS) {
            message if message.contains("did you mean") => ConfigError { message, ..error },
            _ => error,
        },
        _ => error,
    }
}
