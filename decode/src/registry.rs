//! Values that a schema registry's serializer wrote.

use eventfan_core::EventError;

use crate::record::Record;

/// After a zero byte, Confluent and Apicurio 3 write a schema id of 4 bytes, and Apicurio 2 one of 8.
const PREFIX_LENGTHS: [usize; 2] = [5, 9];

/// These hold the schema id where the value has no prefix.
const ID_HEADERS: [&str; 3] = [
    "__value_schema_id",
    "apicurio.value.globalId",
    "apicurio.value.contentId",
];

/// The value without its prefix, if JSON follows that. JSON needs no schema to be read.
pub fn without_prefix(value: &[u8]) -> &[u8] {
    if value.first() != Some(&0) {
        return value;
    }
    let is_json = |rest: &&[u8]| {
        matches!(rest.first(), Some(b'{' | b'['))
            && str::from_utf8(rest).is_ok_and(eventfan_json::is_valid)
    };
    PREFIX_LENGTHS
        .iter()
        .filter_map(|length| value.get(*length..))
        .find(is_json)
        .unwrap_or(value)
}

/// Names the registry as the cause, if it is one.
pub fn explain(error: EventError, record: &Record) -> EventError {
    let Some(value) = record.value.map(without_prefix) else {
        return error;
    };
    let has_prefix = value.len() >= PREFIX_LENGTHS[0] && value[0] == 0;
    let has_id_header = ID_HEADERS.iter().any(|name| record.header(name).is_some());
    if has_prefix || (has_id_header && !matches!(value.first(), Some(b'{' | b'['))) {
        return EventError(
            "the value has a schema registry's id and is not JSON; Avro and Protobuf cannot be read".into(),
        );
    }
    error
}
