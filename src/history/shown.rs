//! The history's answers, in the form that commands and the API give them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_audit::Step;
use eventfan_core::store::{Grouping, Hit};
use eventfan_json as json;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// What to count by.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum CountBy {
    Type,
    Day,
}

impl From<CountBy> for Grouping {
    fn from(by: CountBy) -> Self {
        match by {
            CountBy::Type => Self::Type,
            CountBy::Day => Self::Time(Duration::from_secs(86_400)),
        }
    }
}

/// A hit or a step, as JSON.
#[derive(Serialize)]
pub struct Shown {
    key: String,
    time: DateTime<Utc>,
    #[serde(skip_serializing_if = "Option::is_none")]
    what: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    case: Option<String>,
    activity: bool,
    position: Option<String>,
    event: Box<RawValue>,
}

impl From<Hit> for Shown {
    fn from(
        Hit {
            key,
            json,
            time,
            case,
            is_activity,
            position,
            ..
        }: Hit,
    ) -> Self {
        // An entry that somebody damaged is shown as a string.
        let event =
            RawValue::from_string(json::one_line(&json).into()).or_else(|_| to_raw_value(&json));
        let event = event.expect("a string is always JSON");
        Self {
            key,
            time,
            what: None,
            detail: None,
            case,
            activity: is_activity,
            position,
            event,
        }
    }
}

impl From<Step> for Shown {
    fn from(Step { hit, what, detail }: Step) -> Self {
        Self {
            what: Some(what),
            detail: Some(detail),
            ..hit.into()
        }
    }
}
