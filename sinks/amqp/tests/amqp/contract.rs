use std::sync::Arc;

use amqprs::channel::{BasicGetArguments, QueueDeleteArguments};
use eventfan_amqp::Amqp;
use eventfan_core::Delivery;
use eventfan_core::testkit::contract;
use serde_json::json;
use tokio::sync::Mutex;

use crate::service::{Service, port, unique, url};

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn keeps_the_sink_contract() {
    let (service, queue) = (Service::connect(port()).await, unique("contract"));
    service.declare(&queue).await;
    let bodies = Mutex::new(String::new());
    let arrived = async |delivery: &Delivery| {
        let mut bodies = bodies.lock().await;
        let next = BasicGetArguments::new(&queue).no_ack(true).finish();
        while let Some((.., body)) = service.channel.basic_get(next.clone()).await.unwrap() {
            bodies.push_str(&String::from_utf8_lossy(&body));
        }
        bodies.contains(delivery.event().json())
    };
    let (worker, with) = (Arc::default(), json!({ "routing_key": queue }));
    contract::working::<Amqp>(
        &worker,
        json!({ "url": url(port()) }),
        with.clone(),
        arrived,
    )
    .await;
    service
        .channel
        .queue_delete(QueueDeleteArguments::new(&queue))
        .await
        .unwrap();

    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.bind(([127, 0, 0, 1], 0).into()).unwrap();
    contract::unreachable::<Amqp>(
        &worker,
        json!({ "url": url(held.local_addr().unwrap().port()) }),
        with,
    )
    .await;
}
