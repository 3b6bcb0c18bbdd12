//! The deployment as a whole: how it stands, and what an operator can do to it. Commands and the API share this.

mod acts;
mod overview;
mod trend;
mod upkeep;

pub use self::acts::{Operator, Skipped};
pub use self::overview::{Backlogs, DeadCounts, Overview, SinkOverview, WorkerOverview};
pub use self::trend::last_hour;
pub use self::upkeep::keep_up;
