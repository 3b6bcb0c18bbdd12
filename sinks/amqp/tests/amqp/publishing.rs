use std::process::Command;

use amqprs::FieldValue;
use amqprs::channel::ExchangeDeleteArguments;
use eventfan_core::{FailureKind, Sink, settings, testkit};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::service::{DEADLINE, Service, port, unique};
use crate::{build, deliver, order, sink};

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn publishes_the_event_its_data_or_a_built_body() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("bodies"),
        sink(json!({})),
    );
    let mut inbox = service.listen(&queue).await;
    let event = r#"{"specversion":"1.0","id":"1","source":"/s","type":"t","data":{"z":1.10, "a":"é\"", "n":7}}"#;
    let delivery = testkit::delivery(event);

    let headers = json!({ "n": "{{data.n}}", "text": "is {{data.a}}" });
    deliver(
        &bus,
        json!({ "routing_key": queue, "headers": headers, "expires": "1m" }),
        &delivery,
    )
    .await
    .unwrap();
    let message = inbox.next().await;
    assert_eq!(message.body, event);
    assert_eq!(
        message.properties.content_type().unwrap(),
        "application/cloudevents+json"
    );
    assert_eq!(
        message.properties.message_id().unwrap(),
        &delivery.id.to_string()
    );
    assert_eq!(message.properties.delivery_mode(), Some(2));
    assert_eq!(message.properties.expiration().unwrap(), "60000");
    assert_eq!(message.header("n"), &FieldValue::l(7));
    assert_eq!(message.header("text"), &FieldValue::from("is é\""));
    assert_eq!(message.header("eventfan-hops"), &FieldValue::l(1));

    deliver(
        &bus,
        json!({ "routing_key": queue, "format": "data" }),
        &delivery,
    )
    .await
    .unwrap();
    assert_eq!(inbox.next().await.body, r#"{"z":1.10, "a":"é\"", "n":7}"#);

    deliver(
        &bus,
        json!({ "routing_key": queue, "json": { "name": "{{data.a}}" } }),
        &delivery,
    )
    .await
    .unwrap();
    assert_eq!(inbox.next().await.json(), json!({ "name": "é\"" }));
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn declares_every_kind_of_exchange_and_binding() {
    let [topic, direct, fanout, headers, all, gold] =
        ["t", "d", "f", "h", "all", "gold"].map(unique);
    let bus = sink(json!({ "exchange": topic, "declare": {
        "exchanges": [
            { "name": topic, "type": "topic" }, { "name": direct, "type": "direct" },
            { "name": fanout, "type": "fanout" }, { "name": headers, "type": "headers" },
        ],
        "queues": [{ "name": all }, { "name": gold }],
        "bindings": [
            { "from": topic, "key": "order.*", "exchange": [direct, headers] },
            { "from": direct, "key": "order.placed", "exchange": fanout },
            { "from": fanout, "queue": all },
            { "from": headers, "queue": gold, "arguments": { "x-match": "all", "tier": 3 } },
        ],
    }}));
    let with = json!({ "headers": { "tier": "{{data}}" } });
    for tier in [1, 3] {
        deliver(&bus, with.clone(), &order(tier, tier.into()))
            .await
            .unwrap();
    }
    let service = Service::connect(port()).await;
    assert_eq!(
        (service.declare(&all).await, service.declare(&gold).await),
        (2, 1)
    );

    service
        .channel
        .exchange_delete(ExchangeDeleteArguments::new(&topic))
        .await
        .unwrap();
    let delivery = order(4, 3.into());
    assert_eq!(
        deliver(&bus, with.clone(), &delivery)
            .await
            .unwrap_err()
            .kind,
        FailureKind::Unavailable
    );
    deliver(&bus, with, &delivery)
        .await
        .expect("the exchange is declared again");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn among_pipelined_messages_exactly_the_unroutable_ones_fail() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("mixed"),
        sink(json!({})),
    );
    service.declare(&queue).await;
    let mut random = fastrand::Rng::with_seed(7);
    let routable: Vec<bool> = (0..3000).map(|_| random.u8(..10) > 0).collect();
    let with = settings::read(&json!({ "routing_key": "{{data}}" })).unwrap();
    let key = |routable: bool| Value::from(if routable { queue.as_str() } else { "nowhere" });
    let deliveries: Vec<_> = routable
        .iter()
        .enumerate()
        .map(|(id, routable)| order(id, key(*routable)))
        .collect();

    let verdicts = join_all(
        deliveries
            .iter()
            .map(|delivery| bus.deliver(&with, delivery)),
    )
    .await;

    assert!(
        verdicts
            .iter()
            .map(Result::is_ok)
            .eq(routable.iter().copied())
    );
    let failure = verdicts.into_iter().find_map(Result::err).unwrap();
    assert!(
        failure.kind == FailureKind::Retry && failure.cause.contains("`nowhere` is unroutable"),
        "{failure}"
    );
    assert_eq!(
        service.declare(&queue).await as usize,
        routable.iter().filter(|routable| **routable).count()
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_bad_message_fails_alone() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("alone"),
        sink(json!({})),
    );
    service.declare(&queue).await;
    let good = (json!({ "routing_key": queue }), None);
    let cases = [
        good.clone(),
        (json!({ "routing_key": "é".repeat(128) }), Some("256 bytes")),
        (
            json!({ "routing_key": "{{data.absent}}" }),
            Some("routing_key: `data.absent` is missing"),
        ),
        (
            json!({ "routing_key": queue, "headers": { "big": "x".repeat(200_000) } }),
            Some("the headers have"),
        ),
        // Only the broker objects to this one, by closing the channel.
        (
            json!({ "routing_key": queue, "headers": { "CC": "not a list" } }),
            Some("PRECONDITION"),
        ),
        good,
    ];
    let deliveries: Vec<_> = (0..cases.len()).map(|id| order(id, json!({}))).collect();
    let attempts = cases
        .iter()
        .zip(&deliveries)
        .map(|((with, _), delivery)| deliver(&bus, with.clone(), delivery));
    for (verdict, (_, cause)) in join_all(attempts).await.into_iter().zip(&cases) {
        match (verdict, cause) {
            (Ok(_), None) => {}
            (Err(failure), Some(cause))
                if failure.kind == FailureKind::Reject && failure.cause.contains(cause) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_full_queue_is_tried_again() {
    let queue = unique("full");
    let arguments = json!({ "x-max-length": 1, "x-overflow": "reject-publish" });
    let bus = sink(json!({ "declare": { "queues": [{ "name": queue, "arguments": arguments }] } }));
    deliver(&bus, json!({ "routing_key": queue }), &order(1, json!({})))
        .await
        .unwrap();
    let failure = deliver(&bus, json!({ "routing_key": queue }), &order(2, json!({})))
        .await
        .unwrap_err();
    assert!(
        failure.kind == FailureKind::Retry && failure.cause.contains("refused"),
        "{failure}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn faults_of_the_set_up_make_the_sink_unavailable() {
    let port = port();
    for (config, cause) in [
        (
            json!({ "url": format!("amqp://guest:wrong-password@127.0.0.1:{port}") }),
            "ACCESS",
        ),
        (
            json!({ "url": format!("amqp://127.0.0.1:{port}/absent") }),
            "vhost absent",
        ),
        (
            json!({ "url": format!("amqps://localhost:{}", port - 1) }),
            "certificate",
        ),
        (json!({ "exchange": "absent" }), "no exchange 'absent'"),
    ] {
        let bus = sink(config);
        for failure in [
            deliver(&bus, json!({}), &order(1, json!({})))
                .await
                .unwrap_err(),
            bus.check().await.unwrap_err(),
        ] {
            assert!(
                failure.kind == FailureKind::Unavailable && failure.cause.contains(cause),
                "{failure}"
            );
            assert!(!failure.cause.contains("wrong-password"));
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn publishes_over_mutual_tls() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/services");
    let folder =
        String::from_utf8(Command::new(script).arg("certs").output().unwrap().stdout).unwrap();
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"]
        .map(|name| std::fs::read_to_string(format!("{}/{name}", folder.trim())).unwrap());
    let queue = unique("tls");
    let service = Service::connect(port()).await;
    let url = format!("amqps://localhost:{}/", port() - 1);
    let bus = sink(json!({ "url": url, "tls": { "ca": ca, "cert": cert, "key": key } }));
    service.declare(&queue).await;
    deliver(&bus, json!({ "routing_key": queue }), &order(1, json!({})))
        .await
        .unwrap();
    assert_eq!(service.declare(&queue).await, 1);
}

#[test]
fn config_errors_name_the_key() {
    for (config, expected) in [
        (
            json!({ "url": "http://user:hunter22@host" }),
            "url: start the URL with amqp://",
        ),
        (json!({ "tls": { "ca": "pem" } }), "url: `tls` is set"),
        (
            json!({ "exchange": "x".repeat(256) }),
            "exchange: the name has 256 bytes",
        ),
        (
            json!({ "declare": { "bindings": [{ "from": "a" }] } }),
            "declare.bindings.0: add `queue`",
        ),
        (
            json!({ "declare": { "exchanges": [{ "name": "a", "type": "topik" }] } }),
            "did you mean `topic`",
        ),
    ] {
        let error = build(config, DEADLINE).err().unwrap().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter22"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn previews_without_connecting() {
    let bus = sink(json!({ "exchange": "orders", "format": "data" }));
    let preview = bus
        .preview(&Default::default(), &order(1, json!({ "n": 1 })))
        .await
        .unwrap();
    let expected = json!({
        "exchange": "orders", "routing_key": "order.placed", "content_type": "application/json",
        "headers": {}, "body": { "n": 1 },
    });
    assert_eq!(preview, expected);
}
