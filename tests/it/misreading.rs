//! Inputs that are easy to misread, each with its right value, as the command gives it.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::delivery::hook;
use crate::support::*;

const KAFKA: &str = "[kafka]\nbrokers = '127.0.0.1:1'\ntopics = ['in']\n";
const HOOK: &str = "[sinks.hook]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\n";
const ROUTE: &str = "[[routes]]\ntype = '#'\nto = 'hook'\n";

async fn run(command: &[&str], config: &str, record: &Value) -> Finished {
    let dir = TempDir::new().unwrap();
    let files = [
        ("eventfan.toml", format!("{KAFKA}{config}")),
        ("record.json", record.to_string()),
        ("blank", "\n".into()),
    ];
    for (name, content) in files {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    let variables = [
        ("EMPTY", ""),
        ("ODD", "Qz7#tail"),
        ("DIGITS", "123#tail"),
        ("URL", "http://127.0.0.1:1"),
    ];
    Finished::of(eventfan(dir.path(), command).envs(variables)).await
}

async fn check(config: &str) -> Finished {
    run(&["check"], config, &Value::Null).await
}

/// `rest` goes on in the only route.
async fn explain(rest: &str, record: &Value) -> Finished {
    run(
        &["explain", "record.json", "--json"],
        &format!("{HOOK}{ROUTE}{rest}"),
        record,
    )
    .await
}

async fn delivery(rest: &str, record: &Value) -> Value {
    explain(rest, record).await.json_lines()[0]["deliveries"][0].take()
}

fn order() -> Value {
    let data = json!({
        "items": [1, 2], "name": "Zoë", "box": { "length": 40 }, "due": "2026-03-03T08:45:00Z",
        "micros": 1_700_000_000_000_000_i64, "nanos": 1_700_000_000_000_000_000_i64,
    });
    let mut order = event(1, "t", data);
    order["time"] = "2026-03-03T09:30:00+01:00".into();
    order
}

#[tokio::test]
async fn a_time_in_a_condition_is_an_instant_in_utc() {
    for condition in [
        "timestamp(time).getHours() == 8",
        "timestamp('2026-01-01T00:30:00+01:00').getFullYear() == 2025",
        "time.getHours() == 8 && time.getHours('Europe/Berlin') == 9",
        "duration('2h').getHours() == 2",
        "time < timestamp('2026-03-03T09:00:00Z') && timestamp('2026-03-03T08:00:00Z') < event.time",
        "time < '2026-03-03T09:00:00Z' && time == '2026-03-03T08:30:00Z' && time < data.due",
        "time >= '2026-03' && time < '2026-03-03T09' && time < '2027'",
        "time + duration('15m') == data.due && data.due - time == duration('15m')",
        "time != null && time != '' && time.endsWith('+01:00') && time + '!' == '2026-03-03T09:30:00+01:00!'",
    ] {
        let explained = explain(&format!("when = \"{condition}\""), &order()).await;
        assert_eq!(
            explained.json_lines()[0]["routes"][0]["matches"],
            true,
            "{explained:?}"
        );
    }
}

#[tokio::test]
async fn templates_give_what_handlebars_users_expect() {
    for (template, expected) in [
        ("{{date data.micros}}", "14 November 2023, 22:13 UTC"),
        ("{{date data.nanos}}", "14 November 2023, 22:13 UTC"),
        (
            "{{data.items.length}} {{data.name.length}} {{data.box.length}}",
            "2 3 40",
        ),
        (
            "{{#with data.items}}{{this.length}}{{/with}} {{#if (gt data.items.length 1)}}many{{/if}}",
            "2 many",
        ),
        (
            "{{#if data.none.length}}some{{else}}none{{/if}} {{default data.none.length 0}}",
            "none 0",
        ),
        (
            "{{len data.name}} {{len data.items}} {{len data.box}}",
            "3 2 1",
        ),
        ("{{#if (lt time data.due)}}early{{/if}}", "early"),
    ] {
        assert_eq!(
            delivery(&format!("with.text = '{template}'"), &order()).await["body"],
            expected,
            "{template}"
        );
    }
    for (template, cause) in [
        (
            "{{#if (gt data.total 100)}}big{{/if}}",
            "`data.total` is missing",
        ),
        (
            "{{#if (not data.total)}}free{{/if}}",
            "`data.total` is missing",
        ),
        ("{{len data.total}}", "`data.total` is missing"),
        ("{{data.total.length}}", "`data.total.length` is missing"),
        ("{{data.items.sku}}", "`sku` is asked of a list"),
    ] {
        let error =
            delivery(&format!("with.text = '{template}'"), &order()).await["error"].to_string();
        assert!(error.contains(cause), "{template}: {error}");
    }
}

fn inserted(row: impl Into<Value>) -> Value {
    json!({ "before": null, "after": row.into(), "op": "c", "ts_ms": 1 })
}

fn logical_message(content: &str) -> Value {
    let content = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, content);
    json!({ "op": "m", "ts_ms": 1, "source": {}, "message": { "prefix": "p", "content": content } })
}

#[tokio::test]
async fn each_connectors_row_gives_its_event() {
    let mongodb = json!({
        "id": { "$oid": "65a000000000000000000001" }, "type": "t", "payload": { "order": 7 },
        "time": { "$date": { "$numberLong": "1700000000000" } },
    });
    let numbered = |scale, value| json!({ "id": { "scale": scale, "value": value }, "type": "t", "payload": "eyJvcmRlciI6IDd9" });
    for (record, id) in [
        (inserted(mongodb.to_string()), "65a000000000000000000001"),
        (inserted(numbered(0, "Bw==")), "7"),
        (inserted(numbered(-2, "AQA=")), "25600"),
        (inserted(numbered(2, "+Q==")), "-0.07"),
        (
            logical_message(r#"{"id": 5, "type": "t", "payload": {"order": 7}}"#),
            "5",
        ),
    ] {
        let sent = delivery("[outbox]", &record).await["body"].take();
        assert_eq!(
            (&sent["id"], &sent["data"]),
            (&json!(id), &json!({ "order": 7 })),
            "{record}"
        );
    }
    assert_eq!(
        delivery("[outbox]", &inserted(mongodb.to_string())).await["body"]["time"],
        "2023-11-14T22:13:20Z"
    );
    assert!(
        explain("", &logical_message("x"))
            .await
            .stderr
            .contains("holds no event")
    );
    assert!(
        explain("", &logical_message("{}"))
            .await
            .stderr
            .contains("logical decoding message")
    );
}

#[tokio::test]
async fn a_payload_that_the_connector_left_out_is_not_delivered() {
    for placeholder in [
        "__debezium_unavailable_value",
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    ] {
        let explained = explain(
            "[outbox]",
            &inserted(json!({ "id": 1, "type": "t", "payload": placeholder })),
        )
        .await;
        assert!(
            explained
                .stderr
                .contains("the connector left the payload out"),
            "{explained:?}"
        );
    }
}

#[tokio::test]
async fn headers_and_prefixes_are_read_as_their_producers_meant_them() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&hook(&endpoint, ""));
    let binary = [
        ("ce_specversion", "1.0"),
        ("ce_id", "1"),
        ("ce_type", "t"),
        ("ce_source", "/shop"),
    ];
    let spring = [
        ("ce_id", "\"1\""),
        ("ce_source", "\"/shop\""),
        ("ce_time", "\"2024-11-28T10:40:00Z\""),
        ("ce_subject", "\"quoted\""),
        (
            "spring_json_header_types",
            r#"{"ce_id":"java.util.UUID","ce_subject":"java.lang.String"}"#,
        ),
    ];
    let structured = [
        b"\0\0\0\0\x07",
        event(1, "t", json!({ "a": 1 })).to_string().as_bytes(),
    ]
    .concat();
    let records: [(&[_], Option<&[u8]>); 6] = [
        (&[("id", "1"), ("type", "t"), ("source", "/shop")], None),
        (&[&binary[..], &spring].concat(), Some(br#"{"a":1}"#)),
        (&[], Some(&structured)),
        (&binary, Some(b"\0\0\0\0\x07{\"a\":1}")),
        (&[], Some(b"\0\0\0\0\x07\x02\x06avro")),
        (&[("__value_schema_id", "guid")], Some(b"\x02\x06avro")),
    ];
    for (headers, payload) in records {
        let add = |all: OwnedHeaders, (key, value): &(&str, &str)| {
            all.insert(Header {
                key,
                value: Some(*value),
            })
        };
        let record = FutureRecord {
            payload,
            ..FutureRecord::to(&site.topic).key("k")
        };
        site.cluster
            .producer
            .send(
                record.headers(headers.iter().fold(OwnedHeaders::new(), add)),
                PATIENCE,
            )
            .await
            .unwrap();
    }
    site.drain().await;

    let sent: Vec<_> = endpoint.accepted().iter().map(Request::json).collect();
    let data: Vec<_> = sent.iter().map(|event| event["data"].to_string()).collect();
    assert_eq!(data, ["null", r#"{"a":1}"#, r#"{"a":1}"#, r#"{"a":1}"#]);
    let attributes =
        ["id", "source", "time", "subject"].map(|name| sent[1][name].as_str().unwrap());
    assert_eq!(
        attributes,
        ["1", "/shop", "2024-11-28T10:40:00Z", "\"quoted\""]
    );
    assert_eq!(
        site.json(&["dead", "list", "--cause", "schema registry"])
            .await
            .len(),
        2
    );
}

#[tokio::test]
async fn a_quoted_http_header_loses_its_quotes_and_an_encoded_one_keeps_them() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(hook(&endpoint, "") + SERVER));
    let worker = site.worker();
    let required = [
        ("ce-specversion", "1.0"),
        ("ce-source", "/shop"),
        ("ce-type", "t"),
    ];
    let headers = [
        &required[..],
        &[
            ("ce-id", r#""a \"b\" %C3%BC""#),
            ("ce-subject", "%22kept%22"),
        ],
    ]
    .concat();
    Api::of(&worker)
        .await
        .publish(&headers, "{}")
        .await
        .expect(202);
    let sent = eventually("the event", async || endpoint.accepted().pop())
        .await
        .json();
    assert_eq!([&sent["id"], &sent["subject"]], ["a \"b\" ü", "\"kept\""]);
}

#[tokio::test]
async fn a_password_that_is_empty_or_cuts_its_url_is_named() {
    let sink = |kind: &str, url: &str| format!("[sinks.s]\nkind = '{kind}'\nurl = '{url}'\n");
    let basic =
        |password: &str| format!("{HOOK}auth = {{ username = 'u', password = '{password}' }}");
    for (config, cause) in [
        (basic("${file:blank}"), "blank is empty"),
        (basic("${EMPTY}"), "EMPTY is empty"),
        (
            sink("amqp", "amqp://u:${EMPTY}@127.0.0.1:1"),
            "EMPTY is empty",
        ),
        (
            sink("amqp", "amqp://u:${ODD}@127.0.0.1:1/%2f"),
            "percent-encode",
        ),
        (
            sink("amqp", "amqp://u:12/3@127.0.0.1:1/%2f"),
            "percent-encode",
        ),
        (
            sink("webhook", "http://u:${DIGITS}@127.0.0.1:1"),
            "percent-encode",
        ),
        (
            sink("email", "smtp://u:${DIGITS}@127.0.0.1:1") + "from = 'a@example.com'",
            "percent-encode",
        ),
        (
            "[store]\nurl = 'http://u:${ODD}@127.0.0.1:1'".into(),
            "percent-encode",
        ),
    ] {
        let checked = check(&config).await;
        assert!(
            checked.code == Some(2) && checked.stderr.contains(cause),
            "{config}: {checked:?}"
        );
        assert!(!checked.stderr.contains("tail"), "{checked:?}");
    }
    let amqp =
        sink("amqp", "amqp://127.0.0.1:1") + "auth = { username = 'u', password = '${ODD}' }";
    for config in [
        basic(""),
        basic("${EMPTY:-}"),
        amqp,
        sink("webhook", "http://127.0.0.1:1/to/a@example.com"),
    ] {
        check(&config).await.succeeded();
    }
}

#[tokio::test]
async fn references_are_resolved_under_a_key_that_is_merely_called_with() {
    check("[sinks.with]\nkind = 'webhook'\nurl = '${URL}'")
        .await
        .succeeded();
    for config in [
        format!("{HOOK}headers.with = '${{UNSET}}'"),
        "[server.tokens]\nwith = { token = '${UNSET}', can = 'read' }".into(),
    ] {
        assert!(
            check(&config).await.stderr.contains("UNSET is not set"),
            "{config}"
        );
    }
}
