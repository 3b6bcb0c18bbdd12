//! The control table: a compacted topic that every worker follows, and through which a deployment acts as one.

mod client;
mod duty;
mod generation;
mod heartbeat;
mod pauses;
mod presence;
mod rows;
mod shares;
mod table;

pub use self::client::Control;
pub use self::generation::{Generation, Outline};
pub use self::heartbeat::{Counts, Role, SinkReport};
pub use self::pauses::apply_pauses;
pub use self::presence::Presence;
pub use self::rows::{Known, Pause, Row, Skip, SkippedTopic};
pub use self::table::{Heard, Table};
