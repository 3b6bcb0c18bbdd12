//! The `eventfan` command, tested from outside. Tests that need real servers are ignored unless asked for.

mod audit;
mod debezium;
mod decoding;
mod http_input;
mod library;
mod manual;
mod notifying;
mod rabbitmq;
mod send;
mod server;
mod support;
mod tooling;
