//! Commits checkpoints, one commit at a time and off the sink's thread.

use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_core::Throttle;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{FAREWELL, Pump};
use crate::engine::scheduler::{Checkpoint, Claim};
use crate::kafka::{Inspector, Partition, set_leader_epoch_at};

/// How often commits are looked at when there is nothing to commit.
const IDLE_CHECK: Duration = Duration::from_secs(3);

/// How often a commit is made again. Under `group.protocol = "consumer"`, one that is older than the broker's
/// `offsets.retention.minutes` is deleted as soon as the group is empty, even for a restart.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

static FAILURES: Throttle = Throttle::new();

/// What one round came to, for each claim. `None` says that the broker no longer had the previous commit.
pub type Committed = Result<Vec<(Claim, Option<Checkpoint>)>>;

struct Entry {
    partition: Partition,
    claim: Claim,
    previous: Option<Checkpoint>,
    current: Checkpoint,
    leader_epoch: Option<i32>,
    is_stale: bool,
}

impl Entry {
    fn is_due(&self) -> bool {
        self.is_stale || self.previous.as_ref() != Some(&self.current)
    }
}

impl Pump {
    /// Starts a round, unless one is under way or none is due.
    pub(super) fn start_commit(&mut self) {
        if self.commit.is_some() {
            return;
        }
        self.pass_markers();
        let scheduler = &self.dispatcher.scheduler;
        let failure = &self.dispatcher.alarm.cause;
        let entries = self.held.iter_mut().filter(|holding| !holding.commit_vanished).map(|holding| Entry {
            partition: holding.partition.clone(),
            claim: holding.claim,
            previous: holding.committed.clone(),
            leader_epoch: holding.read_epoch,
            is_stale: holding.committed_at.is_none_or(|time| time.elapsed() > KEEP_ALIVE),
            current: Checkpoint { failure: failure.clone(), ..scheduler.ledger(holding.claim).checkpoint() },
        });
        let entries: Vec<Entry> = entries.collect();
        if entries.iter().any(Entry::is_due) || self.last_commit.elapsed() > IDLE_CHECK {
            self.last_commit = Instant::now();
            self.commit = Some(tokio::spawn(commit(Inspector::through(self.consumer.clone()), entries)));
        }
    }

    pub(super) fn end_commit(&mut self, committed: Committed) {
        self.commit = None;
        let results = committed.unwrap_or_else(|error| {
            // Commits are refused while the group rebalances, and the next round makes up for it.
            use RDKafkaErrorCode::{IllegalGeneration, RebalanceInProgress};
            let is_routine = matches!(
                error.downcast_ref(),
                Some(KafkaError::ConsumerCommit(IllegalGeneration | RebalanceInProgress))
            );
            if let Some(suppressed) = (!is_routine).then(|| FAILURES.allow()).flatten() {
                tracing::warn!(sink = self.sink.name, suppressed, "cannot commit: {error:#}");
            }
            Vec::new()
        });
        let mut results: rustc_hash::FxHashMap<_, _> = results.into_iter().collect();
        for holding in self.held.iter_mut() {
            match results.remove(&holding.claim) {
                Some(None) => {
                    holding.commit_vanished = true;
                    self.in_doubt.push(holding.partition.clone());
                }
                Some(checkpoint) => {
                    holding.committed = checkpoint;
                    holding.committed_at = Some(Instant::now());
                }
                None => {}
            }
        }
    }

    /// Commits until the broker has these partitions' checkpoints, for a bounded time.
    pub(super) async fn commit_finally(&mut self, partitions: &[Partition]) {
        let rounds = async {
            while !self.is_committed(partitions) && !self.consumer.assignment_lost() {
                self.start_commit();
                let Some(round) = &mut self.commit else { break };
                let committed = self.dispatcher.meanwhile(round).await.unwrap_or_else(|error| Err(error.into()));
                let pause = if committed.is_ok() { Duration::ZERO } else { FAREWELL / 30 };
                self.end_commit(committed);
                self.dispatcher.meanwhile(tokio::time::sleep(pause)).await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL, rounds).await;
        if !self.is_committed(partitions) {
            tracing::warn!(
                sink = self.sink.name,
                "gave up partitions without a last commit, so their latest deliveries will be repeated"
            );
        }
    }

    fn is_committed(&mut self, partitions: &[Partition]) -> bool {
        let scheduler = &self.dispatcher.scheduler;
        partitions.iter().all(|partition| {
            self.held.get_mut(&partition.topic, partition.number).is_none_or(|holding| {
                let committed = holding.committed.clone().map(|committed| Checkpoint { failure: None, ..committed });
                holding.commit_vanished || committed == Some(scheduler.ledger(holding.claim).checkpoint())
            })
        })
    }

    /// Transaction markers and aborted records take offsets but never arrive, and would show as lag for ever.
    fn pass_markers(&mut self) {
        for element in self.consumer.position().unwrap_or_default().elements() {
            if let Some(holding) = self.held.get_mut(element.topic(), element.partition())
                && let Offset::Offset(position) = element.offset()
                && holding.stale_position != Some(element.offset())
            {
                self.dispatcher.scheduler.advance(holding.claim, position);
            }
        }
    }
}

/// Reads the commits first: deleting a topic deletes them, and an old offset must not land on its successor.
async fn commit(inspector: Inspector, entries: Vec<Entry>) -> Committed {
    let found = inspector.committed(&entries.iter().map(|entry| entry.partition.clone()).collect::<Vec<_>>()).await?;
    let (mut results, mut list) = (Vec::new(), TopicPartitionList::new());
    for entry in entries {
        if entry.previous.is_some() && !found.contains_key(&entry.partition) {
            results.push((entry.claim, None));
        } else if entry.is_due() {
            let index = list.count();
            let mut element = list.add_partition(&entry.partition.topic, entry.partition.number);
            element.set_offset(Offset::Offset(entry.current.offset()))?;
            element.set_metadata(entry.current.encode());
            set_leader_epoch_at(&mut list, index, entry.leader_epoch);
            results.push((entry.claim, Some(entry.current)));
        }
    }
    if list.count() > 0 {
        tokio::task::spawn_blocking(move || inspector.consumer.commit(&list, CommitMode::Sync)).await??;
    }
    Ok(results)
}
