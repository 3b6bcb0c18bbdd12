//! The audit history.

/// Stores events once each, and finds them.
pub trait History: Send + Sync {}
