//! The topic of parked deliveries, and a worker's writes on their way to it.

use std::collections::{BTreeMap, VecDeque};

use crate::scheduler::{Lot, PendingReport, Slip};

const COPY: &str = "copy";
const DELIVERIES: &str = "delivery/";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub partition: usize,
    pub offset: i64,
    /// The copy of the record has none.
    pub mark: Option<u64>,
}

impl RowKey {
    fn name(self) -> String {
        self.mark
            .map_or(COPY.into(), |mark| format!("{DELIVERIES}{mark}"))
    }
}

/// With no value, it is a tombstone. A copy's value means nothing.
#[derive(Clone, Copy)]
pub struct Write {
    pub key: RowKey,
    pub value: Option<Slip>,
}

impl Write {
    fn set_row_in(self, lot: &mut Lot) {
        let value = self.value.map(|_| &b"{}"[..]);
        lot.set_row(self.key.offset, &self.key.name(), value)
            .unwrap();
    }
}

#[derive(Default)]
pub struct Table {
    pub rows: BTreeMap<RowKey, Slip>,
    log: Vec<Write>,
}

impl Table {
    pub fn append(&mut self, write: Write) {
        self.log.push(write);
        match write.value {
            Some(slip) => self.rows.insert(write.key, slip),
            None => self.rows.remove(&write.key),
        };
    }

    pub fn compact(&mut self) {
        self.log.retain(|write| {
            write.value.is_some() && self.rows.get(&write.key) == write.value.as_ref()
        });
    }

    /// Whether a new owner could make the delivery from its rows.
    pub fn holds(&self, key: RowKey) -> bool {
        self.rows.contains_key(&key) && self.rows.contains_key(&RowKey { mark: None, ..key })
    }

    pub fn load(&self, partition: usize) -> Lot {
        let mut lot = Lot::default();
        for write in self
            .log
            .iter()
            .filter(|write| write.key.partition == partition)
        {
            if let Some(mark) = write.key.mark {
                lot.restore(write.key.offset, mark, write.value.as_ref())
                    .unwrap();
            }
            write.set_row_in(&mut lot);
        }
        lot
    }
}

pub fn has_row(lot: &Lot, key: RowKey) -> bool {
    lot.row(key.offset, &key.name()).unwrap().is_some()
}

/// As the dispatcher's: one batch is under way at a time, and its tombstones follow its rows.
#[derive(Default)]
pub struct Writer {
    next: Vec<Write>,
    next_reports: Vec<PendingReport>,
    pub under_way: VecDeque<Write>,
    unacknowledged: Vec<PendingReport>,
}

impl Writer {
    /// Writes a delivery's row, and before it the copy of its record unless the lot has that.
    pub fn park(&mut self, lot: &mut Lot, key: RowKey, mut slip: Slip, pending: PendingReport) {
        slip.tries.last_failure = None;
        let copy = RowKey { mark: None, ..key };
        if !has_row(lot, copy) {
            self.push(lot, copy, Some(slip));
        }
        self.push(lot, key, Some(slip));
        self.next_reports.push(pending);
    }

    /// Clears a delivery's row, and with the last of a record's its copy.
    pub fn clear(&mut self, lot: &mut Lot, key: RowKey, pending: PendingReport) {
        self.push(lot, key, None);
        if lot.row_names(key.offset, DELIVERIES, 1).unwrap().is_empty() {
            self.push(lot, RowKey { mark: None, ..key }, None);
            lot.close_if_empty().unwrap();
        }
        self.next_reports.push(pending);
    }

    /// Gives the reports of the batch that has landed, and begins the next. `None` if there is nothing to do.
    pub fn acknowledge(&mut self) -> Option<Vec<PendingReport>> {
        if self.next.is_empty() && self.unacknowledged.is_empty() {
            return None;
        }
        self.next.sort_by_key(|write| write.value.is_none());
        self.under_way.extend(self.next.drain(..));
        let reports = std::mem::take(&mut self.next_reports);
        Some(std::mem::replace(&mut self.unacknowledged, reports))
    }

    fn push(&mut self, lot: &mut Lot, key: RowKey, value: Option<Slip>) {
        let write = Write { key, value };
        write.set_row_in(lot);
        self.next.push(write);
    }
}
