//! The records that an operator has told a sink to pass over.

use eventfan_core::Position;

use crate::partition::{Offsets, Partition};

/// A skip that is in effect for a sink.
#[derive(Clone)]
pub struct Skipping {
    pub actor: String,
    /// The records before these offsets are skipped.
    pub ends: Offsets,
}

impl Skipping {
    pub(super) fn covers(&self, position: &Position) -> bool {
        let partition = Partition {
            topic: position.topic.clone(),
            number: position.partition,
        };
        self.ends
            .get(&partition)
            .is_some_and(|end| position.offset < *end)
    }
}
