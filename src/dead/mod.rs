//! Dead letters: selecting them, and reading them from their topic in bounded memory.

mod index;
mod mirror;
mod selection;
mod worklist;

pub use self::index::{Cutoff, DeadIndex, Depth, Order};
pub use self::mirror::DeadMirror;
pub use self::selection::{Selection, moment};
pub use self::worklist::{Entry, NO_SINK, Worklist};
