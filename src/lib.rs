//! Routes CloudEvents from Kafka to an audit history, email, webhooks, RabbitMQ and approval workflows.
//!
//! To add a kind of sink, implement [`Sink`], register it in [`Kinds`], and hand those to [`main`].
//! The result is the whole `eventfan` command, with your sink beside the built-in ones.

mod app;
mod audit;
mod cli;
pub mod config;
mod dead;
pub mod decode;
pub mod dev;
mod engine;
mod event_file;
mod inputs;
mod kafka;
mod kinds;
mod lookups;
mod output;
mod routes;
mod server;
mod shipped;
mod sink_handle;

pub use self::app::App;
pub use self::cli::main;
pub use self::engine::{RunOptions, run};
pub use self::kinds::Kinds;
pub use eventfan_core::*;
