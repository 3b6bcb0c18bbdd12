//! What users write: the sink's table, and a route's `with`.

use eventfan_core::{List, Login, Template, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::content::Translations;
use crate::recipient::Addressee;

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

/// One mail: a `template`, or a `subject` with `text` or `html`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct With {
    /// Addresses, templates or CEL expressions. Each recipient gets a mail of their own.
    #[serde(default)]
    #[schemars(with = "List<String>")]
    pub(crate) to: List<Addressee>,
    /// A folder in the config's `templates`.
    pub template: Option<String>,
    /// Chooses the translation, such as `{{data.user.locale}}`.
    pub locale: Option<Template>,
    /// The subject, in place of the folder's.
    pub subject: Option<String>,
    /// The plain text, in place of the folder's.
    pub text: Option<String>,
    /// The HTML, in place of the folder's.
    pub html: Option<String>,
    #[serde(skip)]
    pub(crate) content: Translations,
}
