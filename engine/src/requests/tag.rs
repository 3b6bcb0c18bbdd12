//! The header that ties a record to its request.

use std::fmt;

use eventfan_decode::Record;

use crate::random::random_id;

/// Marks a record as part of a request, so that whichever worker delivers it notes the outcome.
#[derive(Debug, Clone, Copy)]
pub struct RequestTag {
    pub id: u128,
    /// The caller waits for a reply.
    pub waits: bool,
}

impl RequestTag {
    pub const HEADER: &str = "eventfan-request";
    const WAITS: &str = ";wait";

    pub fn new(waits: bool) -> Self {
        Self {
            id: random_id(),
            waits,
        }
    }

    pub fn of(record: &Record) -> Option<Self> {
        let text = str::from_utf8(record.header(Self::HEADER)?).ok()?;
        let id = u128::from_str_radix(text.trim_end_matches(Self::WAITS), 16).ok()?;
        Some(Self {
            id,
            waits: text.ends_with(Self::WAITS),
        })
    }
}

impl fmt::Display for RequestTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:032x}{}",
            self.id,
            if self.waits { Self::WAITS } else { "" }
        )
    }
}
