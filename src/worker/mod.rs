//! A worker: its server, inputs, consumers and heartbeats.

mod crew;
mod run;
mod tasks;

pub use self::run::{RunOptions, run, run_with_mailbox};
