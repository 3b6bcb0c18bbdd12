//! The interface to what workers share: the audit history, and documents such as approvals.

mod documents;
mod history;

use async_trait::async_trait;
pub use documents::*;
pub use history::*;

use crate::verdict::Failure;

/// Elasticsearch, OpenSearch or SQLite.
#[async_trait]
pub trait Store: History + Documents {
    /// Tries the connection and credentials, and says what it reached.
    async fn check(&self) -> Result<String, Failure>;

    /// Tells one SQLite file from another. A store that workers reach over the network has none.
    async fn private_id(&self) -> Result<Option<String>, Failure> {
        Ok(None)
    }
}
