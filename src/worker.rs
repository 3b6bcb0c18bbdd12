//! Runs a worker: the server, the inputs and the consumers, from start to a bounded stop.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use eventfan_engine::{SinkClient, UnknownSink};
use eventfan_stand_ins::Mailbox;
use futures::FutureExt;
use futures::future::FusedFuture;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::app::App;
use crate::consumer::{Group, Health, SHUTDOWN_TIMEOUT, Setup, Watch, drained, run_group};
use crate::dead::DeadMirror;
use crate::inputs::read_queues;
use crate::parked::ParkedMirror;
use crate::server::{Listening, Server, Serving, Totals};

/// How long a stopping worker waits for activity that no record depends on.
const LAST_ACTIVITY_TIMEOUT: Duration = Duration::from_secs(1);

/// How to [`run`].
#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// The sinks to run, or all if there are none. With each must come the others of its `group`.
    pub only: Vec<String>,
    /// Return once all that is in Kafka has been handled, with all the activity that it causes.
    pub drain: bool,
    /// Cancel this to stop: deliveries that are under way get `drain_for` to finish.
    pub stop: CancellationToken,
}

/// Runs the worker until it is stopped or drained.
pub async fn run(app: Arc<App>, options: RunOptions) -> Result<()> {
    run_with_mailbox(&app, options, None).await
}

/// The console shows the mail in `mailbox`.
pub async fn run_with_mailbox(
    app: &App,
    options: RunOptions,
    mailbox: Option<Arc<Mailbox>>,
) -> Result<()> {
    let sinks = chosen_sinks(app, &options.only)?;
    let groups = Group::all_of(&app.engine, &sinks)?;
    let stop = options.stop.child_token();
    // However this ends, even by being dropped, the consumers drain and leave their groups.
    let _end_consumers = stop.clone().drop_guard();

    let needed_groups = app.kafka.groups_of(&app.engine.routing(), &sinks);
    let mut watch = Watch::new(app.kafka.clone(), app.engine.journal.clone(), needed_groups);
    let dead = Arc::new(DeadMirror::new(app.kafka.clone()));
    let server = serve(app, &watch.health, &dead, mailbox, !options.drain).await?;
    // A drain does not wait for its topics.
    let connect = async {
        if options.drain {
            return watch.check_readiness().await;
        }
        watch.until_ready().await;
        Ok(())
    };
    let Some(connected) = stop.run_until_cancelled(connect).await else {
        return Ok(());
    };
    connected?;

    let setup = Arc::new(Setup {
        kafka: app.kafka.clone(),
        engine: app.engine.clone(),
        drain_for: app.config.drain_for.0,
        bounds: watch.bounds.subscribe(),
    });
    let consumers = groups
        .into_iter()
        .map(|group| tokio::spawn(run_group(setup.clone(), group, stop.clone())));
    let mut consumers = futures::future::try_join_all(consumers).fuse();
    let deliveries_ended = CancellationToken::new();
    let mut sinks_work = JoinSet::new();
    for sink in &sinks {
        sinks_work.spawn(work_in_background(sink.clone(), deliveries_ended.clone()));
    }
    // A drain is soon over, and may never be asked for its dead letters.
    let following = (!options.drain).then(|| dead.follow(app.engine.journal.clone()));
    let _following = following.map(|following| AbortOnDropHandle::new(tokio::spawn(following)));
    tracing::info!(
        name = app.config.name,
        sinks = sinks.len(),
        "the worker is running"
    );
    let reading = read_queues(
        app.inputs.clone(),
        app.engine.clone(),
        stop.clone(),
        options.drain,
    );
    let mut inputs = AbortOnDropHandle::new(tokio::spawn(reading)).fuse();

    let drained_if_asked = async {
        (&mut inputs).await.context("an input panicked")?;
        if options.drain {
            drained(&app.kafka, &app.engine, &sinks).await
        } else {
            std::future::pending().await
        }
    };
    let result = tokio::select! {
        () = stop.cancelled() => Ok(()),
        drained = drained_if_asked => drained,
        () = watch.follow(&sinks) => Ok(()),
        Err(_) = &mut consumers => Err(anyhow!("a consumer panicked")),
    };

    *watch.health.not_ready.lock() = Some("stopping".into());
    stop.cancel();
    let background = &app.engine.journal.background;
    background.close();
    let stopped = async {
        if !consumers.is_terminated() {
            let _ = consumers.await;
        }
        deliveries_ended.cancel();
        sinks_work.join_all().await;
        if !inputs.is_terminated() {
            let _ = inputs.await;
        }
        let _ = timeout(LAST_ACTIVITY_TIMEOUT, background.wait()).await;
    };
    // After its drain, a consumer commits and leaves its group, and then the sinks end their background work.
    if timeout(setup.drain_for + 3 * SHUTDOWN_TIMEOUT, stopped)
        .await
        .is_err()
    {
        tracing::warn!(
            "stopping without waiting any longer; what was not committed will be repeated"
        );
    }
    server.stop().await;
    tracing::info!("the worker has stopped");
    result
}

async fn work_in_background(sink: Arc<SinkClient>, stop: CancellationToken) {
    const RETRY: Duration = Duration::from_secs(2);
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

fn chosen_sinks(app: &App, names: &[String]) -> Result<Vec<Arc<SinkClient>>, UnknownSink> {
    if names.is_empty() {
        return Ok(app.engine.sinks.iter().cloned().collect());
    }
    names
        .iter()
        .map(|name| app.engine.sinks.named(name).cloned())
        .collect()
}

/// Starts the server, and shows a generated token if the worker `is_attended`.
async fn serve(
    app: &App,
    health: &Arc<Health>,
    dead: &Arc<DeadMirror>,
    mailbox: Option<Arc<Mailbox>>,
    is_attended: bool,
) -> Result<Serving> {
    let listening = Listening::bind(&app.config.server).await?;
    let public_url = app.config.server.base_url(listening.address);
    app.public_url.send_replace(public_url.clone());
    let server = Server {
        config: app.config.clone(),
        public_url,
        engine: app.engine.clone(),
        inputs: app.inputs.clone(),
        history: app.history.clone(),
        approvals: app.approvals.clone(),
        health: health.clone(),
        dead: dead.clone(),
        parked: ParkedMirror::new(app.kafka.clone()),
        mailbox,
        tokens: crate::server::Tokens::new(&app.config.server),
        totals: Totals::default(),
        closing: CancellationToken::new(),
    };
    Ok(listening.serve(server, is_attended))
}
