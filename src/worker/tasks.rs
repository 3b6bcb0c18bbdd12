//! The consumers and the sinks' background work, kept in step with the config and with the worker's duty.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use eventfan_engine::SinkClient;
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::crew::Crew;
use crate::consumer::{Choice, Group, Setup, run_group};

pub struct Tasks {
    setup: Arc<Setup>,
    choice: Choice,
    consumers: Crew<Group>,
    background: Crew<Arc<SinkClient>>,
}

impl Tasks {
    pub fn new(setup: Arc<Setup>, choice: Choice) -> Self {
        Self {
            setup,
            choice,
            consumers: Crew::new(),
            background: Crew::new(),
        }
    }

    /// Returns only if a consumer panics.
    pub async fn run(&mut self) -> Result<()> {
        let mut duties = self.setup.presence.duty.subscribe();
        let mut reloads = self.setup.engine.routing.subscribe();
        loop {
            let routing = self.setup.presence.routing();
            let groups = routing.map_or_default(|routing| self.choice.groups(&routing));
            let consume = |group, stop| run_group(self.setup.clone(), group, stop);
            self.consumers.adjust(groups, consume).await;
            // A worker on standby still takes votes, so it goes on following approvals.
            let sinks = self.choice.sinks(&self.setup.engine.routing());
            self.background.adjust(sinks, work_in_background).await;
            tokio::select! {
                _ = duties.changed() => {}
                _ = reloads.changed() => {}
                panicked = self.consumers.panicked() => return panicked,
            }
        }
    }

    /// The consumers drain, commit and leave their groups. Only then do the sinks end their background work.
    pub async fn stop(&mut self) {
        self.consumers.stop().await;
        self.background.stop().await;
    }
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
