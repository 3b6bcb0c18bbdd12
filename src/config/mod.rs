//! The config file's tables.

mod deployment;
mod inputs;
mod kafka;
mod server;
mod source;

pub use self::deployment::Config;
pub use self::inputs::{InputConfig, InputKind};
pub use self::kafka::{KafkaConfig, KafkaOAuth};
pub use self::server::{Right, ServerConfig};
pub use self::source::{LoadError, Source};
