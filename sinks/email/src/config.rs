//! What users write: the sink's table.

use eventfan_core::{Login, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

/// An SMTP relay.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// `smtp://host:587`, or `smtps://host:465` for implicit TLS.
    pub url: String,
    /// The sender, such as `Shop <shop@example.com>`.
    pub from: String,
    /// Where replies go, if not to the sender.
    pub reply_to: Option<String>,
    /// The login, by AUTH PLAIN or LOGIN. Without TLS, it is sent only to this machine.
    pub auth: Option<Login>,
    /// Whether an `smtp://` connection is upgraded to TLS.
    #[serde(default)]
    pub starttls: StartTls,
    /// A private authority, or a client certificate.
    #[serde(default)]
    pub tls: Tls,
    /// Our name in EHLO. The default is this machine's.
    pub hello: Option<String>,
    /// The translation for recipients who have no locale, or one that a template lacks.
    pub locale: Option<String>,
}

/// When to use STARTTLS.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StartTls {
    /// When the relay offers it, and always before a login to another machine.
    #[default]
    Auto,
    /// Always.
    Required,
    /// Never.
    Off,
}
