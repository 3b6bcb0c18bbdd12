//! The `eventfan` command, tested from outside. Tests that need real servers are ignored unless asked for.

mod approvals;
mod audit;
mod config;
mod console;
mod debezium;
mod decoding;
mod delivery;
mod deployment;
mod dev;
mod faults;
mod http_input;
mod kafka;
mod library;
mod losses;
mod manual;
mod masking;
mod misreading;
mod notifying;
mod outages;
mod rabbitmq;
mod recovery;
mod send;
mod server;
mod support;
mod tooling;
mod upgrade;
