//! Follows the events that a caller has sent, so that they can ask what became of them.

mod request;
mod storage;
mod tag;

pub use self::request::{Answer, Ending, Expected, Request};
pub use self::storage::{Listener, Requests};
pub use self::tag::RequestTag;
