//! What others see of an approval. None of it lets them decide.

use eventfan_core::mask::Masks;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workflow::{Change, Record, Summary};

/// An approval with its request and history.
#[derive(Debug, Clone, Serialize)]
pub struct Details {
    /// Where it stands.
    #[serde(flatten)]
    pub summary: Summary,
    /// The request. It is null while a decision made elsewhere has overtaken it.
    pub event: Value,
    /// Oldest first.
    pub history: Vec<Change>,
    /// Whoever asked for these details can answer now.
    pub waits_for_you: bool,
}

impl Details {
    pub(crate) fn of(record: &Record) -> Self {
        Self {
            summary: record.summary(),
            event: request_of(record),
            history: record.history.clone(),
            waits_for_you: false,
        }
    }

    /// For whoever may only read.
    pub(crate) fn masked(record: &Record, masks: &Masks) -> Self {
        let details = Self::of(record);
        if masks.is_empty() {
            return details;
        }
        let settlement = record.settlement.as_deref().map(eventfan_json::to_value);
        let data = json!({ "approval": details.summary, "history": details.history, "event": details.event, "settlement": settlement });
        let mut data = masks.apply_to_data(data);
        Self {
            summary: Summary::deserialize(&data["approval"]).expect("masks change only free text"),
            history: Vec::deserialize(&data["history"]).expect("masks change only free text"),
            event: data["event"].take(),
            ..details
        }
    }
}

pub(crate) fn request_of(record: &Record) -> Value {
    record
        .request
        .as_ref()
        .map(|request| eventfan_json::to_value(&request.event))
        .unwrap_or_default()
}
