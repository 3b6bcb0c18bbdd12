//! The audit history as commands and the API see it.

mod filter;
mod shown;

pub use self::filter::Filter;
pub use self::shown::{CountBy, Shown};
