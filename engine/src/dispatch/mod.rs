//! The work for one sink, from its tasks to their receipts.

mod alarm;
mod dispatcher;
mod reporter;
mod task;

pub use self::dispatcher::{Dispatcher, Ended, ReplayLog};
pub use self::task::{Task, hops_in};
