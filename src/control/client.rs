//! Follows the control topic, and writes to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use eventfan_engine::{Outgoing, Routing};
use futures::future::try_join_all;
use serde::Serialize;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::generation::Generation;
use super::heartbeat::Heartbeat;
use super::rows::Row;
use super::table::{Envelope, HEARTBEATS, ROWS, Table, key_of};
use crate::kafka::{CONTROL_PARTITIONS, Follower, Kafka};

/// How long the broker may take to send the next record that is known to be there.
const PATIENCE: Duration = Duration::from_secs(10);
/// Reading this many of the last heartbeats shows every live worker, of up to a hundred.
const RECENT_HEARTBEATS: i64 = 300;

pub struct Control {
    kafka: Arc<Kafka>,
    table: watch::Sender<Table>,
    following: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Control {
    /// The table is empty until [`connect`](Self::connect) is called.
    pub fn new(kafka: Arc<Kafka>) -> Self {
        Self {
            kafka,
            table: watch::Sender::default(),
            following: Mutex::default(),
        }
    }

    /// Reads the table to its end and goes on following it, unless it does already. With no topic, there is nothing to read.
    pub async fn connect(&self) -> Result<()> {
        let mut following = self.following.lock().await;
        if following.as_ref().is_some_and(|task| !task.is_finished()) {
            return Ok(());
        }
        let topic = &self.kafka.control_topic;
        let read = self.read_to_end().await;
        let Some((mut follower, mut table)) =
            read.with_context(|| format!("cannot read {topic}"))?
        else {
            return Ok(());
        };
        if self.restore(&table).await? {
            let read = self.read_to_end().await?;
            (follower, table) = read.with_context(|| format!("{topic} is gone again"))?;
        }
        self.table.send_replace(table);
        let task = tokio::spawn(follow(follower, self.table.clone()));
        *following = Some(AbortOnDropHandle::new(task));
        Ok(())
    }

    /// Connects, for a command that must know who is live. If some worker seems silent or gone, our clock may only be
    /// ahead of its own, so this listens for one more heartbeat.
    pub async fn connect_and_listen(&self) -> Result<()> {
        const HEARTBEAT_AND_A_HALF: Duration = Duration::from_millis(1500);
        self.connect().await?;
        let is_clear = |table: &Table| {
            table.forgotten_workers().is_empty() && table.workers().all(|worker| worker.is_live())
        };
        let _ = timeout(HEARTBEAT_AND_A_HALF, self.changes().wait_for(is_clear)).await;
        Ok(())
    }

    /// The table is not updated while this is held.
    pub fn table(&self) -> watch::Ref<'_, Table> {
        self.table.borrow()
    }

    /// It tells of each record, heartbeats too.
    pub fn changes(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    /// Returns when the table has the row, and with it all rows that anybody wrote before.
    pub async fn put<R: Row>(&self, name: &str, row: &R) -> Result<()> {
        self.write(ROWS, &key_of::<R>(name), Some(row)).await
    }

    pub async fn remove<R: Row>(&self, name: &str) -> Result<()> {
        self.write::<R>(ROWS, &key_of::<R>(name), None).await
    }

    pub(super) async fn beat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.write(HEARTBEATS, &heartbeat.id, Some(heartbeat)).await
    }

    pub async fn remove_worker(&self, id: &str) -> Result<()> {
        self.write::<Heartbeat>(HEARTBEATS, id, None).await
    }

    /// The generation that live workers run. With none, it is that of this routing, as if it were started now.
    pub async fn generation_in_effect(&self, routing: &Routing) -> Result<Generation> {
        let current = self.table().current();
        match current {
            Some(generation) => Ok(generation),
            None => self.generation_of(routing).await,
        }
    }

    /// This routing's row, or the one that it would get.
    pub(super) async fn generation_of(&self, routing: &Routing) -> Result<Generation> {
        let known = || self.table().get::<Generation>(&routing.generation);
        if let Some(generation) = known() {
            return Ok(generation);
        }
        let has_rows = !self.table().names::<Generation>().is_empty();
        let is_first = !has_rows && !Generation::has_predecessor(&self.kafka, routing).await?;
        if !is_first {
            // The traces may be those of a worker that has only just started with this very config.
            self.catch_up().await?;
        }
        let newest = self.table().generations().pop();
        let number = newest.map_or(0, |newest| newest.number) + 1;
        Ok(known().unwrap_or_else(|| Generation::of(&self.kafka, routing, number, is_first)))
    }

    /// Returns when the table has all rows that had been written before the call.
    pub async fn catch_up(&self) -> Result<()> {
        self.connect().await?;
        let topic = std::slice::from_ref(&self.kafka.control_topic);
        let ends = self.kafka.ends_of(topic).await?;
        match ends
            .into_iter()
            .find(|(partition, _)| partition.number == ROWS)
        {
            Some((_, end)) => self.read_up_to(ROWS, end).await,
            None => Ok(()),
        }
    }

    async fn write<T: Serialize>(&self, partition: i32, key: &str, row: Option<&T>) -> Result<()> {
        self.connect().await?;
        let offset = self.send(partition, key, row).await?;
        self.read_up_to(partition, offset + 1).await
    }

    /// Gives the record's offset.
    async fn send<T: Serialize>(&self, partition: i32, key: &str, row: Option<&T>) -> Result<i64> {
        let topic = &self.kafka.control_topic;
        let value = row.map(|row| serde_json::to_vec(&Envelope::of(row)));
        let value = value.transpose()?;
        let record = Outgoing {
            topic,
            key: Some(key.as_bytes()),
            value: value.as_deref(),
            headers: &[],
        };
        let sent = self
            .kafka
            .control_producer
            .send_to(Some(partition), record)
            .await;
        sent.with_context(|| format!("cannot write to {topic}"))
    }

    /// If the topic has been made anew, writes the rows that we remember and it lacks. Says whether there were any.
    async fn restore(&self, found: &Table) -> Result<bool> {
        let mut lost = Vec::new();
        if self.table().topic_id != found.topic_id {
            lost = self.table().raw_rows();
            lost.retain(|(key, _)| !found.has_key(key));
        }
        let sending = lost
            .iter()
            .map(|(key, row)| self.send(ROWS, key, Some(row)));
        try_join_all(sending).await?;
        Ok(!lost.is_empty())
    }

    async fn read_up_to(&self, partition: i32, end: i64) -> Result<()> {
        let mut changes = self.changes();
        let has_read = |table: &Table| table.next[partition as usize] >= end;
        if timeout(PATIENCE, changes.wait_for(has_read)).await.is_ok() {
            return Ok(());
        }
        // The follower may be waiting in vain, on a topic that has been made anew.
        self.following.lock().await.take();
        anyhow::bail!(
            "Kafka does not send what {} holds",
            self.kafka.control_topic
        )
    }

    async fn read_to_end(&self) -> Result<Option<(Follower, Table)>> {
        let inspector = self.kafka.inspector()?;
        let Some(mut partitions) = inspector.partitions_of(&self.kafka.control_topic).await? else {
            return Ok(None);
        };
        partitions.retain(|partition| partition.number < CONTROL_PARTITIONS);
        let mut ranges = Vec::new();
        for (partition, bounds) in inspector.bounds(&partitions).await? {
            let start = match partition.number {
                ROWS => bounds.start,
                _ => bounds.start.max(bounds.end - RECENT_HEARTBEATS),
            };
            ranges.push((partition, start..bounds.end));
        }

        let mut follower = Follower::start(&self.kafka, &ranges)?;
        let mut ids = self
            .kafka
            .topic_ids(vec![self.kafka.control_topic.clone()])
            .await?;
        let mut table = Table::default();
        table.topic_id = ids.pop_first().map_or_default(|(_, id)| id);
        while !follower.has_caught_up() {
            let step = follower.step(|record, position| table.apply(record, &position, false));
            timeout(PATIENCE, step)
                .await
                .context("Kafka stopped sending")??;
        }
        for (partition, range) in ranges {
            let next = &mut table.next[partition.number as usize];
            *next = range.end.max(*next);
        }
        Ok(Some((follower, table)))
    }
}

/// Ends at an error. The next write connects again.
async fn follow(mut follower: Follower, table: watch::Sender<Table>) {
    loop {
        let step = follower.step(|record, position| {
            table.send_modify(|table| table.apply(record, &position, true));
        });
        if let Err(error) = step.await {
            return tracing::debug!("cannot follow the control topic: {error:#}");
        }
    }
}
