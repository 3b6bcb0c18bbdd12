//! Runs a worker: the server, the inputs and the consumers, from start to a bounded stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use eventfan_engine::Routing;
use eventfan_stand_ins::Mailbox;
use futures::FutureExt;
use futures::future::FusedFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::tasks::Tasks;
use crate::app::App;
use crate::consumer::{Choice, Health, SHUTDOWN_TIMEOUT, Setup, Watch, drained};
use crate::control::Presence;
use crate::dead::DeadMirror;
use crate::deployment::keep_up;
use crate::inputs::read_queues;
use crate::parked::ParkedMirror;
use crate::server::{Listening, Server, Serving, Tokens, Totals};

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
    let routing = app.engine.routing();
    let choice = Choice::new(options.only, &routing)?;
    let stop = options.stop.child_token();
    // However this ends, even by being dropped, the inputs stop.
    let _end_inputs = stop.clone().drop_guard();

    let sinks = choice.sinks(&routing);
    let needed_groups = app.kafka.groups_of(&routing, &sinks);
    let mut watch = Watch::new(app.kafka.clone(), app.engine.journal.clone(), needed_groups);
    let chosen = choice.clone();
    let needs_store = move |routing: &Routing| {
        chosen
            .sinks(routing)
            .iter()
            .any(|sink| sink.traits.uses_store)
    };
    let presence = Arc::new(Presence::new(
        app.control.clone(),
        app.engine.clone(),
        app.store.clone(),
        needs_store,
    ));
    let dead = Arc::new(DeadMirror::new(app.kafka.clone()));
    let server = serve(app, &watch.health, &dead, mailbox, !options.drain).await?;
    let Some(connected) = stop
        .run_until_cancelled(connect(&mut watch, &presence, options.drain))
        .await
    else {
        presence.leave().await;
        return Ok(());
    };
    connected?;

    let beating = presence.clone();
    let mut beating = AbortOnDropHandle::new(tokio::spawn(async move { beating.run().await }));
    let setup = Arc::new(Setup {
        kafka: app.kafka.clone(),
        engine: app.engine.clone(),
        presence: presence.clone(),
        drain_for: app.config.drain_for.0,
        bounds: watch.bounds.subscribe(),
    });
    let mut tasks = Tasks::new(setup.clone(), choice.clone());
    // A drain is soon over, and may never be asked for its dead letters.
    let following = (!options.drain).then(|| dead.follow(app.engine.journal.clone()));
    let _following = following.map(|following| AbortOnDropHandle::new(tokio::spawn(following)));
    let mut inputs = None;

    let work = async {
        presence.until_settled().await;
        watch.set_readiness(&Ok(()));
        let generation = app.engine.routing().generation.clone();
        tracing::info!(
            name = app.config.name,
            generation,
            sinks = sinks.len(),
            "the worker is running"
        );
        let reading = read_queues(
            app.inputs.clone(),
            app.engine.clone(),
            stop.clone(),
            options.drain,
        );
        let inputs = inputs.insert(AbortOnDropHandle::new(tokio::spawn(reading)).fuse());
        let drained_if_asked = async {
            inputs.await.context("an input panicked")?;
            match options.drain {
                true => drained(&app.kafka, &app.control, &app.engine, &choice).await,
                false => std::future::pending().await,
            }
        };
        tokio::select! {
            drained = drained_if_asked => drained,
            panicked = tasks.run() => panicked,
            () = watch.follow(&app.engine) => Ok(()),
            () = keep_up(&app.kafka, &app.engine, &presence) => Ok(()),
        }
    };
    let result = tokio::select! {
        () = stop.cancelled() => Ok(()),
        worked = work => worked,
        refused = &mut beating => refused.unwrap_or_else(|panic| Err(panic.into())),
    };

    *watch.health.not_ready.lock() = Some("stopping".into());
    presence.begin_stopping();
    stop.cancel();
    let background = &app.engine.journal.background;
    background.close();
    let stopped = async {
        tasks.stop().await;
        if let Some(inputs) = inputs.filter(|inputs| !inputs.is_terminated()) {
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
    drop(beating);
    tokio::join!(presence.leave(), server.stop());
    tracing::info!("the worker has stopped");
    result
}

/// Waits until the topics are fit for use and the first heartbeat is out. A drain does not wait, but fails.
async fn connect(watch: &mut Watch, presence: &Presence, is_drain: bool) -> Result<()> {
    const RETRY: Duration = Duration::from_secs(1);
    loop {
        let mut connected = watch.check().await;
        if connected.is_ok() {
            connected = presence.beat().await;
        }
        if connected.is_ok() || is_drain {
            return connected;
        }
        watch.set_readiness(&connected);
        tokio::time::sleep(RETRY).await;
    }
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
        kafka: app.kafka.clone(),
        control: app.control.clone(),
        engine: app.engine.clone(),
        inputs: app.inputs.clone(),
        history: app.history.clone(),
        approvals: app.approvals.subscribe(),
        health: health.clone(),
        dead: dead.clone(),
        parked: ParkedMirror::new(app.kafka.clone(), app.engine.clone()),
        mailbox,
        tokens: Tokens::new(app.latest.subscribe()),
        totals: Totals::default(),
        closing: CancellationToken::new(),
    };
    Ok(listening.serve(server, is_attended))
}
