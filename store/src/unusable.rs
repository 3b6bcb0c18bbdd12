//! The store of a command that was not given its address or login. Every call fails, and says why.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use eventfan_core::Failure;
use eventfan_core::store::{
    Cursor, Document, DocumentQuery, Documents, Entry, Fields, Group, Grouping, History, Hit,
    Query, Revision, Store,
};

pub struct Unusable {
    pub cause: String,
}

impl Unusable {
    fn refuse<T>(&self) -> Result<T, Failure> {
        Err(Failure::unavailable(&self.cause))
    }
}

#[async_trait]
impl Store for Unusable {
    async fn check(&self) -> Result<String, Failure> {
        self.refuse()
    }
}

#[async_trait]
impl History for Unusable {
    async fn append(&self, entries: &[Entry], _: &Fields) -> Vec<Result<(), Failure>> {
        vec![self.refuse(); entries.len()]
    }

    async fn fetch(&self, _: &[Entry]) -> Result<Vec<Option<Hit>>, Failure> {
        self.refuse()
    }

    async fn search(&self, _: &Query, _: Option<Cursor>, _: usize) -> Result<Vec<Hit>, Failure> {
        self.refuse()
    }

    async fn count(&self, _: &Query, _: Grouping) -> Result<Vec<(Group, u64)>, Failure> {
        self.refuse()
    }

    async fn refresh(&self) -> Result<(), Failure> {
        self.refuse()
    }

    async fn remove_before(&self, _: DateTime<Utc>) -> Result<(), Failure> {
        self.refuse()
    }
}

#[async_trait]
impl Documents for Unusable {
    async fn get(&self, _: &str, _: &str) -> Result<Option<(Document, Revision)>, Failure> {
        self.refuse()
    }

    async fn put(
        &self,
        _: &str,
        _: &Document,
        _: Option<Revision>,
    ) -> Result<Option<Revision>, Failure> {
        self.refuse()
    }

    async fn list(&self, _: &str, _: &DocumentQuery) -> Result<Vec<(Document, Revision)>, Failure> {
        self.refuse()
    }

    async fn tally(&self, _: &str, _: &DocumentQuery) -> Result<u64, Failure> {
        self.refuse()
    }

    async fn remove_due(&self, _: &str, _: DateTime<Utc>) -> Result<(), Failure> {
        self.refuse()
    }
}
