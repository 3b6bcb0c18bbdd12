//! eventfan's stores: Elasticsearch or OpenSearch, and SQLite.
