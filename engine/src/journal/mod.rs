//! Writes down what happened: receipts, other activity, and dead letters.

mod producer;
mod receipt;
mod writer;

pub use self::producer::{Outgoing, Producer, SendError, Sending};
pub use self::receipt::Receipt;
pub use self::writer::Journal;
