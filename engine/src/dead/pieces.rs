//! Dead letters that are too large for their topic.
//!
//! Such a letter has version 2, and a count of `pieces` in place of its record. The record's JSON lies in that many
//! Kafka records, whose keys are `<id>/0`, `<id>/1` and so on. They are written before the letter, and cleared after it.

use std::collections::HashMap;

/// Fits every topic that passes the check of our own topics.
pub const PIECE_BYTES: usize = 512 << 10;

pub fn key(letter_id: &str, number: usize) -> String {
    format!("{letter_id}/{number}")
}

pub fn is_key(key: &[u8]) -> bool {
    key.contains(&b'/')
}

/// The pieces that have been read. They may lie in other partitions than their letters.
#[derive(Default)]
pub struct Pieces(HashMap<Vec<u8>, Vec<u8>>);

impl Pieces {
    pub fn note(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.0.insert(key.into(), value.into()),
            None => self.0.remove(key),
        };
    }

    /// `None` if one is missing.
    pub fn join(&mut self, letter_id: &str, count: usize) -> Option<Vec<u8>> {
        let mut whole = Vec::new();
        for number in 0..count {
            whole.extend(self.0.remove(key(letter_id, number).as_bytes())?);
        }
        Some(whole)
    }
}
