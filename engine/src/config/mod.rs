//! The parts of the config that the engine reads.

mod conversion;
mod references;
mod rules;
mod sink;

pub use self::references::{
    escape_references, is_credential, is_with_table, resolve_config, resolve_with,
};
pub use self::rules::{CaseConfig, LookupConfig, RouteConfig, Rules};
pub use self::sink::{Rate, SinkSettings, Start};
