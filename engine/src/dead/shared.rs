//! Lets the dead letters of one event's recipients share one copy of it.
//!
//! Nobody can know that the letter which they clear is a copy's last, since another may be on its way. So a copy is
//! used for new letters only while it is young, and workers sweep away old ones that no letter names.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eventfan_decode::Record;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use super::letter::{DeadLetter, Omitted};

/// A smaller record is simply copied into each letter.
const WORTH_SHARING: usize = 4 << 10;
const YOUNG: Duration = Duration::from_secs(60);

/// The id of a copy that has been written, and the count of its pieces.
type Cell = Arc<OnceCell<(String, usize)>>;

/// The young copies.
#[derive(Default)]
pub struct SharedCopies(Mutex<Generation>);

#[derive(Default)]
struct Generation {
    began: Option<Instant>,
    /// By position, and a hash of the value.
    cells: HashMap<(String, u64), Cell>,
}

impl SharedCopies {
    /// No letter that is written from now on can name a copy of this age.
    pub const OLD: Duration = Duration::from_secs(3600);

    /// `None` if the letter is better off with a copy of its own.
    pub fn cell_for(&self, letter: &DeadLetter<Omitted>, record: &Record) -> Option<Cell> {
        letter.delivery.as_ref()?.recipient.as_ref()?;
        let value = record.value.filter(|value| value.len() >= WORTH_SHARING)?;
        let key = (letter.position.to_string(), xxh3_64(value));
        let mut young = self.0.lock();
        if young.began.is_none_or(|began| began.elapsed() > YOUNG) {
            young.cells.clear();
            young.began = Some(Instant::now());
        }
        Some(young.cells.entry(key).or_default().clone())
    }
}
