//! Delivers again, outside any consumer group: records, or dead letters.

mod letters;
mod records;

pub use self::letters::{Recovered, Replayed, drop_letters, replay_letters};
pub use self::records::{Replay, Tally};
