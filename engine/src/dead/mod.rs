//! Dead letters, and their form in Kafka.

mod letter;
mod masked;
mod packed;
mod pieces;
mod standing;

pub use self::letter::{Blob, DeadLetter, EventName, Kept, Omitted, Refused, Stored};
pub use self::packed::Packed;
pub use self::standing::StandingLetters;
