//! What the leader does for all workers: it writes the trend, and removes the rows that have done their work.

use std::time::Duration;

use anyhow::Result;
use eventfan_engine::{Engine, Partition};

use super::overview::Backlogs;
use super::trend::Sample;
use crate::control::{Control, Generation, Presence, Skip};
use crate::kafka::Kafka;

const INTERVAL: Duration = Duration::from_secs(1);
/// A config that ran longer ago than this many others counts as new when it comes back.
const KEPT_GENERATIONS: usize = 50;

/// Runs for ever. Every worker takes samples, so that any can go on as the leader.
pub async fn keep_up(kafka: &Kafka, engine: &Engine, presence: &Presence) {
    let control = &presence.control;
    let mut sample = Sample::take(&control.table());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let earlier = sample.is_of_an_earlier_step().then(|| {
            let next = Sample::take(&control.table());
            std::mem::replace(&mut sample, next)
        });
        if !presence.is_leader() {
            continue;
        }
        let work = async {
            if let Some(earlier) = earlier {
                let generation = control.generation_in_effect(&engine.routing()).await?;
                let backlogs = Backlogs::read(kafka, control, &generation).await?;
                let (name, point) = sample.point_since(&earlier, &backlogs);
                control.put(&name, &point).await?;
            }
            remove_finished_skips(kafka, control).await?;
            remove_the_past(control).await
        };
        if let Err(error) = work.await {
            tracing::debug!("cannot keep the control table up: {error:#}");
        }
    }
}

/// A skip that stayed would undo a later reset of the sink's position.
async fn remove_finished_skips(kafka: &Kafka, control: &Control) -> Result<()> {
    let sinks = control.table().names::<Skip>();
    for sink in sinks {
        let Some((row, partitions)) = carried_out_skip(control, &sink) else {
            continue;
        };
        let (partitions, ends): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
        let positions = kafka.positions(&[&sink], &partitions).await?.remove(0);
        let has_passed = |(partition, end)| {
            positions
                .get(partition)
                .is_some_and(|commit| commit.offset >= end)
        };
        let is_committed = partitions.iter().zip(ends).all(has_passed);
        let is_latest = control.table().offset_of::<Skip>(&sink) == Some(row);
        if is_committed && is_latest {
            control.remove::<Skip>(&sink).await?;
        }
    }
    Ok(())
}

/// The offset of the sink's skip and where that ends, if the holders of all its partitions have taken it up. Their
/// positions cannot tell, since a skip may be about parked deliveries alone.
fn carried_out_skip(control: &Control, sink: &str) -> Option<(i64, Vec<(Partition, i64)>)> {
    let table = control.table();
    let row = table.offset_of::<Skip>(sink)?;
    let mut ends = Vec::new();
    for (topic, skipped) in table.get::<Skip>(sink)?.topics {
        let topic: std::sync::Arc<str> = topic.into();
        let partition = |number| Partition {
            topic: topic.clone(),
            number,
        };
        ends.extend(
            skipped
                .offsets
                .into_iter()
                .map(|(number, end)| (partition(number), end)),
        );
    }
    let reports = table
        .live_workers()
        .filter_map(|worker| worker.sinks.get(sink));
    let obeying = reports.filter(|report| report.skip == Some(row));
    let held: usize = obeying.map(|report| report.partitions).sum();
    (held >= ends.len()).then_some((row, ends))
}

async fn remove_the_past(control: &Control) -> Result<()> {
    let forgotten = control.table().forgotten_workers();
    for worker in forgotten {
        control.remove_worker(&worker).await?;
    }
    // They are written in the order in which they first run.
    let generations = control.table().names::<Generation>();
    for old in generations.iter().rev().skip(KEPT_GENERATIONS) {
        let is_run = control
            .table()
            .workers()
            .any(|worker| worker.heartbeat.generation == *old);
        if !is_run {
            control.remove::<Generation>(old).await?;
        }
    }
    Ok(())
}
