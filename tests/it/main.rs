//! The `eventfan` command, tested from outside. Tests that need real servers are ignored unless asked for.

mod audit;
mod debezium;
mod decoding;
mod library;
mod manual;
mod notifying;
mod support;
mod tooling;
