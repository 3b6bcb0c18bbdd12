//! What is kept of a record in case it becomes a dead letter. Hardly any does, so it is one piece of memory.

use bytes::{Buf, Bytes};
use eventfan_core::Event;

use eventfan_decode::Record;

/// The length of a part that is absent: more than any record has.
const ABSENT: u32 = u32::MAX;

#[derive(Clone)]
pub struct Packed {
    /// The key, the value, and each header's name and value, each behind its length.
    parts: Bytes,
    /// The value is left out, since the event holds the same bytes.
    value_is_event: bool,
}

impl Packed {
    pub fn of(record: &Record, value_is_event: bool) -> Self {
        let headers = record
            .headers
            .iter()
            .flat_map(|(name, value)| [Some(name.as_bytes()), *value]);
        let all = [record.key, record.value.filter(|_| !value_is_event)]
            .into_iter()
            .chain(headers);
        let size = all
            .clone()
            .map(|part| size_of_val(&ABSENT) + part.map_or(0, <[u8]>::len))
            .sum();
        let mut parts = Vec::with_capacity(size);
        all.for_each(|part| {
            parts.extend_from_slice(&part.map_or(ABSENT, |part| part.len() as u32).to_be_bytes());
            parts.extend_from_slice(part.unwrap_or_default());
        });
        Self {
            parts: parts.into(),
            value_is_event,
        }
    }

    pub fn size(&self) -> usize {
        self.parts.len()
    }

    /// The record, as far as it is about this event of it.
    pub fn unpack<'a>(&'a self, event: &'a Event) -> Record<'a> {
        let mut rest = &self.parts[..];
        let mut next = || {
            rest.try_get_u32()
                .ok()
                .map(|length| rest.split_off(..length as usize))
        };
        let key = next().flatten();
        let value = next().flatten();
        let headers =
            std::iter::from_fn(|| Some((str::from_utf8(next()??).ok()?, next()?))).collect();
        Record {
            topic: "",
            key,
            headers,
            value: if self.value_is_event {
                Some(event.as_ref())
            } else {
                value
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_and_empty_parts_stay_apart() {
        let event =
            Event::parse(r#"{"specversion":"1.0","id":"1","source":"/","type":"t"}"#).unwrap();
        let parts = [None, Some(&b""[..]), Some(b"\xff\xff\xff\xff")];
        for (key, value) in parts
            .into_iter()
            .flat_map(|key| parts.map(|value| (key, value)))
        {
            let record = Record {
                topic: "",
                key,
                value,
                headers: vec![("a", key), ("", value), ("é", None)],
            };
            for (value_is_event, value) in [(false, value), (true, Some(event.as_ref()))] {
                let packed = Packed::of(&record, value_is_event);
                let unpacked = packed.unpack(&event);
                assert_eq!(
                    (unpacked.key, unpacked.value, &unpacked.headers),
                    (key, value, &record.headers)
                );
            }
        }
    }
}
