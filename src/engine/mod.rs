//! The worker: one consumer group for each sink, from start to a bounded stop.

mod alarm;
mod dispatcher;
mod lag;
mod pump;
mod receipt;
mod replay;
mod reporter;
mod scheduler;
mod sink_thread;
mod status;
mod task;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::FusedFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::lag::{GroupProgress, ends_of};
pub(crate) use self::receipt::Receipt;
pub(crate) use self::replay::{Replay, Tally};
pub(crate) use self::scheduler::Pace;
pub(crate) use self::sink_thread::unasked_history;
pub(crate) use self::status::{RouteCounts, SinkStatus, State};
pub(crate) use self::task::Task;
use self::watch::Watch;
use crate::app::App;
use crate::inputs::read_queues;
use crate::server::Serving;
use crate::sink_handle::SinkHandle;

const DRAIN_INTERVAL: Duration = Duration::from_millis(50);

/// How to [`run`].
#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// The sinks to run, or all if there are none.
    pub only: Vec<String>,
    /// Return once all that is in Kafka has been handled, with all the activity that it causes.
    pub drain: bool,
    /// Cancel this to stop: deliveries that are under way get `drain_for` to finish.
    pub stop: CancellationToken,
}

/// Runs the worker until it is stopped or drained.
pub async fn run(app: Arc<App>, options: RunOptions) -> Result<()> {
    let sinks: Vec<_> = match &options.only[..] {
        [] => app.sinks().iter().cloned().collect(),
        names => names.iter().map(|name| app.sink(name).cloned()).collect::<Result<_>>()?,
    };
    let (stop, all_done) = (options.stop.child_token(), CancellationToken::new());
    let _end_threads = (stop.clone().drop_guard(), all_done.clone().drop_guard());
    let server = Serving::start(&app, !options.drain).await?;
    let mut watch = Watch::new(app.clone());
    let connect = async {
        // A drain does not wait for its topics.
        if !options.drain {
            watch.until_ready().await;
            return Ok(());
        }
        watch.check_readiness().await
    };
    let Some(connected) = stop.run_until_cancelled(connect).await else { return Ok(()) };
    connected?;
    let threads =
        sinks.iter().map(|sink| sink_thread::spawn(app.clone(), sink.clone(), stop.clone(), all_done.clone()));
    let mut threads = threads.collect::<Result<FuturesUnordered<_>>>()?;
    tracing::info!(name = app.config.name, sinks = sinks.len(), "the worker is running");
    let mut inputs = AbortOnDropHandle::new(tokio::spawn(read_queues(app.clone(), stop.clone(), options.drain))).fuse();

    let drained_if_asked = async {
        (&mut inputs).await.context("an input panicked")?;
        if options.drain { drained(&app, &sinks).await } else { std::future::pending().await }
    };

    let result = tokio::select! {
        () = stop.cancelled() => Ok(()),
        drained = drained_if_asked => drained,
        () = watch.follow(&sinks) => Ok(()),
        Some(Err(_)) = threads.next() => Err(anyhow::anyhow!("a sink's thread panicked")),
    };

    *app.not_ready.lock() = Some("stopping".into());
    stop.cancel();
    app.announcements.close();
    let stopped = async {
        threads.count().await;
        if !inputs.is_terminated() {
            let _ = inputs.await;
        }
        let _ = tokio::time::timeout(Duration::from_secs(1), app.announcements.wait()).await;
    };
    if tokio::time::timeout(app.config.drain_for.0 + 3 * pump::FAREWELL, stopped).await.is_err() {
        tracing::warn!("stopping without waiting any longer; what was not committed will be repeated");
    }
    server.stop().await;
    result
}

/// Returns when the records that were there at the start are finished, and no activity is left or being made.
pub(crate) async fn drained(app: &App, sinks: &[Arc<SinkHandle>]) -> Result<()> {
    let routing = app.routing();
    let working = sinks.iter().filter(|sink| !routing.is_paused(&sink.name));
    let groups = working.map(|sink| GroupProgress::of(app, sink)).collect::<Result<Vec<_>>>()?;
    let inputs = ends_of(app, &app.config.kafka.topics).await?;
    loop {
        if let Some(status) =
            sinks.iter().map(|sink| sink.status.now.lock().clone()).find(|status| status.state == State::Waiting)
        {
            bail!(status.last_error.context("a sink is waiting for `start`")?);
        }
        // An outage of Kafka is waited out, like one of a sink.
        if is_drained(app, &groups, &inputs).await.unwrap_or(false) {
            return Ok(());
        }
        tokio::time::sleep(DRAIN_INTERVAL).await;
    }
}

async fn is_drained(app: &App, groups: &[GroupProgress<'_>], inputs: &crate::kafka::Offsets) -> Result<bool> {
    let activity_topic = std::slice::from_ref(&app.kafka.activity_topic);
    let activity = ends_of(app, activity_topic).await?;
    let ends = inputs.clone().into_iter().chain(activity.clone()).collect();
    for group in groups {
        if group.read(&ends).await?.lag > 0 {
            return Ok(false);
        }
    }
    for group in groups {
        if !group.sink.sink.background_is_idle().await {
            return Ok(false);
        }
    }
    Ok(app.announcements.is_empty() && ends_of(app, activity_topic).await? == activity)
}
