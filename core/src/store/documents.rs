//! Small records that change by compare-and-set.

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use crate::verdict::Failure;

/// A record in a collection. Only its `body` is private to its owner; the rest can be searched.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    /// Unique in its collection: up to 128 letters, digits, `-` and `_`.
    pub id: String,
    /// Whose it is, such as a sink's name.
    pub owner: String,
    /// A word to list by.
    pub state: String,
    /// When it was made, to the millisecond.
    pub created: DateTime<Utc>,
    /// When somebody must next look at it, to the millisecond.
    pub due: Option<DateTime<Utc>>,
    /// JSON that carries its own format version.
    pub body: String,
}

/// Names one state of a document. Only the store can read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision(pub u64, pub u64);

/// Which documents of a collection to list. Every filter that is set must hold.
#[derive(Debug, Clone, Default)]
pub struct DocumentQuery {
    /// Of this owner.
    pub owner: Option<String>,
    /// In one of these states, or in any if there are none.
    pub states: Vec<String>,
    /// Due by this time. The longest due then come first; otherwise the newest do.
    pub due_by: Option<DateTime<Utc>>,
    /// Listed after the document with this `created` and `id`, for paging when `due_by` is not set.
    pub after: Option<(DateTime<Utc>, String)>,
    /// At most this many, up to 10,000.
    pub limit: usize,
    /// Take the trouble to see every write so far. Otherwise a listing may be a few seconds old.
    pub fresh: bool,
}

/// Collections of [`Document`]s. A collection's name is a lower-case word, and it is made on first use.
#[async_trait]
pub trait Documents: Send + Sync {
    /// The document as it is now.
    async fn get(
        &self,
        collection: &str,
        id: &str,
    ) -> Result<Option<(Document, Revision)>, Failure>;

    /// Writes the document if it is still at `expected`, or, given `None`, if it does not exist.
    ///
    /// Gives the new revision, or `None` if somebody else wrote first.
    async fn put(
        &self,
        collection: &str,
        document: &Document,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, Failure>;

    /// The documents that match.
    async fn list(
        &self,
        collection: &str,
        query: &DocumentQuery,
    ) -> Result<Vec<(Document, Revision)>, Failure>;

    /// How many match, whatever the query's `limit` and `after`.
    async fn tally(&self, collection: &str, query: &DocumentQuery) -> Result<u64, Failure>;

    /// Removes the documents that are due by `time`, for collections where that means expired.
    async fn remove_due(&self, collection: &str, time: DateTime<Utc>) -> Result<(), Failure>;
}
