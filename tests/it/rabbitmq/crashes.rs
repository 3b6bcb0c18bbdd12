//! Nothing is lost, in either direction, when RabbitMQ restarts or the worker is killed.

use std::collections::HashSet;

use amqprs::BasicProperties;
use rdkafka::Message;
use serde_json::{Value, json};

use super::service::{Service, url};
use crate::support::{Api, Cluster, Process, SERVER, Site, event, eventually, services};

/// A RabbitMQ of this test's own, since it stops it.
const OFFSET: u16 = 7700;
const PORT: u16 = 5672 + OFFSET;
const EVENTS: usize = 6000;

/// Waits until the worker is part of the way through both directions.
async fn under_way(worker: &Process) {
    let api = Api::of(worker).await;
    eventually("traffic both ways", async || {
        let status = api.get("/api/status").await.json();
        let counts = [
            &status["sinks"][0]["counts"]["done"],
            &status["inputs"][0]["accepted"],
        ];
        counts
            .iter()
            .all(|count| count.as_u64() > Some(0))
            .then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn nothing_is_lost_across_a_broker_restart_and_a_kill() {
    services(OFFSET, &["reset", "rabbitmq"]).await;
    services(OFFSET, &["start", "rabbitmq"]).await;
    let site = Site::new(Cluster::real(), 3).await;
    // A slow pace keeps both directions busy until each blow has fallen.
    let configure = |prefetch: u16, rate: u32, linger_ms: u32| {
        site.configure(&format!(
            "properties = {{ 'session.timeout.ms' = 6000, 'linger.ms' = {linger_ms} }}
            {SERVER}
            [inputs]
            in = {{ url = '{0}', queue = 'in', type = 'inward', prefetch = {prefetch} }}
            [sinks]
            bus = {{ kind = 'amqp', url = '{0}', rate = {rate} }}
            [[routes]]
            type = 'outward'
            to = 'bus'
            with.routing_key = 'out'",
            url(PORT)
        ));
    };
    let service = Service::connect(PORT).await;
    service.declare("out").await;
    service.declare("in").await;
    for id in 0..EVENTS {
        service
            .send(
                "in",
                BasicProperties::default().with_message_id(&id.to_string()),
                "{}",
            )
            .await;
    }
    eventually("the queue to fill", async || {
        (service.declare("in").await as usize == EVENTS).then_some(())
    })
    .await;
    site.produce((0..EVENTS).map(|id| (id % 100, event(id, "outward", json!({})))))
        .await;

    configure(8, 100, 100);
    let mut worker = site.worker();
    under_way(&worker).await;
    services(OFFSET, &["stop", "rabbitmq"]).await;
    worker.logs("cannot read the queue").await;
    services(OFFSET, &["start", "rabbitmq"]).await;
    let service = Service::connect(PORT).await;
    let before = (service.declare("out").await, service.declare("in").await);
    eventually("traffic after the restart", async || {
        (service.declare("out").await > before.0 && service.declare("in").await + 16 < before.1)
            .then_some(())
    })
    .await;
    worker.end("KILL").await;

    configure(256, 1_000_000, 5);
    site.drain().await;

    let id = |json: &[u8]| {
        serde_json::from_slice::<Value>(json).unwrap()["id"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let records = site.cluster.read(&site.topic);
    let payloads = records.iter().map(|record| record.payload().unwrap());
    let inward: HashSet<usize> = payloads
        .filter(|json| str::from_utf8(json).unwrap().contains("inward"))
        .map(id)
        .collect();
    let (mut inbox, mut outward) = (service.listen("out").await, HashSet::new());
    while outward.len() < EVENTS {
        outward.insert(id(inbox.next().await.body.as_bytes()));
    }
    assert!(inward == (0..EVENTS).collect() && outward == inward);
    assert!(site.json(&["dead", "list"]).await.is_empty());
    services(OFFSET, &["reset", "rabbitmq"]).await;
}
