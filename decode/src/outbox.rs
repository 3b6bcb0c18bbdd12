//! The columns of an outbox table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::record::Record;

/// What the outbox router calls the data in its envelope, whatever the column's name.
pub const ROUTED_DATA: &str = "payload";

/// The columns of an outbox table. Those that a row lacks are left out, except for `id`, `type` and `data`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    /// The topic that carries the table, if not every one.
    pub topic: Option<String>,
    /// The column of the event's id.
    pub id: String,
    /// The column of its type.
    #[serde(rename = "type")]
    pub ty: String,
    /// The column of its source. Without one, the source is `/<topic>`.
    pub source: String,
    /// The column of its subject.
    pub subject: String,
    /// The column of its time.
    pub time: String,
    /// The column of its version, which becomes the attribute `eventversion`.
    pub version: String,
    /// The column of its data.
    pub data: String,
    /// Nobody said that the topic carries this table, so a row must prove it by having a source.
    #[serde(skip)]
    pub(crate) assumed: bool,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            topic: None,
            id: "id".into(),
            ty: "type".into(),
            source: "source".into(),
            subject: "subject".into(),
            time: "time".into(),
            version: "event_version".into(),
            data: "payload".into(),
            assumed: false,
        }
    }
}

impl Outbox {
    pub(super) fn apiman() -> Self {
        Self {
            assumed: true,
            ..Self::default()
        }
    }

    /// Whether the outbox router has put the row's type in a header, and its payload in the value.
    pub(super) fn is_routed_in_headers(&self, record: &Record) -> bool {
        self.is_for(record) && record.header("id").is_some() && record.header(&self.ty).is_some()
    }

    pub(crate) fn is_for(&self, record: &Record) -> bool {
        self.topic
            .as_ref()
            .is_none_or(|topic| topic == record.topic)
    }

    pub(crate) fn has_column(&self, name: &str) -> bool {
        [
            self.id.as_str(),
            &self.ty,
            &self.source,
            &self.subject,
            &self.time,
            &self.version,
            ROUTED_DATA,
        ]
        .contains(&name)
    }
}
