//! No record panics the decoder, vanishes, or gives an event that reads differently a second time.
//!
//! An input is lines of `name=value` headers, an empty line, and the value.

#![no_main]

use eventfan_json as json;
use eventfan_decode::{Decoder, Outbox, Record};
use eventfan_core::Event;

fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> (&'a [u8], Option<&'a [u8]>) {
    match bytes.windows(separator.len()).position(|window| window == separator) {
        Some(at) => (&bytes[..at], Some(&bytes[at + separator.len()..])),
        None => (bytes, None),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (head, value) = split(input, b"\n\n");
    let headers = head.split(|byte| *byte == b'\n').map(|line| split(line, b"="));
    let headers = headers.filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value))).collect();
    let (decoder, record) = (Decoder::new(&[Outbox::default()]), Record { topic: "in", key: None, headers, value });
    let decoded = decoder.decode(&record);
    if let Some(event) = decoded.events.first() {
        assert!(!decoder.decode_wanted(&record, json::Detail::Outline, &mut |ty| ty == event.ty()).events.is_empty());
    }
    assert!(!decoded.events.is_empty() || decoded.skipped.is_some() || decoded.unreadable.is_some());
    for event in decoded.events {
        let tree = event.to_value();
        assert_eq!((&tree["id"], &tree["type"]), (&event.id().into(), &event.ty().into()));
        let again = Event::parse(&json::one_line(event.json())).expect("an event stays one on one line");
        assert_eq!((again.to_value(), again.time()), (tree, event.time()));
        event.body();
    }
});
