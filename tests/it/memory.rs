//! No input within the stated limits takes a worker past 400 MB.

use std::time::Duration;

use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::delivery::{hook, webhook};
use crate::support::*;

#[track_caller]
fn assert_is_within_bound(worker: &Process) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    let (_, peak) = status.split_once("VmHWM:").unwrap();
    let kibibytes: usize = peak.split_whitespace().next().unwrap().parse().unwrap();
    let megabytes = kibibytes * 1024 / 1_000_000;
    println!("peak memory: {megabytes} MB");
    assert!(megabytes < 400, "{megabytes} MB");
}

/// Events of about this size, whose data takes over twenty times that once it is parsed.
fn orders(count: usize, bytes: usize) -> impl Iterator<Item = (usize, String)> {
    let line = r#"{"sku":"SKU1","quantity":1}"#;
    let items = vec![line; bytes / (line.len() + 1)].join(",");
    (0..count).map(move |n| {
        let event = format!(r#"{{"specversion":"1.0","id":"{n}","source":"/s","type":"t","data":{{"items":[{items}]}}}}"#);
        (n, event)
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn large_events_that_wait_for_a_lookup() {
    let crm = Endpoint::start(async |_| {
        tokio::time::sleep(Duration::from_secs(5)).await;
        "1"
    })
    .await;
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&format!(
        "{}[lookups.least]\ncall = 'crm'\nwith = {{ method = 'GET', path = '/{{{{id}}}}' }}\n{}when = 'size(data.items) > lookups.least'",
        webhook("crm", &crm, ""),
        hook(&endpoint, "")
    ));
    site.produce(orders(40, 886_000)).await;
    let worker = site.worker();
    until("every event", || endpoint.accepted_count() == 40).await;
    assert_is_within_bound(&worker);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn very_large_events_in_a_json_template() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(hook(&endpoint, "") + "with.json = { all = '{{data.items}}' }"));
    site.produce(orders(8, 6_800_000)).await;
    let worker = site.worker();
    until("every event", || endpoint.accepted_count() == 8).await;
    assert_is_within_bound(&worker);
    assert!(
        endpoint
            .accepted()
            .iter()
            .all(|request| request.body.len() > 6_700_000)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_backlog_that_expands_five_hundred_times_behind_a_slow_sink() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 4).await;
    site.configure(&hook(&endpoint, "rate = '10/s'"));
    let mut client = site.cluster.client();
    let producer: FutureProducer = client
        .set("compression.type", "zstd")
        .set("linger.ms", "0")
        .create()
        .unwrap();
    let padding = "x".repeat(100_000);
    for n in 0..10_000 {
        let value = format!(
            r#"{{"specversion":"1.0","id":"{n}","source":"/s","type":"t","data":"{padding}"}}"#
        );
        let record = FutureRecord::to(&site.topic)
            .key(&value[..36])
            .payload(&value);
        producer.send(record, PATIENCE).await.unwrap();
    }
    let worker = site.worker();
    until("some events", || endpoint.accepted_count() >= 50).await;
    assert_is_within_bound(&worker);
}
