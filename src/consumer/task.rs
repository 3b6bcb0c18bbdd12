//! Keeps one group's consumer running.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use eventfan_core::Throttle;
use eventfan_engine::{SinkClient, State};
use tokio_util::sync::CancellationToken;

use super::group::Survey;
use super::group_consumer::GroupConsumer;
use super::lots;
use super::plan::Plan;
use super::setup::{Group, Setup};
use crate::control::Table;

const RETRY: Duration = Duration::from_secs(2);
/// How often a consumer that cannot join yet looks again.
const INTERVAL: Duration = Duration::from_millis(200);

/// Returns when it has been stopped, and has drained and left the group.
pub async fn run_group(setup: Arc<Setup>, group: Group, stop: CancellationToken) {
    let group = Arc::new(group);
    let log = Throttle::new();
    set_group(&group, Some(&group.name));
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
            set_trouble(&group, &cause);
            if let Some(suppressed) = log.allow() {
                tracing::error!(group = group.name, suppressed, "{cause}");
            }
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
    }
    set_group(&group, None);
}

async fn join(setup: &Arc<Setup>, group: &Arc<Group>) -> Result<GroupConsumer> {
    let presence = &setup.presence;
    loop {
        await_other_readers(setup, group).await;
        let Some(routing) = presence.routing().filter(|routing| group.is_in(routing)) else {
            // It is about to be stopped.
            tokio::time::sleep(INTERVAL).await;
            continue;
        };
        let plan = Plan::make(setup, group, routing).await?;
        if !plan.subscription().is_empty() {
            return GroupConsumer::join(setup, group, plan).await;
        }
        // No partition will be surveyed, yet deliveries may be parked under routes that are gone.
        lots::load(setup, group, &plan, &mut Survey::default()).await?;
        while presence.is_working_by(&plan.routing) && !plan.is_outdated(&presence.control.table())
        {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

/// Only a consumer group keeps two workers from delivering one record, so nobody may read for these sinks in another.
/// The worker stays ready while it waits, so that a rolling deploy goes on to stop the others.
async fn await_other_readers(setup: &Setup, group: &Group) {
    let mut has_said_so = false;
    while let Some(cause) = other_readers(setup, group).await {
        if !has_said_so {
            tracing::warn!(group = group.name, "{cause}");
            has_said_so = true;
        }
        set_trouble(group, &cause);
        tokio::time::sleep(INTERVAL).await;
    }
    if has_said_so {
        set_group(group, Some(&group.name));
    }
}

async fn other_readers(setup: &Setup, group: &Group) -> Option<String> {
    let moved =
        |sink| reader_in_another_group(&setup.presence.control.table(), &setup.presence.id, sink);
    if let Some(cause) = group.sinks.iter().map(Arc::as_ref).find_map(moved) {
        return Some(cause);
    }
    // Release 0.1 reads in the groups that now hold the copies of the positions.
    let copies = group
        .sinks
        .iter()
        .map(|sink| setup.kafka.copy_group(&sink.id));
    // If the broker will not say, the first commit to such a group fails instead.
    let members = setup.kafka.members(copies.collect()).await.ok()?;
    let (in_use, _) = members.into_iter().find(|(_, count)| *count > 0)?;
    Some(format!(
        "waiting for the workers of an earlier release to leave the group {in_use}"
    ))
}

fn reader_in_another_group(table: &Table, own_id: &str, sink: &SinkClient) -> Option<String> {
    let mut others = table.live_workers().filter(|worker| worker.id != own_id);
    let reader = others.find(|worker| {
        let group = worker
            .sinks
            .get(&sink.id)
            .and_then(|report| report.group.as_ref());
        group.is_some_and(|group| *group != sink.settings.group)
    })?;
    Some(format!(
        "waiting for the worker {} to stop reading for `{}` in another group",
        reader.name, sink.name
    ))
}

fn set_group(group: &Group, name: Option<&String>) {
    for sink in &group.sinks {
        let mut status = sink.status.now.lock();
        status.group = name.cloned();
        status.state = State::Idle;
        status.trouble = None;
        status.has_work = false;
    }
}

/// The trouble is the whole group's, and holds up whatever its sinks have to do.
fn set_trouble(group: &Group, cause: &str) {
    for sink in &group.sinks {
        sink.status.set_error(cause);
        let mut status = sink.status.now.lock();
        status.trouble = Some(cause.into());
        status.has_work = true;
        if status.state != State::Waiting {
            status.state = State::Failing;
        }
    }
}
