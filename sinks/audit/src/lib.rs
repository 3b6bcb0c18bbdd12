//! The audit sink: keeps every event in the store's history, and answers questions about it.

mod config;

mod reader;

mod sink;
mod timeline;
mod verify;

pub use config::{Config, With};
pub use reader::{Histogram, Reader};
pub use sink::Audit;
pub use timeline::{Step, Timeline, short_type};
pub use verify::Finding;
