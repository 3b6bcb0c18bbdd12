//! Rebuilds lots from the records of the topic of parked deliveries.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use eventfan_decode::Record;

use super::keys::{Name, RowKey};
use super::rows::{Order, Parked};
use crate::partition::Partition;
use crate::scheduler::Lot;
use crate::scratch;

/// What the topic holds for one sink and input partition.
#[derive(Default)]
pub struct Loaded {
    pub lot: Lot,
    /// By offset and mark.
    pub orders: BTreeMap<(i64, u64), Order>,
}

/// By sink and input partition.
#[derive(Default)]
pub struct Loading(pub BTreeMap<(String, Partition), Loaded>);

impl Loading {
    /// Takes the topic's next record, if its key `is_wanted`. One that cannot be read is an error, or it would be lost.
    pub fn read(&mut self, record: &Record, is_wanted: impl Fn(&RowKey) -> bool) -> Result<()> {
        let Some(key) = record.key.and_then(RowKey::parse).filter(is_wanted) else {
            return Ok(());
        };
        let loaded = self
            .0
            .entry((key.sink.into(), key.input_partition()))
            .or_default();
        loaded
            .apply(&key, record.value)
            .with_context(|| format!("the row {key} of the topic {}", record.topic))
    }
}

impl Loaded {
    fn apply(&mut self, key: &RowKey, value: Option<&[u8]>) -> Result<()> {
        match (key.name, value) {
            (Name::Order(mark), Some(order)) => {
                self.orders
                    .insert((key.offset, mark), serde_json::from_slice(order)?);
                return Ok(());
            }
            (Name::Order(mark), None) => {
                self.orders.remove(&(key.offset, mark));
                return Ok(());
            }
            (Name::Delivery(mark), row) => {
                let slip = row.map(Parked::parse).transpose()?.map(|row| row.slip);
                self.lot
                    .restore(key.offset, mark, slip.as_ref())
                    .context(scratch::FAULT)?;
            }
            (Name::Piece { .. }, _) => {}
        }
        self.lot
            .set_row(key.offset, &key.name.to_string(), value)
            .context(scratch::FAULT)
    }
}
