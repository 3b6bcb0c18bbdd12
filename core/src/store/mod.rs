//! The interface to what workers share: the audit history, and documents such as approvals.

mod documents;
mod history;

pub use documents::*;
pub use history::*;

/// Elasticsearch, OpenSearch or SQLite.
pub trait Store: History + Documents {}

impl<T: History + Documents> Store for T {}
