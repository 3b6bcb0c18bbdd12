//! Records that are kept beside their dead letter, since they are too large for its topic or are shared.
//!
//! Such a letter has version 2, and a count of `pieces` in place of its record. The record's JSON lies in that many
//! Kafka records, whose keys are `<id>/0`, `<id>/1` and so on. The id is the letter's `copy`, or else its own.
//! Pieces are written before their letter, and cleared after it.

/// Fits every topic that passes the check of our own topics.
pub const PIECE_BYTES: usize = 512 << 10;

pub fn key(id: &str, number: usize) -> String {
    format!("{id}/{number}")
}

pub fn is_piece_key(key: &str) -> bool {
    key.contains('/')
}
