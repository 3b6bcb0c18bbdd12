//! Times as people type them, and as databases count them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};

use crate::settings::Period;

/// A date, or a date and time. With no offset it is in UTC.
pub fn parse_moment(text: &str) -> Option<DateTime<Utc>> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let text = text.replace(' ', "T");
    let with_time = ["%FT%T%.f", "%FT%R"]
        .iter()
        .find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
    let at_midnight = || text.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    Some(with_time.or_else(at_midnight)?.and_utc())
}

/// A [moment](parse_moment), `now`, or a length of time before now, such as `2h`.
pub fn parse_moment_or_ago(text: &str) -> Result<DateTime<Utc>, String> {
    parse_moment(text)
        .or_else(|| (text == "now").then(Utc::now))
        .or_else(|| Some(Utc::now() - Period::try_from(text.to_owned()).ok()?.0))
        .ok_or_else(|| {
            format!("`{text}` is not a time; write it like 2h, 2027-01-31 or 2027-01-31T09:00:00Z")
        })
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970.
///
/// Only the size of the count shows its unit: each is used until it would mean a time past the year 5000.
pub fn from_unix(count: i64) -> Option<DateTime<Utc>> {
    match count.unsigned_abs() {
        0..100_000_000_000 => DateTime::from_timestamp(count, 0),
        100_000_000_000..100_000_000_000_000 => DateTime::from_timestamp_millis(count),
        100_000_000_000_000..100_000_000_000_000_000 => DateTime::from_timestamp_micros(count),
        _ => Some(DateTime::from_timestamp_nanos(count)),
    }
}
