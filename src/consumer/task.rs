//! Keeps one group's consumer running.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use eventfan_core::Throttle;
use eventfan_engine::State;
use tokio_util::sync::CancellationToken;

use super::group::Survey;
use super::group_consumer::GroupConsumer;
use super::lots;
use super::plan::Plan;
use super::setup::{Group, Setup};

const RETRY: Duration = Duration::from_secs(2);

/// Returns when it has been stopped, and has drained and left the group.
pub async fn run_group(setup: Arc<Setup>, group: Group, stop: CancellationToken) {
    let group = Arc::new(group);
    let log = Throttle::new();
    while let Some(joined) = stop.run_until_cancelled(join(&setup, &group)).await {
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
            for sink in &group.sinks {
                sink.status.set_error(&cause);
                let mut status = sink.status.now.lock();
                if status.state != State::Waiting {
                    status.state = State::Failing;
                }
            }
            if let Some(suppressed) = log.allow() {
                tracing::error!(group = group.name, suppressed, "{cause}");
            }
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
    }
}

async fn join(setup: &Arc<Setup>, group: &Arc<Group>) -> Result<GroupConsumer> {
    let mut reloads = setup.engine.routing.subscribe();
    loop {
        await_earlier_release(setup, group).await;
        let plan = Plan::make(setup, group).await?;
        if !plan.subscription().is_empty() {
            return GroupConsumer::join(setup, group, plan).await;
        }
        // No partition will be surveyed, yet deliveries may be parked under routes that are gone.
        lots::load(setup, group, &plan, &mut Survey::default()).await?;
        reloads.changed().await?;
    }
}

/// Release 0.1 reads in the groups that now hold the copies of the positions. The worker stays ready while it waits,
/// so that a rolling deploy goes on to stop those workers.
async fn await_earlier_release(setup: &Setup, group: &Group) {
    const INTERVAL: Duration = Duration::from_millis(500);
    let kafka = &setup.kafka;
    let copies: Vec<_> = group
        .sinks
        .iter()
        .map(|sink| kafka.copy_group(&sink.name))
        .collect();
    let mut has_said_so = false;
    loop {
        // If the broker will not say, the first commit to such a group fails instead.
        let members = kafka.members(copies.clone()).await.unwrap_or_default();
        let Some((in_use, _)) = members.into_iter().find(|(_, count)| *count > 0) else {
            return;
        };
        if !std::mem::replace(&mut has_said_so, true) {
            let cause = format!(
                "waiting for the workers of an earlier release to leave the group {in_use}"
            );
            tracing::warn!(group = group.name, "{cause}");
            group
                .sinks
                .iter()
                .for_each(|sink| sink.status.set_error(&cause));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
