//! Jobs: replays and drops that anybody can submit, follow and cancel, and that one process at a time runs.
//!
//! The leading worker runs them. While there is no worker, a command runs its own job. Whoever stops running a job
//! leaves its progress in the control table, and the next one goes on from there.

mod acts;
mod claim;
mod history;
mod leader;
mod letters;
mod range;
mod rows;
mod runner;
mod turn;
mod view;

pub use self::acts::{Cancelling, cancel, draft, submit};
pub use self::leader::{remove_old_jobs, run_jobs};
pub use self::range::count_deliveries;
pub use self::rows::{Job, Span, Work};
pub use self::runner::Runner;
pub use self::view::{State, View};
