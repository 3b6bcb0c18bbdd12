//! The body of a bulk request, and what its answer says about each entry.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Utc};
use eventfan_core::store::{Entry, Fields};
use eventfan_core::{Failure, FailureKind, Position};
use eventfan_json as json;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::cluster::{Answer, describe};
use super::template::Template;
use crate::analyzer::Analyzer;

/// Bytes in one bulk request. Some hosted plans take no more than 10 MB.
pub const MAX_BULK: usize = 8 << 20;

/// How the name of the index for a time ends. No clock can make more than 261 of them.
pub fn period(time: DateTime<Utc>) -> Option<String> {
    match time.year() {
        year @ 2000..2020 => Some(year.to_string()),
        year @ 2020..2040 => Some(format!("{year}.{:02}", time.month())),
        _ => None,
    }
}

/// A repeat must land on itself, so only the event's own time counts.
pub fn index(template: &Template, entry: &Entry) -> String {
    let period = period(entry.time).filter(|_| entry.is_dated);
    template.index(period.as_deref().unwrap_or("undated"))
}

/// The body for as many of the first entries as fit in `limit` bytes, at least one, and their number.
pub fn body(
    template: &Template,
    entries: &[Entry],
    fields: &Fields,
    limit: usize,
) -> (Vec<u8>, usize) {
    let expected: usize = entries
        .iter()
        .map(|entry| 400 + 3 * entry.event.json().len())
        .sum();
    let mut writer = Writer {
        body: Vec::with_capacity(expected.min(limit)),
        fields: typed_fields(fields),
    };
    let mut analyzer = Analyzer::default();
    let stored = Utc::now().timestamp_millis();
    let mut named_for = None;
    let mut name = String::new();
    for (count, entry) in entries.iter().enumerate() {
        let start = writer.body.len();
        let day = (entry.is_dated, entry.time.date_naive());
        if named_for.replace(day) != Some(day) {
            name = index(template, entry);
        }
        writer.entry(&name, entry, stored, &mut analyzer);
        if writer.body.len() > limit && count > 0 {
            writer.body.truncate(start);
            return (writer.body, count);
        }
    }
    (writer.body, entries.len())
}

struct Writer<'a> {
    body: Vec<u8>,
    fields: Vec<Field<'a>>,
}

impl Writer<'_> {
    fn entry(&mut self, index: &str, entry: &Entry, stored: i64, analyzer: &mut Analyzer) {
        let event = &entry.event;
        let mut id = [0; 40];
        hex::encode_to_slice(entry.key, &mut id).expect("two digits for each byte");
        self.push([
            br#"{"create":{"_index":""#,
            index.as_bytes(),
            br#"","_id":""#,
            &id,
            b"\"}}\n",
        ]);

        self.number(r#"{"time":"#, entry.time.timestamp_millis());
        self.number(r#","order":"#, order(entry));
        self.number(r#","stored":"#, stored);
        self.push([
            br#","activity":"#,
            if entry.is_activity { b"true" } else { b"false" },
        ]);
        self.text(r#","id":"#, event.id());
        self.text(r#","source":"#, event.source());
        self.text(r#","type":"#, event.ty());
        if let Some(subject) = event.attribute("subject") {
            self.text(r#","subject":"#, &subject);
        }
        if let Some(case) = &entry.case {
            self.text(r#","case":"#, case);
        }
        if let Some(Position {
            topic,
            partition,
            offset,
            ..
        }) = &entry.position
        {
            self.text(r#","position":"#, topic);
            self.body.pop();
            self.number("/", (*partition).into());
            self.number("@", *offset);
            self.body.push(b'"');
        }
        self.text(r#","raw":"#, event.json());
        self.push([br#","kv":"#]);
        let has_fields = !self.fields.is_empty();
        let mut see = |[parent, key]: [&str; 2], value: &str| {
            for field in self
                .fields
                .iter_mut()
                .filter(|field| field.path.strip_prefix(parent) == Some(key))
            {
                field.values.extend((field.convert)(value));
            }
        };
        let words = analyzer.analyze(entry, &mut self.body, has_fields.then_some(&mut see));
        self.push([br#","text":""#, words.as_bytes(), b"\""]);
        if has_fields {
            let found = self
                .fields
                .iter_mut()
                .filter(|field| !field.values.is_empty());
            let found: Map<_, _> = found
                .map(|field| (field.name.clone(), field.values.drain(..).collect()))
                .collect();
            self.push([br#","fields":"#, Value::from(found).to_string().as_bytes()]);
        }
        self.push([b"}\n"]);
    }

    #[inline(always)]
    fn number(&mut self, before: &str, number: i64) {
        self.push([
            before.as_bytes(),
            itoa::Buffer::new().format(number).as_bytes(),
        ]);
    }

    #[inline(always)]
    fn text(&mut self, before: &str, text: &str) {
        self.push([before.as_bytes()]);
        json::push_quoted(&mut self.body, text);
    }

    #[inline(always)]
    fn push<const N: usize>(&mut self, parts: [&[u8]; N]) {
        for part in parts {
            self.body.extend_from_slice(part);
        }
    }
}

/// Sorts the entries of one millisecond: by microsecond, then by offset, then by key so that no two are equal.
fn order(entry: &Entry) -> i64 {
    let micros = i64::from(entry.time.timestamp_subsec_micros() % 1000);
    let offset = entry
        .position
        .as_ref()
        .map_or(0, |position| position.offset & 0xf_ffff);
    let key = u32::from_be_bytes(*entry.key.last_chunk().expect("a key has 20 bytes"));
    micros << 52 | offset << 32 | i64::from(key)
}

type Convert = fn(&str) -> Option<Value>;

struct Field<'a> {
    path: &'a str,
    /// It holds the type, so that no change of the config can clash with an index's mapping.
    name: String,
    convert: Convert,
    values: Vec<Value>,
}

fn typed_fields(fields: &Fields) -> Vec<Field<'_>> {
    let kinds: [(_, &[String], Convert); 5] = [
        ("number", &fields.number, |text| {
            serde_json::Number::from_f64(text.parse().ok()?).map(Value::from)
        }),
        ("integer", &fields.integer, |text| {
            text.parse::<i64>().ok().map(Value::from)
        }),
        ("date", &fields.date, |text| millis(text).map(Value::from)),
        ("boolean", &fields.boolean, |text| {
            text.parse::<bool>().ok().map(Value::from)
        }),
        ("keyword", &fields.keyword, |text| Some(text.into())),
    ];
    let of_kind = kinds.into_iter().flat_map(|(kind, paths, convert)| {
        paths.iter().map(move |path| {
            let name = format!(
                "{kind}.{}",
                path.replace(|letter: char| !letter.is_alphanumeric(), "_")
            );
            Field {
                path,
                name,
                convert,
                values: Vec::new(),
            }
        })
    });
    of_kind.collect()
}

fn millis(text: &str) -> Option<i64> {
    let day = || {
        Some(
            text.parse::<NaiveDate>()
                .ok()?
                .and_time(NaiveTime::MIN)
                .and_utc(),
        )
    };
    let count = || DateTime::from_timestamp_millis(text.parse().ok()?);
    Some(
        text.parse::<DateTime<Utc>>()
            .ok()
            .or_else(day)
            .or_else(count)?
            .timestamp_millis(),
    )
}

#[derive(Deserialize)]
struct Report<'a> {
    errors: bool,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow)]
    create: ItemResult<'a>,
}

#[derive(Deserialize)]
struct ItemResult<'a> {
    status: u16,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Whether the history has each of the `count` entries that were sent.
pub fn outcomes(answer: &Answer, count: usize) -> Result<Vec<Result<(), Failure>>, Failure> {
    let report: Report = answer.read()?;
    if !report.errors {
        return Ok(vec![Ok(()); count]);
    }
    match report
        .items
        .and_then(|items| serde_json::from_str::<Vec<Item>>(items.get()).ok())
    {
        Some(items) if items.len() == count => {
            Ok(items.iter().map(|item| item.create.verdict()).collect())
        }
        _ => Err(Failure::unavailable(
            "the store reported errors, but not one outcome for each event",
        )),
    }
}

/// The engine's reason, if it turned down the request or one of its documents for lack of room.
pub fn overload(answer: &Answer) -> Option<Value> {
    let error = if answer.status == 429 {
        answer.error()
    } else {
        let report = answer
            .read::<Report>()
            .ok()
            .filter(|report| report.errors)?;
        let items: Vec<Item> = serde_json::from_str(report.items?.get()).ok()?;
        json::to_value(
            items
                .iter()
                .find(|item| item.create.status == 429)?
                .create
                .error?
                .get(),
        )
    };
    // A full disk blocks writes of any size.
    (error["type"] != "cluster_block_exception").then_some(error)
}

impl ItemResult<'_> {
    fn verdict(&self) -> Result<(), Failure> {
        if matches!(self.status, 200 | 201 | 409) {
            return Ok(());
        }
        let error = self
            .error
            .map(|error| json::to_value(error.get()))
            .unwrap_or_default();
        let kind = match (self.status, error["type"].as_str().unwrap_or_default()) {
            (400, "mapper_parsing_exception" | "document_parsing_exception") => FailureKind::Reject,
            // The second is the cluster's limit on shards.
            (400, "index_closed_exception" | "validation_exception") => FailureKind::Unavailable,
            (400, _) => FailureKind::Retry,
            _ => FailureKind::Unavailable,
        };
        Err(Failure::new(
            kind,
            format!("the store answered {}: {}", self.status, describe(&error)),
        ))
    }
}
