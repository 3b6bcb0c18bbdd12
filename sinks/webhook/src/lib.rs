//! eventfan's webhook sink: CloudEvents, or requests of the user's own, over HTTP.

mod auth;
mod batch;
mod body;
mod config;
mod fields;
mod holds;
mod judge;
mod plan;
mod receiver;
mod request;
mod sender;
mod sign;
mod sink;

pub use self::sink::Webhook;
