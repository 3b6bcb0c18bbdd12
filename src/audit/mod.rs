//! The audit history as commands and the API see it.

mod filter;
mod verify;

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_audit::{Audit, Reader, Step};
use eventfan_core::store::{Grouping, Hit};
use eventfan_core::{ConfigError, json};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

pub use self::filter::Filter;
pub use self::verify::{Difference, Summary, Unchecked, Verification};
use crate::app::{App, Sinks};

impl App {
    pub(crate) fn history(&self) -> Reader {
        let audit = self.sinks().of_kind::<Audit>().next();
        audit.map_or_else(|| Reader::new(Arc::clone(&self.store)), |(_, audit)| audit.reader())
    }
}

/// Audit sinks share one history, where one would remove what another keeps, or show what another masks.
pub fn check_sinks(sinks: &Sinks) -> Result<(), ConfigError> {
    match &sinks.of_kind::<Audit>().collect::<Vec<_>>()[..] {
        all @ [(first, _), (second, _), ..] if all.iter().any(|(_, audit)| audit.masks_or_removes()) => {
            let message = format!("`mask` and `retain` need a single audit sink; route these events to `{first}`");
            Err(ConfigError::new(message).at(second).at("sinks"))
        }
        _ => Ok(()),
    }
}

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
    fn from(Hit { key, json, time, case, is_activity, position, .. }: Hit) -> Self {
        // An entry that somebody damaged is shown as a string.
        let event = RawValue::from_string(json::one_line(&json).into()).or_else(|_| to_raw_value(&json));
        let event = event.expect("a string is always JSON");
        Self { key, time, what: None, detail: None, case, activity: is_activity, position, event }
    }
}

impl From<Step> for Shown {
    fn from(Step { hit, what, detail }: Step) -> Self {
        Self { what: Some(what), detail: Some(detail), ..hit.into() }
    }
}
