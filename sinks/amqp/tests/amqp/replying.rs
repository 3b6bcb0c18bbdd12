use std::time::Duration;

use amqprs::BasicProperties;
use amqprs::channel::QueueDeleteArguments;
use eventfan_core::{Delivery, FailureKind, Position, Verdict};
use futures::future::join_all;
use serde_json::json;

use crate::service::{Service, port, unique};
use crate::{build, deliver, order, sink};

fn body(verdict: Verdict) -> String {
    String::from_utf8(verdict.unwrap().reply.unwrap().body.into()).unwrap()
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn each_request_gets_its_own_reply_in_any_order() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("rpc"),
        sink(json!({ "format": "data" })),
    );
    let mut inbox = service.listen(&queue).await;
    let calls: Vec<_> = (0..50)
        .map(|n| Delivery {
            wants_reply: true,
            ..order(n, n.into())
        })
        .collect();
    let asking = join_all(
        calls
            .iter()
            .map(|call| deliver(&bus, json!({ "routing_key": queue }), call)),
    );
    let answering = async {
        let mut requests = Vec::new();
        for _ in &calls {
            requests.push(inbox.next().await);
        }
        for request in requests.iter().rev() {
            let back = request.properties.reply_to().unwrap();
            assert_eq!(&request.header("X-Reply-To").to_string(), back);
            service
                .send(back, &mut BasicProperties::default(), "anonymous")
                .await;
            service
                .send(
                    back,
                    BasicProperties::default().with_correlation_id("foreign"),
                    "foreign",
                )
                .await;
            service.answer(request, request.body.clone()).await;
        }
    };
    let (verdicts, ()) = tokio::join!(asking, answering);
    assert!(
        verdicts
            .into_iter()
            .map(body)
            .eq((0..50).map(|n| n.to_string()))
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_late_reply_does_not_answer_the_next_attempt() {
    let (service, queue) = (Service::connect(port()).await, unique("late"));
    let bus = build(json!({}), Duration::from_secs(5)).unwrap();
    let mut inbox = service.listen(&queue).await;
    let (with, delivery) = (
        json!({ "routing_key": queue, "reply": true }),
        order(1, json!({})),
    );

    let failure = deliver(&bus, with.clone(), &delivery).await.unwrap_err();
    assert!(
        failure.kind == FailureKind::Retry && failure.cause.contains("no reply"),
        "{failure}"
    );

    let (verdict, ()) = tokio::join!(deliver(&bus, with, &delivery), async {
        let (first, second) = (inbox.next().await, inbox.next().await);
        service.answer(&first, "late").await;
        service.answer(&second, "timely").await;
    });
    assert_eq!(body(verdict), "timely");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_service_may_know_only_the_header() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("header"),
        sink(json!({ "format": "data" })),
    );
    let mut inbox = service.listen(&queue).await;
    let with = json!({ "routing_key": queue, "reply": true, "own_reply_queue": true });
    let calls = [order(1, 1.into()), order(2, 2.into())];
    let (verdicts, ()) = tokio::join!(
        join_all(calls.iter().map(|call| deliver(&bus, with.clone(), call))),
        async {
            let (first, second) = (inbox.next().await, inbox.next().await);
            for request in [second, first] {
                service
                    .send(
                        &request.header("X-Reply-To").to_string(),
                        &mut BasicProperties::default(),
                        request.body,
                    )
                    .await;
            }
        }
    );
    assert!(verdicts.into_iter().map(body).eq(["1", "2"]));
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_route_waits_only_if_it_asks_to() {
    let (service, queue, bus) = (
        Service::connect(port()).await,
        unique("one-way"),
        sink(json!({})),
    );
    let mut inbox = service.listen(&queue).await;
    let position = Some(Position {
        topic: "events".into(),
        partition: 0,
        offset: 0,
        timestamp: None,
    });
    let routed = Delivery {
        wants_reply: true,
        position,
        ..order(1, json!({}))
    };
    assert!(
        deliver(&bus, json!({ "routing_key": queue }), &routed)
            .await
            .unwrap()
            .reply
            .is_none()
    );
    assert!(inbox.next().await.properties.reply_to().is_none());
    service
        .channel
        .queue_delete(QueueDeleteArguments::new(&queue))
        .await
        .unwrap();

    let failure = deliver(
        &bus,
        json!({ "routing_key": queue, "reply": true }),
        &routed,
    )
    .await
    .unwrap_err();
    assert!(failure.cause.contains("unroutable"), "{failure}");
}
