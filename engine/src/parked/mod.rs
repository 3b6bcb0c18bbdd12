//! Parked deliveries, and their form in Kafka.

mod keys;
mod loading;
mod rows;

pub use self::keys::{Name, RowKey};
pub use self::loading::{Loaded, Loading};
pub use self::rows::{Order, OrderKind, Parked, VERSION, Write, clear, copy_of, park};
