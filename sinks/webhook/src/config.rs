//! What users write: the sink's table, and a route's `with`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use eventfan_core::{Condition, List, Period, Secret, Tls};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// An HTTP receiver.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where requests go. Its path and query are never shown, since they may be the credential.
    pub url: String,
    /// How an event is sent when `with` gives no body.
    #[serde(default)]
    pub format: Format,
    /// With `format = "batch"`, the most events in one request. The default is 100.
    pub batch: Option<NonZeroUsize>,
    /// With `format = "batch"`, how long an event may wait for others. The default is 50ms.
    pub linger: Option<Period>,
    /// Fixed headers of every request. Their values are never shown.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Signs requests by Standard Webhooks: `whsec_` and base64. List two while you rotate.
    #[serde(default)]
    pub secret: List<Secret>,
    /// Basic, bearer or OAuth2 credentials.
    pub auth: Option<Auth>,
    /// A private authority, or a client certificate.
    #[serde(default)]
    pub tls: Tls,
    /// A proxy's URL. The default comes from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    pub proxy: Option<String>,
    /// The most bytes of a reply that are read. The default is 1 MiB.
    pub max_reply: Option<usize>,
    /// The markup that the receiver reads in a body of your own.
    pub escape: Option<Markup>,
    /// Conditions on `response` that overrule its status.
    #[serde(default)]
    pub verdict: Overrides,
}

/// A mode of the CloudEvents HTTP binding.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The whole event is the body.
    #[default]
    Structured,
    /// The data is the body, and the attributes are `ce-` headers.
    Binary,
    /// The body is an array of events.
    Batch,
}

/// Markup that an event's values must not become.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Markup {
    /// Slack's mentions and links. This is the default for slack.com.
    Slack,
    /// HTML or XML.
    Html,
}

/// `username` and `password` for Basic, `token` for a bearer token, or `token_url` and `client_id` for OAuth2.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// For Basic; or, beside `token_url`, for the password grant.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// A fixed bearer token.
    #[serde(alias = "bearer")]
    pub token: Option<Secret>,
    /// The OAuth2 token endpoint.
    pub token_url: Option<String>,
    /// The OAuth2 client.
    pub client_id: Option<String>,
    /// Its secret, unless it is a public client.
    pub client_secret: Option<Secret>,
    /// Send the client's secret in the form, for servers that refuse it as Basic.
    #[serde(default)]
    pub secret_in_body: bool,
    /// The scopes to ask for, separated by spaces.
    pub scope: Option<String>,
    /// The audience to ask for.
    pub audience: Option<String>,
}

/// Conditions over `response.status`, `.headers`, `.body` and `.text`. The first that holds, in this order, decides.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    /// The receiver has the event.
    pub done: Option<Condition>,
    /// No event would get through: back off.
    pub unavailable: Option<Condition>,
    /// Try this event again.
    pub retry: Option<Condition>,
    /// Make it a dead letter.
    pub reject: Option<Condition>,
}

/// One request. Every string is a template.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "With")]
pub struct RequestConfig {
    /// POST by default. GET, HEAD and DELETE do not send the event.
    pub method: Option<String>,
    /// Added to the path of the sink's `url`.
    pub path: Option<String>,
    /// Added to its query.
    #[serde(default)]
    pub query: BTreeMap<String, Value>,
    /// Headers beside the sink's own.
    #[serde(default)]
    pub headers: BTreeMap<String, Value>,
    /// A JSON body. A string that is one expression keeps its value's type.
    pub json: Option<Value>,
    /// A form body.
    pub form: Option<BTreeMap<String, Value>>,
    /// A text body. Values are escaped for the `Content-Type` header, if it names JSON, XML, HTML or a form.
    pub text: Option<String>,
    /// Conditions on `response`, tried before the sink's.
    #[serde(default)]
    pub verdict: Overrides,
}
