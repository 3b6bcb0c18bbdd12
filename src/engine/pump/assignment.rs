//! Takes on partitions and gives them up, and finds the place to go on from when Kafka no longer has the old one.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::{Holding, Pump};
use crate::config::Start;
use crate::engine::alarm::{announce, news};
use crate::engine::scheduler::{Checkpoint, Claim, Scheduler};
use crate::kafka::{Bounds, Commit, Edge, Inspector, Kafka, Offsets, Partition, ReadSoFar, Rebalance};

/// What the broker says of some partitions.
struct Survey {
    committed: BTreeMap<Partition, Commit>,
    bounds: BTreeMap<Partition, Bounds>,
    /// Where logs were cut, below what had been read of them.
    cuts: Offsets,
    /// Where to begin without a commit.
    beginnings: Offsets,
}

impl Pump {
    /// Answers the group's rebalances, and mends positions that are lost.
    pub(super) async fn follow_group(&mut self) -> Result<()> {
        while let Some(rebalance) = self.consumer.context().next_rebalance() {
            let (Rebalance::Assign(list) | Rebalance::Revoke(list)) = &rebalance;
            let (partitions, is_assign) = (Partition::all_in(list), matches!(rebalance, Rebalance::Assign(_)));
            // If this is cancelled, leaving must still answer the group.
            self.rebalance = Some(rebalance);
            if is_assign {
                self.rebalance = Some(Rebalance::Assign(self.take_on(&partitions).await?));
            } else {
                self.give_up(&partitions).await;
            }
            self.rebalance.take().map(|rebalance| rebalance.accept(&self.consumer)).transpose()?;
            self.distrust_positions(&partitions)?;
            self.has_more.notify_one();
        }
        let mut partitions = std::mem::take(&mut self.in_doubt);
        partitions.sort();
        partitions.dedup();
        partitions.retain(|partition| self.held.get_mut(&partition.topic, partition.number).is_some());
        if !partitions.is_empty() {
            // Only assigning a partition anew makes the client fetch it again after an error.
            let positions = self.take_on(&partitions).await?;
            self.consumer.incremental_unassign(&positions)?;
            self.consumer.incremental_assign(&positions)?;
            self.distrust_positions(&partitions)?;
            self.has_more.notify_one();
        }
        Ok(())
    }

    /// Lets the deliveries that are under way finish, commits, and forgets the partitions.
    pub(super) async fn give_up(&mut self, partitions: &[Partition]) {
        let claims: Vec<Claim> =
            partitions.iter().filter_map(|one| Some(self.held.get_mut(&one.topic, one.number)?.claim)).collect();
        if !self.consumer.assignment_lost() {
            self.drain(&claims).await;
            self.commit_finally(partitions).await;
        }
        // A pause would outlast the assignment.
        let _ = self.consumer.resume(&Partition::list(partitions.iter().map(|partition| (partition, Offset::Invalid))));
        partitions.iter().for_each(|partition| self.forget(partition));
    }

    async fn drain(&mut self, claims: &[Claim]) {
        let (now, allowed) = (Instant::now(), self.app.config.drain_for.0);
        let freeze =
            |scheduler: &mut Scheduler<_>, frozen| claims.iter().for_each(|claim| scheduler.set_frozen(*claim, frozen));
        let is_quiet = |scheduler: &Scheduler<_>| claims.iter().all(|claim| scheduler.is_quiet(*claim));
        freeze(&mut self.dispatcher.scheduler, true);
        self.dispatcher.work_until(now + allowed, is_quiet).await;
        // A large batch that is half done has more finished parts than a commit can name, so it is finished first.
        if !claims.iter().all(|claim| self.dispatcher.scheduler.ledger(*claim).checkpoint().fits()) {
            freeze(&mut self.dispatcher.scheduler, false);
            let is_empty = |scheduler: &Scheduler<_>| claims.iter().all(|claim| scheduler.ledger(*claim).is_empty());
            self.dispatcher.work_until(now + allowed / 2, is_empty).await;
            freeze(&mut self.dispatcher.scheduler, true);
        }
        if !self.dispatcher.work_until(now + allowed, is_quiet).await {
            tracing::warn!(
                sink = self.sink.name,
                "some deliveries did not finish within `drain_for`, and will be repeated"
            );
        }
    }

    fn forget(&mut self, partition: &Partition) {
        if let Some(holding) = self.held.remove(partition) {
            self.dispatcher.scheduler.revoke(holding.claim, Instant::now());
            self.blocked.take_if(|(claim, _)| *claim == holding.claim);
        }
    }

    /// Holds these partitions, if it does not yet, and gives the offsets to read them from.
    async fn take_on(&mut self, partitions: &[Partition]) -> Result<TopicPartitionList> {
        let (inspector, start) = (Inspector::through(self.consumer.clone()), self.sink.settings.start);
        let mut reads = BTreeMap::new();
        for partition in partitions {
            if let Some(holding) = self.held.get_mut(&partition.topic, partition.number) {
                let next = self.dispatcher.scheduler.ledger(holding.claim).checkpoint().next;
                let leader_epoch = holding.read_epoch.filter(|_| !holding.commit_vanished);
                reads.insert(partition.clone(), ReadSoFar { next, leader_epoch });
            }
        }
        let app = self.app.clone();
        let survey =
            self.dispatcher.meanwhile(survey_patiently(&app.kafka, &inspector, partitions, &reads, start)).await?;
        let mut fresh_topics = Vec::new();
        let mut positions = Vec::new();
        for partition in partitions {
            if self.held.get_mut(&partition.topic, partition.number).is_none() {
                let commit = survey.committed.get(partition);
                let committed = commit.map(|commit| Checkpoint::decode(commit.offset, &commit.metadata));
                if committed.is_none() && !fresh_topics.contains(&partition.topic) {
                    fresh_topics.push(partition.topic.clone());
                }
                let from = committed.clone().unwrap_or(Checkpoint::at(survey.beginnings[partition]));
                let holding = self.hold(partition, from);
                holding.committed = committed;
                holding.read_epoch = commit.and_then(|commit| commit.leader_epoch);
            }
            if let Some(cut) = survey.cuts.get(partition) {
                self.rewind(partition, *cut).await;
            }
            let bounds = survey.bounds[partition];
            positions.push((partition, Offset::Offset(self.position_within(partition, bounds))));
            let holding = self.holding(partition);
            holding.verified_epoch = holding.verified_epoch.max(bounds.leader_epoch);
            holding.read_epoch = holding.read_epoch.max(bounds.leader_epoch);
        }
        for topic in fresh_topics {
            let message = "starting with no committed offset: the sink or partition is new, or the topic was recreated";
            tracing::info!(sink = self.sink.name, topic = &*topic, "{message}");
        }
        Ok(Partition::list(positions))
    }

    fn hold(&mut self, partition: &Partition, from: Checkpoint) -> &mut Holding {
        self.held.insert(Holding {
            partition: partition.clone(),
            claim: self.dispatcher.scheduler.assign(&from),
            committed: None,
            committed_at: None,
            read_epoch: None,
            verified_epoch: None,
            commit_vanished: false,
            pause: None,
            stale_position: None,
        });
        self.holding(partition)
    }

    fn holding(&mut self, partition: &Partition) -> &mut Holding {
        self.held.get_mut(&partition.topic, partition.number).expect("the partition is held")
    }

    fn start_over(&mut self, partition: &Partition, from: Checkpoint) -> &mut Holding {
        let _ = self.consumer.resume(&Partition::list([(partition, Offset::Invalid)]));
        self.forget(partition);
        self.hold(partition, from)
    }

    /// Goes back to where the log was cut, keeping what is known of the records before that.
    async fn rewind(&mut self, partition: &Partition, cut: i64) {
        let Holding { claim, read_epoch, .. } = *self.holding(partition);
        self.drain(&[claim]).await;
        let checkpoint = self.dispatcher.scheduler.ledger(claim).checkpoint();
        self.report_gap(partition, "an unclean leader election cut the log", cut, checkpoint.next - cut, cut);
        self.start_over(partition, checkpoint.cut_at(cut)).read_epoch = read_epoch;
    }

    /// The offset to read next. If Kafka no longer has it, that is said loudly, and reading goes on from the earliest.
    fn position_within(&mut self, partition: &Partition, Bounds { start, end, .. }: Bounds) -> i64 {
        let Holding { claim, commit_vanished, .. } = *self.holding(partition);
        let ledger = self.dispatcher.scheduler.ledger(claim);
        let (position, checkpoint) = (ledger.read_position(), ledger.checkpoint());
        if commit_vanished || checkpoint.next > end {
            let last_seen_end = self.sink.status.now.lock().bounds.get(partition).map_or(0, |bounds| bounds.end);
            let missed = checkpoint.next.max(last_seen_end) - ledger.finished();
            self.report_gap(partition, "the topic was recreated or cut short", position, missed, start);
            self.start_over(partition, Checkpoint::at(start));
            return start;
        }
        if position < start {
            let expected =
                checkpoint.unfinished.iter().filter(|offset| (position..start).contains(offset)).count() as i64;
            let missed = expected + (start - checkpoint.next).max(0);
            self.report_gap(partition, "retention passed the sink", position, missed, start);
            self.dispatcher.scheduler.advance(claim, start);
        }
        position.max(start)
    }

    fn report_gap(&self, partition: &Partition, cause: &str, offset: i64, missed: i64, resumes_at: i64) {
        let message = format!(
            "{cause}: a gap of {missed} records on {partition} at offset {offset}; going on from offset {resumes_at}"
        );
        tracing::error!(sink = self.sink.name, missed, "{message}");
        self.sink.status.set_error(&message);
        self.sink.status.missed.fetch_add(missed.unsigned_abs(), Relaxed);
        let (sink, topic) = (&self.sink.name, &partition.topic);
        let data = json!({ "sink": sink, "cause": cause, "topic": topic, "partition": partition.number, "offset": offset, "missed": missed });
        announce(&self.app, news(&self.app, "sink.gap", data));
    }

    fn distrust_positions(&mut self, partitions: &[Partition]) -> Result<()> {
        for element in
            self.consumer.position()?.elements().iter().filter(|element| partitions.contains(&Partition::of(element)))
        {
            if let Some(holding) = self.held.get_mut(element.topic(), element.partition()) {
                holding.stale_position = Some(element.offset());
            }
        }
        Ok(())
    }
}

/// A partition that has just been made or moved takes a moment to answer. After that, the sink starts over.
async fn survey_patiently(
    kafka: &Kafka,
    inspector: &Inspector,
    partitions: &[Partition],
    reads: &BTreeMap<Partition, ReadSoFar>,
    start: Option<Start>,
) -> Result<Survey> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        match survey(kafka, inspector, partitions, reads.clone(), start).await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(200)).await,
            survey => return survey,
        }
    }
}

async fn survey(
    kafka: &Kafka,
    inspector: &Inspector,
    partitions: &[Partition],
    mut reads: BTreeMap<Partition, ReadSoFar>,
    start: Option<Start>,
) -> Result<Survey> {
    // Commits come first, so that none can lie beyond the ends.
    let committed = inspector.committed(partitions).await?;
    let bounds = inspector.bounds(partitions).await?;
    for (partition, commit) in &committed {
        let next = Checkpoint::decode(commit.offset, &commit.metadata).next;
        reads.entry(partition.clone()).or_insert(ReadSoFar { next, leader_epoch: commit.leader_epoch });
    }
    let cuts = kafka.find_cuts(&reads, &bounds).await?;
    let beginnings = match start {
        Some(Start::At(time)) => inspector.offsets(partitions, Edge::At(time)).await?,
        _ => bounds.iter().map(|(partition, bounds)| (partition.clone(), bounds.start)).collect(),
    };
    Ok(Survey { committed, bounds, cuts, beginnings })
}
