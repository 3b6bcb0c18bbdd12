//! Remembers that the letter of an unreadable record was cleared.
//!
//! Each sink that reads the record later writes the letter again. A marker says that it does not stand, whichever of
//! the two comes first in the topic. It is removed once Kafka no longer has the record.

use anyhow::{Result, ensure};
use eventfan_core::Position;
use serde::{Deserialize, Serialize};

use super::letter::{DeadLetter, Stored};

const VERSION: u32 = 1;
const KEY_PREFIX: &str = "cleared:";

#[derive(Serialize, Deserialize)]
pub struct Marker {
    version: u32,
    pub position: Position,
}

impl Marker {
    /// Only a record that lies in Kafka can be read again. One from a queue has no partition.
    pub fn of<R>(letter: &DeadLetter<R>) -> Option<Stored> {
        if letter.delivery.is_some() || letter.position.partition < 0 {
            return None;
        }
        let marker = Self {
            version: VERSION,
            position: letter.position.clone(),
        };
        Some(Stored {
            key: Self::key(&letter.id),
            value: serde_json::to_vec(&marker).expect("a marker is always JSON"),
        })
    }

    pub fn key(letter_id: &str) -> String {
        format!("{KEY_PREFIX}{letter_id}")
    }

    /// `None` if the key is no marker's.
    pub fn letter_id(key: &str) -> Option<&str> {
        key.strip_prefix(KEY_PREFIX)
    }

    pub fn parse(value: &[u8]) -> Result<Self> {
        let marker: Self = serde_json::from_slice(value)?;
        ensure!(
            marker.version <= VERSION,
            "it has format {}, which needs a later eventfan",
            marker.version
        );
        Ok(marker)
    }
}
