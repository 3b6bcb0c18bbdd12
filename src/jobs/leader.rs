//! A worker's part: while it leads, it runs the jobs and removes those that ended long ago.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use eventfan_engine::Routing;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::rows::{Cancellation, Job, Progress};
use super::runner::Runner;
use crate::control::{Control, Presence, Table};

/// Each job that runs has a window of deliveries in memory.
const MOST_AT_ONCE: usize = 8;
const RETRY: Duration = Duration::from_secs(1);
/// An ended job is kept for a day, unless it is not among the latest.
const KEPT_FOR: Duration = Duration::from_hours(24);
const KEPT_JOBS: usize = 100;
/// Whoever waits for a job has seen its ending by then.
const KEPT_AT_LEAST: Duration = Duration::from_mins(1);

/// Returns once it is stopped and its jobs' calls have ended. Another worker goes on with them.
pub async fn run_jobs(runner: Runner, presence: Arc<Presence>, stop: CancellationToken) {
    let runner = Arc::new(runner);
    let mut changes = runner.control.changes();
    let mut running: HashMap<String, (CancellationToken, AbortOnDropHandle<()>)> = HashMap::new();
    // Heartbeats alone wake this every second.
    while stop.run_until_cancelled(changes.changed()).await.is_some() {
        running.retain(|_, (_, task)| !task.is_finished());
        let Some(routing) = presence
            .routing()
            .filter(|routing| leads(&presence, routing))
        else {
            continue;
        };
        let due = most_urgent(&runner.control.table());
        for (_, (displaced, _)) in running.iter().filter(|(id, _)| !due.contains(id)) {
            displaced.cancel();
        }
        for id in due {
            running.entry(id).or_insert_with_key(|id| {
                let stop = stop.child_token();
                let task = start(&runner, &presence, &routing, id, &stop);
                (stop, AbortOnDropHandle::new(task))
            });
        }
        if let Err(error) = remove_old_jobs(&runner.control).await {
            tracing::debug!("cannot remove old jobs: {error:#}");
        }
    }
    for (_, task) in running.into_values() {
        let _ = task.await;
    }
}

/// After a reload, the job is started anew, so that it goes by the new routes and sinks.
fn start(
    runner: &Arc<Runner>,
    presence: &Arc<Presence>,
    routing: &Arc<Routing>,
    id: &str,
    stop: &CancellationToken,
) -> JoinHandle<()> {
    let runner = runner.clone();
    let presence = presence.clone();
    let routing = routing.clone();
    let stop = stop.clone();
    let id = id.to_owned();
    tokio::spawn(async move {
        let is_ours = || !stop.is_cancelled() && leads(&presence, &routing);
        if let Err(error) = runner.run(&id, is_ours).await {
            tracing::warn!(job = id, "a job is interrupted: {error:#}");
            stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
    })
}

/// A worker that may not read by these routes may not replay by them either: a newer config runs, or might.
fn leads(presence: &Presence, routing: &Arc<Routing>) -> bool {
    presence.may_read(routing) && presence.is_leader()
}

/// A job that could only wait, for a pause or for a more urgent job on its sink, takes no other job's place.
fn most_urgent(table: &Table) -> Vec<String> {
    let mut jobs = table.all::<Job>();
    jobs.retain(|job| job.ending.is_none());
    jobs.sort_by_key(Job::rank);
    let mut due = Vec::new();
    let mut busy_sinks = BTreeSet::new();
    let mut working = 0;
    for job in jobs {
        if job.is_to_be_cancelled(table) {
            due.push(job.id);
        } else if working < MOST_AT_ONCE && busy_sinks.is_disjoint(&job.extent.sinks) {
            working += usize::from(!job.waits_for_resumption(table));
            busy_sinks.extend(job.extent.sinks);
            due.push(job.id);
        }
    }
    due
}

pub async fn remove_old_jobs(control: &Control) -> Result<()> {
    let jobs = control.table().all::<Job>();
    let newest_first = jobs.into_iter().rev();
    let ended = newest_first.filter_map(|job| Some((job.id, job.ending?.time)));
    let mut old = Vec::new();
    for (newer, (id, time)) in ended.enumerate() {
        let kept_for = match newer < KEPT_JOBS {
            true => KEPT_FOR,
            false => KEPT_AT_LEAST,
        };
        if time + kept_for < Utc::now() {
            old.push(id);
        }
    }
    for id in old {
        control.remove::<Progress>(&id).await?;
        control.remove::<Cancellation>(&id).await?;
        control.remove::<Job>(&id).await?;
    }
    Ok(())
}
