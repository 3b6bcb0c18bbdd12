//! Runs one sink on a thread and runtime of its own, so that no sink can hold up another.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use eventfan_core::Throttle;
use eventfan_engine::{Router, SinkClient, State};
use futures::FutureExt;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::sink_consumer::{ConsumerSetup, SinkConsumer};
use super::start::unasked_history;

const RETRY: Duration = Duration::from_secs(2);

/// Starts the thread. The receiver tells when the sink has stopped, and is closed if it panicked.
///
/// The runtime stays until `all_done`, since other sinks' calls may use connections that live on it.
pub fn spawn_sink_thread(
    setup: Arc<ConsumerSetup>,
    sink: Arc<SinkClient>,
    stop: CancellationToken,
    all_done: CancellationToken,
) -> Result<oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (stopped, receiver) = oneshot::channel();
    std::thread::Builder::new()
        .name(format!("sink-{}", sink.name))
        .spawn(move || {
            let work = async {
                let drained = CancellationToken::new();
                tokio::join!(
                    consume(&setup, &sink, &stop).map(|()| drained.cancel()),
                    work_in_background(&sink, &drained)
                );
                let _ = stopped.send(());
                all_done.cancelled().await;
            };
            runtime.block_on(work);
            runtime.shutdown_background();
        })?;
    Ok(receiver)
}

async fn consume(setup: &Arc<ConsumerSetup>, sink: &Arc<SinkClient>, stop: &CancellationToken) {
    let log = Throttle::new();
    while let Some(joined) = stop.run_until_cancelled(join(setup, sink)).await {
        let served = match joined {
            Ok(mut consumer) => {
                let served = stop.run_until_cancelled(consumer.serve()).await;
                consumer.leave().await;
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

async fn join(setup: &Arc<ConsumerSetup>, sink: &Arc<SinkClient>) -> Result<SinkConsumer> {
    let mut reloads = setup.engine.routing.subscribe();
    while setup.topics_of(sink).is_empty() {
        reloads.changed().await?;
    }
    let router = Router::new(setup.engine.routing(), sink);
    let mut topics = setup.topics_of(sink);
    let unasked = unasked_history(&setup.kafka, sink, &topics).await?;
    topics.retain(|topic| !unasked.contains(topic.as_str()));
    if let Some(topic) = unasked.first() {
        let name = &sink.name;
        let now = Utc::now().format("%FT%TZ");
        let request = format!(
            "the sink `{name}` is new to the topic `{topic}`, whose earliest record is over a day old; under [sinks.{name}], \
             set start = \"earliest\" to deliver all of it, or a time such as start = \"{now}\", and restart"
        );
        sink.status.set_error(&request);
        sink.status.now.lock().state = State::Waiting;
        ensure!(!topics.is_empty(), request);
        tracing::error!(sink = name, "{request}");
    }
    SinkConsumer::join(setup, sink, router, &topics)
}

async fn work_in_background(sink: &SinkClient, stop: &CancellationToken) {
    while AssertUnwindSafe(sink.run_background(stop.clone()))
        .catch_unwind()
        .await
        .is_err()
    {
        tracing::error!(sink = sink.name, "the sink's background work panicked");
        if stop
            .run_until_cancelled(tokio::time::sleep(RETRY))
            .await
            .is_none()
        {
            return;
        }
    }
}
