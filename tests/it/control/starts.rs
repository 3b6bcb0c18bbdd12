//! Where a sink begins when it is new, renamed, or has lost its position.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::FutureRecord;
use serde_json::json;

use super::{route, sorted_numbers, typed, until_status};
use crate::delivery::webhook;
use crate::support::*;

fn routed(name: &str, endpoint: &Endpoint, settings: &str) -> String {
    webhook(name, endpoint, settings) + &route("#", name)
}

async fn lose_position(site: &Site, sink: &str) {
    let groups = [
        format!("{}.{sink}", site.name),
        format!("{}.{sink}.position", site.name),
    ];
    let groups = groups.each_ref().map(String::as_str);
    let deleted = site
        .cluster
        .admin()
        .delete_groups(&groups, &AdminOptions::new())
        .await;
    assert!(deleted.unwrap().iter().all(Result::is_ok));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_is_added_starts_from_then_unless_it_is_the_history_or_is_told() {
    let [first, added, told] = [
        Endpoint::accepting().await,
        Endpoint::accepting().await,
        Endpoint::accepting().await,
    ];
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(&routed("first", &first, ""));
    site.produce(typed("order", 0..10)).await;
    site.drain().await;

    site.configure(
        &[
            &routed("first", &first, ""),
            &routed("added", &added, ""),
            &routed("told", &told, "start = 'earliest'"),
            "[sinks.audit]\nkind = 'audit'\n",
            &route("order", "audit"),
        ]
        .concat(),
    );
    site.drain().await;
    // No worker runs while these come, some of them on a partition that is new too.
    let more = NewPartitions::new(&site.topic, 3);
    site.cluster
        .admin()
        .create_partitions([&more], &AdminOptions::new())
        .await
        .unwrap();
    site.cluster.await_leaders(&site.topic, 3).await;
    Cluster::real()
        .produce(&site.topic, typed("order", 10..40))
        .await;
    site.drain().await;

    assert_eq!(sorted_numbers(&first), Vec::from_iter(0..40));
    assert_eq!(sorted_numbers(&added), Vec::from_iter(10..40));
    assert_eq!(sorted_numbers(&told), Vec::from_iter(0..40));
    assert_eq!(
        site.json(&["audit", "search", "--type", "order", "--limit", "99"])
            .await
            .len(),
        40
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_renamed_sink_repeats_nothing_and_can_keep_its_position_and_ids() {
    let (endpoint, fails) =
        Endpoint::switchable(axum::http::StatusCode::INTERNAL_SERVER_ERROR, "").await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &routed("crm", &endpoint, "")));
    site.produce(typed("order", 0..5)).await;
    let (mut worker, _) = start(&site).await;
    until("the first events", || endpoint.accepted_count() == 5).await;
    fails.store(true, std::sync::atomic::Ordering::SeqCst);
    site.produce(typed("order", 5..6)).await;
    until_status(&site, "crm", json!({ "parked": 1, "lag": 0 })).await;
    assert!(worker.end("TERM").await.success());
    fails.store(false, std::sync::atomic::Ordering::SeqCst);

    site.produce(typed("order", 6..8)).await;
    site.configure(&routed("sales", &endpoint, "was = 'crm'"));
    site.drain().await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..8));
    let attempts = endpoint
        .answered()
        .into_iter()
        .filter(|request| request.id() == "5");
    let mut ids: Vec<_> = attempts
        .map(|request| request.headers["webhook-id"].clone())
        .collect();
    ids.dedup();
    assert_eq!(ids.len(), 1);

    site.configure(&routed("another", &endpoint, ""));
    site.drain().await;
    assert_eq!(endpoint.accepted_count(), 8);

    site.configure(&(routed("crm", &endpoint, "") + &routed("sales", &endpoint, "was = 'crm'")));
    let refused = site.run(&["check"]).await;
    assert!(
        refused
            .stderr
            .contains("the sink `crm` has the position of `crm` already"),
        "{refused:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_has_lost_its_position_asks_whatever_start_was_left() {
    let (lost, other) = (Endpoint::accepting().await, Endpoint::accepting().await);
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(
        &[
            SERVER,
            &routed("lost", &lost, "start = 'earliest'"),
            &routed("other", &other, ""),
        ]
        .concat(),
    );
    site.produce(typed("order", 0..10)).await;
    site.drain().await;
    lose_position(&site, "lost").await;
    let lost_at = chrono::Utc::now().to_rfc3339();
    site.produce(typed("order", 10..20)).await;

    let _worker = start(&site).await;
    until("the other sink", || other.accepted_count() == 20).await;
    let row = until_status(&site, "lost", json!({ "state": "needs start" })).await;
    assert!(
        row["cause"]
            .as_str()
            .unwrap()
            .contains("has lost its position")
    );
    assert_eq!(lost.accepted_count(), 10);

    site.run(&["skip", "lost", "--until", &lost_at])
        .await
        .succeeded();
    until_status(&site, "lost", json!({ "state": "running", "lag": 0 })).await;
    assert_eq!(sorted_numbers(&lost), Vec::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_topic_that_was_made_anew_while_no_worker_ran_is_read_from_its_start() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&routed("hook", &endpoint, ""));
    site.produce(typed("order", 0..3)).await;
    site.drain().await;
    site.cluster.delete_topic(&site.topic).await;
    site.cluster.create_topic(&site.topic, 1).await;
    Cluster::real()
        .produce(&site.topic, typed("order", 3..10))
        .await;
    site.drain().await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..10));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn telling_a_sink_where_to_start_on_one_topic_skips_nothing_on_another() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&routed("hook", &endpoint, ""));
    site.drain().await;
    site.produce(typed("order", 0..5)).await;

    let added = format!("{}.added", site.name);
    site.cluster.create_topic(&added, 1).await;
    let old = event("99", "order", json!({})).to_string();
    let record = FutureRecord::<(), _>::to(&added).payload(&old).timestamp(1);
    site.cluster.producer.send(record, PATIENCE).await.unwrap();
    let config = std::fs::read_to_string(site.dir.path().join("eventfan.toml")).unwrap();
    site.write(
        "eventfan.toml",
        &config.replace("topics = [", &format!("topics = ['{added}', ")),
    );
    until_status(&site, "hook", json!({ "state": "needs start" })).await;

    assert_eq!(
        site.json(&["skip", "hook", "--until", "now"]).await[0]["records"],
        1
    );
    site.drain().await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..5));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_waits_for_a_start_that_lies_ahead() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    let time = chrono::Utc::now() + chrono::TimeDelta::seconds(10);
    site.configure(&(SERVER.to_owned() + &routed("hook", &endpoint, &format!("start = {time:?}"))));
    let _worker = start(&site).await;
    let early = event("0", "order", json!({})).to_string();
    let record = FutureRecord::<(), _>::to(&site.topic).payload(&early);
    let record = record.timestamp(time.timestamp_millis() - 1);
    site.cluster.producer.send(record, PATIENCE).await.unwrap();

    until_status(&site, "hook", json!({ "state": "running" })).await;
    site.produce(typed("order", 1..3)).await;
    until_status(&site, "hook", json!({ "lag": 0 })).await;
    assert_eq!(sorted_numbers(&endpoint), [1, 2]);
}
