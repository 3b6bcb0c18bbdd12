//! The wiring: builds a config's parts in order. No part refers back to it.

mod audit;
mod barred;
mod generation;
mod kinds;
mod parts;
mod reload;
mod sinks;

pub use self::kinds::Kinds;
pub use self::parts::App;
