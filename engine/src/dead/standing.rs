//! Works out which letters stand, from the records of the dead-letter topic.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use eventfan_core::Position;
use eventfan_decode::Record;

use super::letter::{DeadLetter, Kept, VERSION_IN_PIECES};
use super::pieces;
use super::pieces::Pieces;

/// What `keep` makes of each letter that has not been cleared or replaced.
pub struct StandingLetters<R, T, F> {
    keep: F,
    kept: HashMap<Vec<u8>, T>,
    awaiting_pieces: HashMap<Vec<u8>, DeadLetter<R>>,
    pieces: Pieces,
}

impl<R: Kept, T, F: Fn(DeadLetter<R>) -> Option<T>> StandingLetters<R, T, F> {
    pub fn new(keep: F) -> Self {
        Self {
            keep,
            kept: HashMap::new(),
            awaiting_pieces: HashMap::new(),
            pieces: Pieces::default(),
        }
    }

    /// Takes the topic's next record.
    pub fn read(&mut self, record: &Record, position: &Position) {
        let Some(key) = record.key else { return };
        if pieces::is_key(key) {
            return self.pieces.note(key, record.value.filter(|_| R::IS_WHOLE));
        }
        let letter = match record.value.map(parse::<R>).transpose() {
            Ok(letter) => letter,
            Err(error) => return tracing::warn!("passing over {position}: {error:#}"),
        };
        self.kept.remove(key);
        self.awaiting_pieces.remove(key);
        let Some(letter) = letter else { return };
        if R::IS_WHOLE && letter.pieces.is_some() {
            self.awaiting_pieces.insert(key.into(), letter);
        } else if let Some(kept) = (self.keep)(letter) {
            self.kept.insert(key.into(), kept);
        }
    }

    /// What was kept, in no order.
    pub fn finish(mut self) -> Vec<T> {
        let mut kept: Vec<T> = self.kept.into_values().collect();
        for mut letter in self.awaiting_pieces.into_values() {
            let joined = self.pieces.join(&letter.id, letter.pieces.unwrap_or(0));
            match joined.and_then(|record| serde_json::from_slice(&record).ok()) {
                Some(record) => letter.record = record,
                // It is listed all the same, so that it can be dropped.
                None => {
                    letter.cause += "; a piece of its copy is missing, so read it at its position"
                }
            }
            kept.extend((self.keep)(letter));
        }
        kept
    }
}

fn parse<R: Kept>(value: &[u8]) -> Result<DeadLetter<R>> {
    let letter: DeadLetter<R> = serde_json::from_slice(value).context("it is not a dead letter")?;
    if letter.version > VERSION_IN_PIECES {
        bail!(
            "it has format {}, which needs a later eventfan",
            letter.version
        );
    }
    Ok(letter)
}
