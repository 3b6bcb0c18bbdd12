//! The parts of the config that the engine reads.

mod references;
mod rules;
mod sink;

pub use self::references::{resolve_config, resolve_with};
pub use self::rules::{CaseConfig, LookupConfig, RouteConfig, Rules};
pub use self::sink::{Rate, SinkSettings, Start};
