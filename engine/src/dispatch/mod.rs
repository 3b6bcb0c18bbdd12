//! The work for some sinks, from a record to the receipts of its deliveries.
//!
//! `dispatcher` has the state and makes the calls. `intake` adds records to it, and `chores` parks and revives.

mod alarm;
mod chores;
mod dispatcher;
mod intake;
mod reporter;
mod skipped;
mod table;
mod task;

pub use self::dispatcher::{Dispatcher, Ended, ReplayLog};
pub use self::intake::{Arrival, Rider};
pub use self::skipped::Skipping;
pub use self::task::{REPLAY_HEADER, Task, hops_in};
