//! Times as both stores keep them.

use chrono::{DateTime, Utc};

pub fn from_millis(millis: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(millis).unwrap_or_default()
}
