//! The workflow as a state machine: inputs and the time go in; a new state and tasks come out. There is no I/O here.

mod lifecycle;
mod opening;
mod operators;
mod people;
mod plan;
mod record;
mod refusal;
mod rounds;
mod state;
mod summary;
mod task;
mod tasks;
#[cfg(test)]
mod tests;

pub use self::opening::Opening;
pub use self::people::{Actor, address_of, name_of};
pub use self::plan::{OnDeadline, Plan, ReadBack, Step, Tell};
pub use self::record::{Record, Request, VERSION};
pub use self::refusal::Refusal;
pub use self::state::{Answer, Change, Decision, MAX_REASON, Standing, State, Vote};
pub use self::summary::Summary;
pub use self::task::{Job, Progress, Task, TaskResult};
pub use self::tasks::LEASE;
