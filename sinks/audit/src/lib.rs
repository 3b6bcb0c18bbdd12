//! The audit sink: keeps every event in the store's history, and answers questions about it.

mod config;

mod reader;

mod sink;
mod timeline;
mod verify;

pub use self::config::{Config, With};
pub use self::reader::{Histogram, Reader};
pub use self::sink::Audit;
pub use self::timeline::{Step, Timeline, short_type};
pub use self::verify::Finding;
