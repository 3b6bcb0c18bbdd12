//! Times as people type them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use eventfan_core::Period;

/// A date, or a date and time. With no offset it is in UTC.
pub fn parse_moment(text: &str) -> Option<DateTime<Utc>> {
    let without_offset = || {
        let text = text.replace(' ', "T");
        let with_time =
            ["%FT%T%.f", "%FT%R"].iter().find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
        with_time.or(text.parse::<NaiveDate>().ok().map(NaiveDateTime::from))
    };
    text.parse().ok().or_else(|| Some(without_offset()?.and_utc()))
}

/// A [moment](parse_moment), or a length of time before now, such as `2h`.
pub fn parse_moment_or_ago(text: &str) -> Result<DateTime<Utc>, String> {
    parse_moment(text)
        .or_else(|| Some(Utc::now() - Period::try_from(text.to_owned()).ok()?.0))
        .ok_or_else(|| format!("`{text}` is not a time; write it like 2h, 2027-01-31 or 2027-01-31T09:00:00Z"))
}
