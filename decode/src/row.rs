//! Rows of an outbox table, as Debezium sends them.

use std::borrow::Cow;

use eventfan_core::EventError;
use eventfan_json as json;
use eventfan_json::{Detail, Member, Object};

use crate::column;
use crate::column::{payload_json, payload_text, rfc3339};
use crate::outbox::{Outbox, ROUTED_DATA};
use crate::reading::{Reading, is_event};
use crate::record::Record;
use crate::wrapping::{json_text, unwrap_connect};

/// The columns of one row, which lie in members or in the record's headers.
struct Row<'a> {
    outbox: &'a Outbox,
    record: &'a Record<'a>,
    members: &'a [Member<'a>],
}

impl<'a> Row<'a> {
    fn column(&self, name: &str) -> Option<Cow<'a, str>> {
        let in_header = || {
            Some(unwrap_connect(
                str::from_utf8(self.record.header(name)?).ok()?,
            ))
        };
        let in_member = json::member(self.members, name).filter(|value| *value != "null");
        in_member
            .map(column::text_of)
            .or_else(in_header)
            .filter(|text| !text.is_empty())
    }

    /// The id, source and type.
    fn required(&self) -> Result<[Cow<'a, str>; 3], EventError> {
        let Outbox {
            id,
            source,
            ty,
            assumed,
            ..
        } = self.outbox;
        let lacks = |name: &str| {
            EventError(format!(
                "the outbox row has no column `{name}`; name its columns under [outbox]"
            ))
        };
        let by_topic = || (!assumed).then(|| format!("/{}", self.record.topic).into());
        Ok([
            self.column(id)
                .or_else(|| self.column("id"))
                .ok_or_else(|| lacks(id))?,
            self.column(source)
                .or_else(by_topic)
                .ok_or_else(|| lacks(source))?,
            self.column(ty).ok_or_else(|| lacks(ty))?,
        ])
    }
}

impl Reading<'_> {
    /// A row whose columns are members, or, after the outbox router, members and headers.
    pub(super) fn row(&mut self, members: &[Member]) -> Result<(), EventError> {
        let mut problem = None;
        for outbox in self
            .settings
            .outboxes
            .iter()
            .filter(|outbox| outbox.is_for(self.record))
        {
            if let Some(payload) =
                json::member(members, &outbox.data).or_else(|| json::member(members, ROUTED_DATA))
            {
                let row = Row {
                    outbox,
                    record: self.record,
                    members,
                };
                if self.passes_over(&row, payload) {
                    return Ok(());
                }
                match self.event_of_row(&row, json::text_of(payload)) {
                    Ok(()) => return Ok(()),
                    Err(error) => problem = problem.or(Some(error)),
                }
            }
        }
        let neither =
            "the attribute `specversion` is missing, and this is no outbox row with known columns";
        let hint = if self.record.header("id").is_some() {
            "; have the outbox router place `type` and `source` in headers"
        } else {
            ""
        };
        Err(problem.unwrap_or_else(|| EventError(format!("{neither}{hint}"))))
    }

    pub(super) fn routed_row(&mut self, outbox: &Outbox, value: &[u8]) -> Result<(), EventError> {
        let row = Row {
            outbox,
            record: self.record,
            members: &[],
        };
        let value = json_text(value)?;
        if self.passes_over(&row, value) {
            return Ok(());
        }
        let value = unwrap_connect(value);
        let members = json::members(&value).unwrap_or_default();
        // The router wraps the payload only if it was told to place some column beside it.
        let is_envelope = members.len() > 1
            && members
                .iter()
                .all(|(name, _)| outbox.has_column(name) && self.record.header(name).is_none());
        match json::member(&members, ROUTED_DATA).filter(|_| is_envelope) {
            Some(payload) => self.event_of_row(
                &Row {
                    members: &members,
                    ..row
                },
                json::text_of(payload),
            ),
            None => self.event_of_row(&row, Cow::Borrowed(&value)),
        }
    }

    /// A payload that is a CloudEvent has its own type. However often it was quoted, it then shows the word
    /// `specversion`, or the escape of some letter. Only base64 hides it, and that has no brace.
    fn passes_over(&mut self, row: &Row, payload: &str) -> bool {
        let Ok([id, source, ty]) = row.required() else {
            return false;
        };
        let is_unwanted = !(self.wanted)(&ty)
            && !payload.contains("specversion")
            && !payload.contains("u00")
            && payload.contains('{');
        if is_unwanted {
            self.pass_over(&source, &id);
        }
        is_unwanted
    }

    fn event_of_row(&mut self, row: &Row, payload: Cow<str>) -> Result<(), EventError> {
        let payload = payload_text(payload)?;
        let is_object = match Object::read(&payload, Detail::Members) {
            Ok(inner) if is_event(&inner) => return self.event(inner),
            other => other.is_ok(),
        };
        let [id, source, ty] = row.required()?;
        let attributes = [
            ("specversion", Some("1.0".into())),
            ("id", Some(id)),
            ("source", Some(source)),
            ("type", Some(ty)),
            ("subject", row.column(&row.outbox.subject)),
            ("time", row.column(&row.outbox.time).map(rfc3339)),
            ("datacontenttype", Some("application/json".into())),
            ("eventversion", row.column(&row.outbox.version)),
        ];
        let attributes: Vec<_> = attributes
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect();
        let data = if is_object {
            payload
        } else {
            payload_json(payload)
        };
        self.assemble(&attributes, Some(("data", &data)))
    }
}
