//! Writes the rows of parked deliveries to Kafka, in an order that loses nothing at a crash.

use std::sync::Arc;
use std::task::{Context, Poll};

use eventfan_core::Event;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::reporter::Written;
use crate::journal::Journal;
use crate::parked::Write;
use crate::scheduler::PendingReport;

/// One batch is under way at a time, and its tombstones follow its rows. So a row is cleared only when all that were
/// pushed before it are safe.
pub struct TableWriter {
    journal: Arc<Journal>,
    next: Batch,
    under_way: Option<BoxFuture<'static, Written>>,
}

#[derive(Default)]
struct Batch {
    rows: Vec<Write>,
    tombstones: Vec<Write>,
    /// Each with its hops.
    receipts: Vec<(Event, u32)>,
    pending: Written,
}

impl TableWriter {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            next: Batch::default(),
            under_way: None,
        }
    }

    pub fn push(
        &mut self,
        writes: impl IntoIterator<Item = Write>,
        receipt: Option<(Event, u32)>,
        pending: Option<(usize, PendingReport)>,
    ) {
        for write in writes {
            match write.value {
                Some(_) => self.next.rows.push(write),
                None => self.next.tombstones.push(write),
            }
        }
        self.next.receipts.extend(receipt);
        self.next.pending.extend(pending);
    }

    /// Gives back the reports of a batch that is safe.
    pub fn poll_written(&mut self, context: &mut Context) -> Option<Written> {
        let has_more = !(self.next.rows.is_empty() && self.next.tombstones.is_empty());
        if self.under_way.is_none() && has_more {
            self.under_way =
                Some(write(self.journal.clone(), std::mem::take(&mut self.next)).boxed());
        }
        let Poll::Ready(written) = self.under_way.as_mut()?.poll_unpin(context) else {
            return None;
        };
        self.under_way = None;
        Some(written)
    }
}

async fn write(journal: Arc<Journal>, batch: Batch) -> Written {
    let receipts = batch
        .receipts
        .iter()
        .map(|(receipt, hops)| journal.emit_with_retries(receipt, *hops));
    tokio::join!(journal.write_parked(&batch.rows), join_all(receipts));
    journal.write_parked(&batch.tombstones).await;
    batch.pending
}
