//! What goes over the wire.

use std::collections::HashMap;

use cloudevents::AttributesReader;
use eventfan_core::{AnySink, FailureKind, testkit};
use serde_json::json;

use crate::receiver::{Receiver, status};
use crate::{Route, event};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const AWKWARD: &str = "a/b?c=d&e#f \"ü\"\r\nX-Extra: <!channel>";

#[tokio::test]
async fn the_event_goes_unaltered_and_signed_with_each_key() {
    let secrets = [
        "whsec_b2xkIGtleSBvZiB0d2VudHktZm91ciBieXRlcw==",
        "whsec_bmV3IGtleSBvZiB0d2VudHktZm91ciBieXRlcw==",
    ];
    let receiver = Receiver::answering(204, "").await;
    let text = format!(
        r#"{{"type":"t", "id":"1","source":"/s","specversion":"1.0","traceparent":"{TRACE}","data":{{"b":1.10,"a":1e400}}}}"#
    );
    let delivery = testkit::delivery(&text);
    Route::new(json!({ "url": receiver.url, "secret": secrets }), json!({}))
        .deliver(&delivery)
        .await
        .unwrap();

    let seen = receiver.last();
    assert_eq!(
        (seen.text(), seen.header("content-type")),
        (&*text, "application/cloudevents+json")
    );
    for secret in secrets {
        let verifier = standardwebhooks::Webhook::new(secret).unwrap();
        verifier.verify(&seen.body, &seen.headers).unwrap();
        verifier.verify(b"{}", &seen.headers).unwrap_err();
    }
    let id = delivery.id.to_string();
    let headers = [
        "webhook-id",
        "idempotency-key",
        "traceparent",
        "eventfan-hops",
    ]
    .map(|name| seen.header(name));
    assert_eq!(headers, [&id, &id, TRACE, "1"]);
}

#[tokio::test]
async fn binary_mode_puts_attributes_into_headers() {
    let receiver = Receiver::answering(200, "").await;
    let delivery = testkit::delivery(json!({
        "specversion": "1.0", "id": "1", "source": "/s", "type": "t", "subject": "ü 5%\n", "attempt": 2,
        "datacontenttype": "image/png", "data_base64": "/wA=",
    }));
    Route::new(
        json!({ "url": receiver.url, "format": "binary" }),
        json!({}),
    )
    .deliver(&delivery)
    .await
    .unwrap();

    let seen = receiver.last();
    assert_eq!(seen.body, [0xff, 0].as_slice());
    let headers = [
        "content-type",
        "ce-datacontenttype",
        "ce-subject",
        "ce-attempt",
    ]
    .map(|name| seen.header(name));
    assert_eq!(headers, ["image/png", "", "%C3%BC%205%25%0A", "2"]);
}

#[tokio::test]
async fn a_refused_batch_is_halved_down_to_the_event_at_fault() {
    let receiver = Receiver::start(|seen| {
        status(if seen.text().contains("poison") {
            400
        } else {
            200
        })
    })
    .await;
    let route = Route::new(json!({ "url": receiver.url, "format": "batch" }), json!({}));
    let deliveries = ["a", "b", "poison", "d"].map(|data| event(json!(data)));
    let verdicts = route
        .sink
        .attempt(
            &deliveries
                .each_ref()
                .map(|delivery| (&route.with, delivery)),
        )
        .await;

    let kinds: Vec<_> = verdicts
        .into_iter()
        .map(|verdict| verdict.err().map(|failure| failure.kind))
        .collect();
    assert_eq!(kinds, [None, None, Some(FailureKind::Reject), None]);
    let first = &receiver.seen()[0];
    assert_eq!(
        first.header("content-type"),
        "application/cloudevents-batch+json"
    );
    let events: Vec<cloudevents::Event> = serde_json::from_slice(&first.body).unwrap();
    assert_eq!(
        events.iter().map(|event| event.ty()).collect::<Vec<_>>(),
        ["order"; 4]
    );
}

#[tokio::test]
async fn a_value_stays_in_its_place() {
    let receiver = Receiver::answering(200, "").await;
    let with = json!({
        "method": "{{data.verb}}", "path": "/items/{{data.text}}?fixed=1", "query": { "q": "{{data.text}}", "n": 2 },
        "headers": { "x-note": "{{data.text}}" }, "json": { "text": "said {{data.text}}", "list": "{{data.list}}" },
    });
    let route = Route::new(
        json!({ "url": format!("{}/v1/?key=k", receiver.url) }),
        with,
    );
    route
        .send(json!({ "verb": "put", "text": AWKWARD, "list": [1, null] }))
        .await
        .unwrap();

    let seen = receiver.last();
    assert_eq!(seen.method, "PUT");
    assert_eq!(
        seen.uri.path(),
        "/v1/items/a%2Fb%3Fc%3Dd%26e%23f%20%22%C3%BC%22%0D%0AX-Extra%3A%20%3C%21channel%3E"
    );
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(seen.uri.query().unwrap().as_bytes()).collect();
    assert_eq!(
        json!(query),
        json!({ "key": "k", "fixed": "1", "n": "2", "q": AWKWARD })
    );
    assert_eq!(
        seen.header("x-note"),
        "a/b?c=d&e#f \"%C3%BC\"%0D%0AX-Extra: <!channel>"
    );
    assert_eq!(
        seen.json(),
        json!({ "text": format!("said {AWKWARD}"), "list": [1, null] })
    );
}

#[tokio::test]
async fn a_body_is_escaped_for_its_reader() {
    let receiver = Receiver::answering(200, "").await;
    let typed = |media, text| json!({ "headers": { "Content-Type": media }, "text": text });
    for (escape, with, expected) in [
        (
            None,
            json!({ "form": { "a": "{{data}}" } }),
            "a=%3C%21here%3E%26%22",
        ),
        (None, json!({ "text": "{{data}}" }), "<!here>&\""),
        (
            None,
            typed("text/xml", "<a>{{{data}}}</a>"),
            "<a>&lt;!here&gt;&amp;&quot;</a>",
        ),
        (
            None,
            typed("application/json", r#"["{{data}}"]"#),
            r#"["<!here>&\""]"#,
        ),
        (
            Some("slack"),
            json!({ "json": ["{{data}}", "<b>{{data}}"] }),
            r#"["&lt;!here&gt;&amp;\"","<b>&lt;!here&gt;&amp;\""]"#,
        ),
    ] {
        Route::new(json!({ "url": receiver.url, "escape": escape }), with)
            .send(json!("<!here>&\""))
            .await
            .unwrap();
        assert_eq!(receiver.last().text(), expected);
    }
}

#[tokio::test]
async fn no_value_leaves_its_segment_of_the_path() {
    let receiver = Receiver::answering(200, "").await;
    let route = Route::new(
        json!({ "url": receiver.url }),
        json!({ "method": "DELETE", "path": "/users/{{data}}" }),
    );
    for value in ["..", ".", "", "../admin", "..\\admin", "..;"] {
        assert_eq!(
            route.send(json!(value)).await.unwrap_err().kind,
            FailureKind::Reject,
            "{value}"
        );
    }
    assert!(receiver.seen().is_empty());
    route.send(json!("%2e%2e")).await.unwrap();
    assert_eq!(
        (receiver.last().uri.path(), receiver.last().text()),
        ("/users/%252e%252e", "")
    );
}
