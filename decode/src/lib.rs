//! Turns a Kafka record into events, whatever form its producer chose.

mod binary;
mod column;
mod decoder;
mod outbox;
mod reading;
mod record;
mod registry;
mod row;
mod wrapping;

pub use self::decoder::Decoder;
pub use self::outbox::Outbox;
pub use self::record::{Decoded, Record, Skip, name_of};
pub use self::wrapping::json_text;
