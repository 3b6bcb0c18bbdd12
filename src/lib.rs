//! Routes CloudEvents from Kafka to an audit history, email, webhooks, RabbitMQ and approval workflows.
//!
//! To add a kind of sink, implement [`Sink`], register it in [`Kinds`], and hand those to [`main`].
//! The result is the whole `eventfan` command, with your sink beside the built-in ones.

mod app;
mod cli;
mod conditions;
mod config;
mod consumer;
mod control;
mod dead;
mod deployment;
mod dev;
mod event_file;
mod history;
mod inputs;
mod invocation;
mod jobs;
mod kafka;
mod output;
mod parked;
mod server;
mod shipped;
mod signals;
mod worker;

pub use eventfan_core::{
    Basis, Condition, ConfigError, Data, Delivery, DeliveryId, Done, Event, Failure, FailureKind,
    JsonTemplate, Position, Reply, Scope, Secret, Setup, Sink, Template, Traits, Verdict, testkit,
};

pub use self::app::{App, Kinds};
pub use self::cli::main;
pub use self::config::LoadError;
pub use self::worker::{RunOptions, run};

/// Runs the manual's examples as doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
