//! The HTTP client of webhooks, and the OAuth2 client that webhooks and Kafka share.

mod client;
mod dials;
mod oauth;
mod response;
mod tls;
mod token;

pub use self::client::{Client, ClientSettings};
pub use self::oauth::{Grant, OAuthClient};
pub use self::response::{Redactor, Response};
pub use self::token::Token;
