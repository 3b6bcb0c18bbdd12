//! Runs one sink on a thread and runtime of its own, so that no sink can hold up another.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use eventfan_core::Throttle;
use futures::FutureExt;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::pump::Pump;
use super::status::State;
use crate::app::App;
use crate::kafka::Edge;
use crate::routes::Router;
use crate::sink_handle::SinkHandle;

/// A new sink does not start unasked on records older than this.
const FRESH: Duration = Duration::from_secs(24 * 3600);
const RETRY: Duration = Duration::from_secs(2);

/// Starts the thread. The receiver tells when the sink has stopped, and is closed if it panicked.
///
/// The runtime stays until `all_done`, since other sinks' calls may use connections that live on it.
pub fn spawn(
    app: Arc<App>,
    sink: Arc<SinkHandle>,
    stop: CancellationToken,
    all_done: CancellationToken,
) -> Result<oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (stopped, receiver) = oneshot::channel();
    std::thread::Builder::new().name(format!("sink-{}", sink.name)).spawn(move || {
        let work = async {
            let drained = CancellationToken::new();
            tokio::join!(consume(&app, &sink, &stop).map(|()| drained.cancel()), work_in_background(&sink, &drained));
            let _ = stopped.send(());
            all_done.cancelled().await;
        };
        runtime.block_on(work);
        runtime.shutdown_background();
    })?;
    Ok(receiver)
}

async fn consume(app: &Arc<App>, sink: &Arc<SinkHandle>, stop: &CancellationToken) {
    let log = Throttle::new();
    while let Some(joined) = stop.run_until_cancelled(join(app, sink)).await {
        let served = match joined {
            Ok(mut pump) => {
                let served = stop.run_until_cancelled(pump.serve()).await;
                pump.leave().await;
                served.unwrap_or(Ok(()))
            }
            Err(error) => Err(error),
        };
        if let Err(error) = served {
            let cause = format!("{error:#}");
            sink.status.set_error(&cause);
            if let Some(suppressed) = log.allow() {
                tracing::error!(sink = sink.name, suppressed, "{cause}");
            }
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
    }
}

async fn join(app: &Arc<App>, sink: &Arc<SinkHandle>) -> Result<Pump> {
    let mut reloads = app.routing_changes().subscribe();
    while app.topics_of(&sink.name).is_empty() {
        reloads.changed().await?;
    }
    let (router, mut topics) = (Router::new(app.routing(), &sink.name), app.topics_of(&sink.name));
    let unasked = unasked_history(app, sink, &topics).await?;
    topics.retain(|topic| !unasked.contains(topic.as_str()));
    if let Some(topic) = unasked.first() {
        let (name, now) = (&sink.name, Utc::now().format("%FT%TZ"));
        let request = format!(
            "the sink `{name}` is new to the topic `{topic}`, whose earliest record is over a day old; under [sinks.{name}], \
             set start = \"earliest\" to deliver all of it, or a time such as start = \"{now}\", and restart"
        );
        sink.status.set_error(&request);
        sink.status.now.lock().state = State::Waiting;
        ensure!(!topics.is_empty(), request);
        tracing::error!(sink = name, "{request}");
    }
    Pump::join(app, sink, router, &topics)
}

/// The topics whose old records the sink would deliver although nobody said so.
pub async fn unasked_history(app: &App, sink: &SinkHandle, topics: &[String]) -> Result<BTreeSet<Arc<str>>> {
    if sink.traits.record_keeper || sink.settings.start.is_some() {
        return Ok(BTreeSet::new());
    }
    let inspector = app.kafka.inspector()?;
    let partitions = inspector.partitions(topics).await?;
    // The first record need not lie at the first offset, so it too is found by time.
    let first = inspector.offsets(&partitions, Edge::At(DateTime::UNIX_EPOCH)).await?;
    let first_fresh = inspector.offsets(&partitions, Edge::At(Utc::now() - FRESH)).await?;
    let old: Vec<_> = partitions.into_iter().filter(|partition| first[partition] < first_fresh[partition]).collect();
    if old.is_empty() {
        return Ok(BTreeSet::new());
    }
    let committed = app.kafka.group_inspector(&app.config.group(&sink.name))?.committed(&old).await?;
    Ok(old
        .into_iter()
        .filter(|partition| !committed.contains_key(partition))
        .map(|partition| partition.topic)
        .collect())
}

async fn work_in_background(sink: &SinkHandle, stop: &CancellationToken) {
    while AssertUnwindSafe(sink.sink.run_background(stop.clone())).catch_unwind().await.is_err() {
        tracing::error!(sink = sink.name, "the sink's background work panicked");
        if stop.run_until_cancelled(tokio::time::sleep(RETRY)).await.is_none() {
            return;
        }
    }
}
