//! Dead letters, and their form in Kafka.

mod letter;
mod marker;
mod masked;
mod packed;
mod pieces;
mod shared;

pub use self::letter::{Blob, DeadLetter, EventName, KeyOnly, Omitted, Original, Refused, Stored};
pub use self::marker::Marker;
pub use self::packed::Packed;
pub use self::pieces::{PIECE_BYTES, is_piece_key};
pub use self::shared::SharedCopies;
