//! Delivers again, outside any consumer group: records, or dead letters. It also drops letters.

mod clearing;
mod letters;
mod records;

pub use self::clearing::{drop_letters, republish};
pub use self::letters::{LetterReplay, Recovered};
pub use self::records::Replay;
