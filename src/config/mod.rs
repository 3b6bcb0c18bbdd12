//! The config file's tables.

mod deployment;
mod file;
mod gaps;
mod include;
mod inputs;
mod kafka;
mod partial;
mod schema;
mod server;
mod source;

pub use self::deployment::Config;
pub use self::file::{LoadError, TomlFile};
pub use self::gaps::{SinkGap, UNSET_WITH};
pub use self::include::INCLUDABLE;
pub use self::inputs::{InputConfig, InputKind};
pub use self::kafka::{KafkaConfig, KafkaOAuth};
pub use self::partial::Need;
pub use self::schema::sink_schema;
pub use self::server::{Right, ServerConfig};
pub use self::source::Source;
