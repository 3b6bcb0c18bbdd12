//! Records of every form, read through the library and through a worker.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{MAX_DEPTH, MAX_SIZE};
use eventfan_decode::{Decoded, Decoder, Outbox, Record, Skip};
use eventfan_json as json;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::{Value, json};

use crate::support::*;

struct Sample {
    name: String,
    key: Option<Vec<u8>>,
    headers: Vec<(String, Option<String>)>,
    value: Option<Vec<u8>>,
    expect: Value,
}

fn samples() -> Vec<Sample> {
    let sample = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        let bytes = |name: &str| line[name].as_str().map(|text| text.as_bytes().to_vec());
        Sample {
            name: line["name"].as_str().unwrap().into(),
            key: bytes("key"),
            headers: serde_json::from_value(line["headers"].clone()).unwrap(),
            value: bytes("value")
                .or(bytes("value_base64").map(|text| BASE64.decode(text).unwrap())),
            expect: line["expect"].clone(),
        }
    };
    include_str!("../data/records.jsonl")
        .lines()
        .map(sample)
        .collect()
}

impl Sample {
    fn record(&self) -> Record<'_> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref().map(str::as_bytes)));
        Record {
            topic: "in",
            key: self.key.as_deref(),
            headers: headers.collect(),
            value: self.value.as_deref(),
        }
    }

    fn events(&self) -> Vec<Value> {
        self.expect["events"]
            .as_array()
            .cloned()
            .unwrap_or(self.expect.get("event").into_iter().cloned().collect())
    }
}

/// A null attribute is an absent one. Numbers keep their digits in this tree.
fn meaning(event: &str) -> Value {
    let mut event = json::to_value(event);
    event
        .as_object_mut()
        .unwrap()
        .retain(|name, value| name == "data" || !value.is_null());
    event
}

fn decode_with(decoder: &Decoder, headers: &[(&str, &str)], value: impl ToString) -> Decoded {
    let headers = headers
        .iter()
        .map(|(name, value)| (*name, Some(value.as_bytes())))
        .collect();
    decoder.decode(&Record {
        topic: "in",
        key: None,
        headers,
        value: Some(value.to_string().as_bytes()),
    })
}

fn decode(headers: &[(&str, &str)], value: impl ToString) -> Decoded {
    decode_with(&Decoder::new(&[]), headers, value)
}

#[track_caller]
fn only_event(decoded: Decoded) -> Value {
    assert_eq!((decoded.events.len(), &decoded.unreadable), (1, &None));
    meaning(decoded.events[0].json())
}

#[test]
fn every_sample_gives_what_it_expects() {
    for sample in samples() {
        let decoded = Decoder::new(&[]).decode(&sample.record());
        let events: Vec<_> = decoded
            .events
            .iter()
            .map(|event| meaning(event.json()))
            .collect();
        assert_eq!(events, sample.events(), "{}", sample.name);
        assert_eq!(
            decoded.skipped.is_some(),
            sample.expect.get("skip").is_some(),
            "{}",
            sample.name
        );
        match (decoded.unreadable, sample.expect["reject"].as_str()) {
            (Some(error), Some(word)) => {
                assert!(error.0.contains(word), "{}: {error}", sample.name)
            }
            (error, word) => assert!(
                error.is_none() && word.is_none(),
                "{}: {error:?}",
                sample.name
            ),
        }
    }
}

const PAYLOAD: &str = r#"{"approved":true,"rate":1.10,"reason":null}"#;
const PLACED: [(&str, &str); 6] = [
    ("id", "7"),
    ("type", "x.Approval"),
    ("source", "/apiman"),
    ("subject", "approval"),
    ("time", "1740992748219877"),
    ("event_version", "1"),
];

fn row() -> Value {
    json!({ "id": 7, "event_version": 1, "payload": PAYLOAD, "source": "/apiman", "subject": "approval", "time": 1_740_992_748_219_877_u64, "type": "x.Approval" })
}

fn with_schema(payload: impl Into<Value>) -> Value {
    json!({ "schema": { "type": "struct" }, "payload": payload.into() })
}

#[test]
fn every_debezium_set_up_gives_the_same_event() {
    let expected = json!({
        "specversion": "1.0", "id": "7", "source": "/apiman", "type": "x.Approval", "subject": "approval", "eventversion": "1",
        "time": "2025-03-03T09:05:48.219877Z", "datacontenttype": "application/json", "data": json::to_value(PAYLOAD),
    });
    let change = |op| json!({ "before": null, "after": row(), "source": { "db": "apiman" }, "op": op, "ts_ms": 1 });
    let mut rewritten = row();
    rewritten["__deleted"] = "false".into();
    rewritten["time"] = "2025-03-03T09:05:48.219877Z".into();
    for value in [
        change("c"),
        change("r"),
        with_schema(change("c")),
        row(),
        with_schema(row()),
        rewritten,
    ] {
        assert_eq!(only_event(decode(&[], &value)), expected, "{value}");
    }

    let mut envelope = row();
    envelope.as_object_mut().unwrap().remove("id");
    for value in [envelope.clone(), with_schema(envelope)] {
        assert_eq!(
            only_event(decode(&PLACED[..1], &value)),
            expected,
            "{value}"
        );
    }
    let ce: Vec<_> = PLACED
        .iter()
        .map(|(name, value)| (format!("ce_{}", name.replace('_', "")), *value))
        .collect();
    let ce = ce.iter().map(|(name, value)| (name.as_str(), *value));
    let binary: Vec<_> = ce
        .chain([
            PLACED[0],
            ("ce_specversion", "1"),
            ("content-type", "application/json"),
        ])
        .collect();
    for headers in [&PLACED[..], &binary] {
        let wrapped: Vec<_> = headers
            .iter()
            .map(|(name, value)| (*name, with_schema(*value).to_string()))
            .collect();
        let wrapped: Vec<_> = wrapped
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .collect();
        for value in [
            PAYLOAD.to_owned(),
            json::quote(PAYLOAD),
            with_schema(PAYLOAD).to_string(),
            with_schema(json::to_value(PAYLOAD)).to_string(),
        ] {
            assert_eq!(only_event(decode(headers, &value)), expected, "{value}");
            assert_eq!(only_event(decode(&wrapped, &value)), expected, "{value}");
        }
    }
    let split = json!({ "payload": PAYLOAD, "subject": "approval" });
    assert_eq!(
        only_event(decode(&[&PLACED[..3], &PLACED[4..]].concat(), split)),
        expected
    );
}

#[test]
fn what_debezium_sends_besides_is_skipped() {
    let deleted = json!({ "before": row(), "after": null, "op": "d", "ts_ms": 1 });
    let mut rewritten = row();
    rewritten["__deleted"] = "true".into();
    for value in [
        with_schema(deleted),
        Value::Null,
        with_schema(Value::Null),
        rewritten,
    ] {
        assert_eq!(decode(&[], &value).skipped, Some(Skip::Delete), "{value}");
    }
    assert_eq!(
        decode(&[], with_schema(json!({ "ts_ms": 1 }))).skipped,
        Some(Skip::Heartbeat)
    );
}

#[test]
fn other_outbox_tables_name_their_columns() {
    let row = json!({ "uuid": "a1", "kind": "order.placed", "order_id": 12, "at": 1_740_992_748_219_u64, "body": "{\"n\":1}" });
    assert!(decode(&[], &row).unreadable.unwrap().0.contains("outbox"));
    let columns = json!({ "id": "uuid", "type": "kind", "subject": "order_id", "time": "at", "data": "body" });
    let decoder = Decoder::new(&[serde_json::from_value::<Outbox>(columns).unwrap()]);
    let expected = json!({
        "specversion": "1.0", "id": "a1", "source": "/in", "type": "order.placed", "subject": "12",
        "time": "2025-03-03T09:05:48.219Z", "datacontenttype": "application/json", "data": { "n": 1 },
    });
    assert_eq!(
        only_event(decode_with(
            &decoder,
            &[],
            json!({ "after": row, "op": "c" })
        )),
        expected
    );
}

#[test]
fn a_bad_element_costs_a_batch_only_itself() {
    let decoded = decode(
        &[],
        json!([event(1, "a", json!(1)), { "id": "2" }, event(3, "a", json!(3))]),
    );
    assert_eq!(
        decoded
            .events
            .iter()
            .map(|event| event.id())
            .collect::<Vec<_>>(),
        ["1", "3"]
    );
    assert_eq!(
        decoded.unreadable.unwrap().0,
        "element 2 of the batch: the attribute `specversion` is missing"
    );
    assert_eq!(decoded.unreadable_part.unwrap(), r#"[{"id":"2"}]"#);
}

/// Found by `scripts/fuzz`.
#[test]
fn an_empty_batch_is_counted_as_skipped() {
    assert_eq!(decode(&[], "[]\n\n").skipped, Some(Skip::Tombstone));
}

#[test]
fn only_an_events_own_type_lets_it_be_passed_over() {
    let read = |value: &str| {
        let decoded = Decoder::new(&[]).decode_wanted(
            &Record {
                value: Some(value.as_bytes()),
                ..Record::default()
            },
            json::Detail::Members,
            &mut |ty| ty == "a",
        );
        (decoded.events.len(), decoded.unreadable.is_some())
    };
    let (rest, inner) = (
        r#""id":"1","source":"/""#,
        json::quote(&event(1, "a", Value::Null).to_string()),
    );
    assert_eq!(
        read(&format!(
            r#"{{"specversion":"1.0","data":{{"type":"b"}},"type":"a",{rest}}}"#
        )),
        (1, false)
    );
    assert_eq!(
        read(&format!(
            r#"{{"specversion":"1.0","subject":"\",\"type\":\"b","type":"\u0061",{rest}}}"#
        )),
        (1, false)
    );
    assert_eq!(
        read(&format!(r#"{{"type":"b","payload":{inner}}}"#)),
        (1, false)
    );
    assert_eq!(
        read(r#"{"specversion":"1.0","type":"a","data":{"cut"#),
        (0, true)
    );
    assert_eq!(
        read(&format!(
            r#"{{"specversion":"1.0","type":"b",{rest},"data":{{"cut"#
        )),
        (0, false)
    );
}

#[test]
fn a_row_is_passed_over_by_its_type_unless_its_payload_is_an_event() {
    let inner = event(1, "a", Value::Null).to_string();
    let escaped = inner.replace("specversion", r"\u0073pecversion");
    for (ty, payload, count) in [
        ("a", json::quote("{}"), 1),
        ("b", json::quote("{}"), 0),
        ("b", json::quote(&inner), 1),
        ("b", json::quote(&escaped), 1),
        (
            "b",
            json::quote(&inner).replace("specversion", r"spec\u0076ersion"),
            1,
        ),
        (
            "b",
            json::quote(&escaped).replace("u0073", r"u0\u003073"),
            1,
        ),
        ("b", escaped, 1),
    ] {
        let row = format!(
            r#"{{"op":"c","after":{{"id":1,"source":"/","type":"{ty}","payload":{payload}}}}}"#
        );
        let headers = [("id", "1"), ("source", "/"), ("type", ty)]
            .map(|(name, text)| (name, Some(text.as_bytes())));
        for (headers, value) in [(vec![], &row), (headers.to_vec(), &payload)] {
            let record = Record {
                headers,
                value: Some(value.as_bytes()),
                ..Record::default()
            };
            let decoded =
                Decoder::new(&[])
                    .decode_wanted(&record, json::Detail::Members, &mut |ty| ty == "a");
            assert_eq!(
                (decoded.events.len(), decoded.unreadable),
                (count, None),
                "{value}"
            );
        }
    }
}

#[test]
fn data_cannot_add_attributes_in_binary_mode() {
    let headers = [
        ("ce_specversion", "1.0"),
        ("ce_id", "1"),
        ("ce_source", "/"),
        ("ce_type", "a"),
        ("content-type", "application/json"),
    ];
    assert!(
        decode(&headers, r#"1,"subject":"forged""#)
            .unreadable
            .unwrap()
            .0
            .contains("invalid json")
    );
}

#[test]
fn limits_are_exact() {
    let with_data = |data: String| {
        format!(r#"{{"specversion":"1.0","id":"1","source":"/","type":"a","data":{data}}}"#)
    };
    let nested = |depth: usize| with_data("[".repeat(depth - 1) + &"]".repeat(depth - 1));
    only_event(decode(&[], nested(MAX_DEPTH)));
    only_event(decode(&[], with_data(json::quote(&"[".repeat(1000)))));
    for depth in [MAX_DEPTH + 1, 1_000_000] {
        assert!(
            decode(&[], nested(depth))
                .unreadable
                .unwrap()
                .0
                .contains("depth")
        );
    }
    let sized =
        |size: usize| with_data("1".into()) + &" ".repeat(size - with_data("1".into()).len());
    only_event(decode(&[], sized(MAX_SIZE)));
    assert!(
        decode(&[], sized(MAX_SIZE + 1))
            .unreadable
            .unwrap()
            .0
            .contains("size")
    );
}

#[test]
fn no_mutation_of_a_sample_panics_or_vanishes() {
    let (samples, mut random) = (samples(), fastrand::Rng::with_seed(7));
    for round in 0..30_000 {
        let sample = &samples[round % samples.len()];
        let mut value = sample.value.clone().unwrap_or_default();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=value.len());
            let end = (at + random.usize(..4)).min(value.len());
            let pieces: [&[u8]; 10] = [
                b"", b"\"", b"\\", b"{", b"]", b",", b"\\ud800", b"\xff", b"null", b"1e999",
            ];
            value.splice(
                at..end,
                pieces[random.usize(..pieces.len())].iter().copied(),
            );
        }
        let decoded = Decoder::new(&[]).decode(&Record {
            value: Some(&value),
            ..sample.record()
        });
        assert!(
            !decoded.events.is_empty() || decoded.skipped.is_some() || decoded.unreadable.is_some(),
            "round {round}"
        );
        for event in decoded.events {
            assert_eq!(event.to_value()["id"], event.id(), "round {round}");
        }
    }
}

async fn samples_pass_through_a_worker(cluster: Cluster, codecs: &[&str]) {
    let (site, endpoint) = (Site::new(cluster, 1).await, Endpoint::accepting().await);
    let sink = |name| {
        format!(
            "[sinks.{name}]\nkind = 'webhook'\nurl = '{}/{name}'\n",
            endpoint.url
        )
    };
    site.configure(&format!(
        "{}{}[[routes]]\ntype = '#'\nto = ['one', 'two']",
        sink("one"),
        sink("two")
    ));
    let samples = samples();
    let producers = codecs.iter().map(|codec| {
        site.cluster
            .client()
            .set("compression.type", *codec)
            .create()
            .unwrap()
    });
    let producers: Vec<FutureProducer> = producers.collect();
    for (sample, producer) in samples.iter().zip(producers.iter().cycle()) {
        let Record {
            key,
            headers,
            value,
            ..
        } = sample.record();
        // Padding makes every codec worth its while.
        let padding = ("padding", Some(&[b'x'; 2000][..]));
        let headers = headers
            .into_iter()
            .chain([padding])
            .fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value })
            });
        let record = FutureRecord {
            key,
            payload: value,
            ..FutureRecord::to(&site.topic).headers(headers)
        };
        producer.send(record, PATIENCE).await.unwrap();
    }
    site.drain().await;

    let sorted = |mut events: Vec<Value>| {
        events.sort_by_key(|event| event["id"].to_string());
        events
    };
    let arrived = endpoint
        .accepted()
        .into_iter()
        .filter(|request| request.uri == "/one");
    let arrived = arrived.map(|request| meaning(str::from_utf8(&request.body).unwrap()));
    assert_eq!(
        sorted(arrived.collect()),
        sorted(samples.iter().flat_map(Sample::events).collect())
    );

    let broken: Vec<_> = samples
        .iter()
        .filter(|sample| sample.expect.get("reject").is_some())
        .collect();
    let letters = site.json(&["dead", "list"]).await;
    assert_eq!(
        letters.len(),
        broken.len(),
        "one dead letter for each, however many sinks read it"
    );
    for (letter, sample) in letters.iter().zip(broken) {
        assert!(
            letter["cause"]
                .as_str()
                .unwrap()
                .contains(sample.expect["reject"].as_str().unwrap())
        );
        assert_eq!(
            letter["record"]["value"].as_str().map(str::as_bytes),
            sample.value.as_deref()
        );
    }
}

#[tokio::test]
async fn a_worker_delivers_the_samples() {
    samples_pass_through_a_worker(Cluster::mock(), &["none"]).await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_worker_delivers_the_samples_from_real_kafka_in_every_codec() {
    samples_pass_through_a_worker(Cluster::real(), &["gzip", "snappy", "lz4", "zstd"]).await;
}
