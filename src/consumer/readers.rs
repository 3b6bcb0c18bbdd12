//! The Kafka clients that fetch a member's records. They are in no group, so they can be sent anywhere at any time.

use std::sync::Arc;

use anyhow::Result;
use eventfan_engine::{Offsets, Partition};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::sync::Notify;

use super::group::READERS;
use crate::kafka::{Closer, Context, Kafka, partition_list, partition_of};

#[derive(Default)]
pub struct Readers {
    /// Each is made when it is first needed.
    clients: [Option<(Arc<BaseConsumer<Context>>, Closer)>; READERS],
    /// Each tells when its client's queue is no longer empty.
    pub has_more: [Arc<Notify>; READERS],
}

impl Readers {
    pub fn client(&self, reader: usize) -> Option<Arc<BaseConsumer<Context>>> {
        Some(self.clients[reader].as_ref()?.0.clone())
    }

    pub fn fetch(&mut self, kafka: &Kafka, reader: usize, positions: &Offsets) -> Result<()> {
        let (client, _) = match &mut self.clients[reader] {
            Some(made) => made,
            missing => {
                let client = kafka
                    .clients
                    .waking_consumer(&kafka.reader_group(), &self.has_more[reader])?;
                let closer = Closer::of(&client);
                missing.insert((client, closer))
            }
        };
        let positions = positions
            .iter()
            .map(|(partition, offset)| (partition, Offset::Offset(*offset)));
        client.incremental_assign(&partition_list(positions))?;
        self.has_more[reader].notify_one();
        Ok(())
    }

    /// What the client had fetched of the partition is thrown away.
    pub fn stop(&self, reader: usize, partition: &Partition) -> Result<()> {
        if let Some(client) = self.client(reader) {
            client.incremental_unassign(&partition_list([(partition, Offset::Invalid)]))?;
        }
        Ok(())
    }

    /// Where the client stands on each of its partitions, if it has fetched something there.
    pub fn positions(&self, reader: usize) -> Vec<(Partition, Option<i64>)> {
        let list = self
            .client(reader)
            .and_then(|client| client.position().ok())
            .unwrap_or_default();
        let mut positions = Vec::new();
        for element in list.elements() {
            let position = match element.offset() {
                Offset::Offset(position) => Some(position),
                _ => None,
            };
            positions.push((partition_of(&element), position));
        }
        positions
    }
}
