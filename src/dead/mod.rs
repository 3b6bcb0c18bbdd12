//! Dead letters: selecting them, and reading them from their topic in bounded memory.

mod index;
mod mirror;
mod selection;

pub use self::index::{DeadIndex, Depth, Order};
pub use self::mirror::DeadMirror;
pub use self::selection::Selection;
