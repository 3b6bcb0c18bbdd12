//! The audit history as commands and the API see it.

mod absence;
mod filter;
mod shown;
mod story;

pub use self::absence::Absence;
pub use self::filter::Filter;
pub use self::shown::{CountBy, Shown};
pub use self::story::{RoutesByTarget, Story, Unconfirmed, is_open};
