//! Parked deliveries as commands and the API see them: selecting them, showing them, and giving orders about them.

mod filter;
mod index;
mod mirror;
mod orders;
mod shown;

pub use self::filter::Filter;
pub use self::index::ParkedIndex;
pub use self::mirror::ParkedMirror;
pub use self::orders::give_orders;
pub use self::shown::Shown;
