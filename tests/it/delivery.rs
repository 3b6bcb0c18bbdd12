//! The engine's verdicts, order, receipts and reloads, seen from a receiver.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::*;

pub fn webhook(name: &str, endpoint: &Endpoint, settings: &str) -> String {
    format!(
        "[sinks.{name}]\nkind = 'webhook'\nurl = '{}'\n{settings}\n",
        endpoint.url
    )
}

/// A webhook called `hook` that gets every event.
pub fn hook(endpoint: &Endpoint, settings: &str) -> String {
    webhook("hook", endpoint, settings) + "[[routes]]\ntype = '#'\nto = 'hook'\n"
}

/// Events with these numbers as ids, spread over `keys` keys.
pub fn numbered(numbers: std::ops::Range<u64>, keys: u64) -> impl Iterator<Item = (u64, Value)> {
    numbers.map(move |number| {
        (
            number % keys,
            event(number, "shop.order", json!({ "n": number })),
        )
    })
}

pub fn accepted_numbers(endpoint: &Endpoint) -> Vec<u64> {
    endpoint
        .accepted_ids()
        .iter()
        .map(|id| id.parse().unwrap())
        .collect()
}

/// Each of these numbers arrived once, and each key's in order.
#[track_caller]
pub fn assert_once_in_order(
    mut arrived: Vec<u64>,
    expected: impl IntoIterator<Item = u64>,
    keys: u64,
) {
    let mut expected: Vec<_> = expected.into_iter().collect();
    arrived.sort_by_key(|number| number % keys);
    expected.sort_by_key(|number| number % keys);
    assert!(
        arrived == expected,
        "{} arrived for {}; first difference: {:?}",
        arrived.len(),
        expected.len(),
        arrived.iter().zip(&expected).find(|(a, b)| a != b)
    );
}

#[tokio::test]
async fn keys_stay_in_order_and_run_in_parallel_through_failures() {
    let (busy, busiest) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (seen, calls) = (busiest.clone(), AtomicUsize::new(0));
    let endpoint = Endpoint::start(move |_| {
        let (busy, call) = (busy.clone(), calls.fetch_add(1, SeqCst));
        seen.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        async move {
            tokio::time::sleep(Duration::from_millis(30 + call as u64 % 7)).await;
            busy.fetch_sub(1, SeqCst);
            StatusCode::from_u16([500, 503, 429].get(call % 100).copied().unwrap_or(200)).unwrap()
        }
    })
    .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&hook(&endpoint, "concurrency = 16"));
    site.produce(numbered(0..400, 40)).await;
    site.drain().await;

    assert_once_in_order(accepted_numbers(&endpoint), 0..400, 40);
    assert!(
        (8..=16).contains(&busiest.load(SeqCst)),
        "{busiest:?} at once"
    );
    assert_eq!(site.activity("eventfan.delivery.done").len(), 400);
    site.drain().await;
    assert_eq!(endpoint.accepted_count(), 400, "a restart repeats nothing");
}

#[tokio::test]
async fn a_case_orders_events_whose_record_keys_differ() {
    let slow_first = |request: Request| {
        tokio::time::sleep(Duration::from_millis(if request.id() == "0" {
            500
        } else {
            0
        }))
    };
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(slow_first).await,
    );
    site.configure(
        &(hook(&endpoint, "") + "[[cases]]\ntype = 'shop.*'\nkey = 'order/{{data.order}}'"),
    );
    site.produce((0..2).map(|number| (number, event(number, "shop.order", json!({ "order": 7 })))))
        .await;
    site.drain().await;
    assert_eq!(endpoint.accepted_ids(), ["0", "1"]);
    assert!(
        site.activity("eventfan.delivery.done")
            .iter()
            .all(|receipt| receipt["case"] == "order/7")
    );
}

#[tokio::test]
async fn a_dead_sink_holds_up_no_other_and_loses_nothing() {
    let (flaky, down) = Endpoint::switchable(StatusCode::BAD_GATEWAY, "").await;
    down.store(true, SeqCst);
    let (site, healthy) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(
        &(webhook("flaky", &flaky, "")
            + &webhook("healthy", &healthy, "")
            + "[[routes]]\ntype = '#'\nto = ['flaky', 'healthy']"),
    );
    // More than a window, so that the dead sink's partition is paused.
    site.produce(numbered(0..4000, 100)).await;
    let worker = site.worker();
    until("the healthy sink", || healthy.accepted_count() == 4000).await;
    worker.logs("the sink is failing").await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(
        worker.log().lines().count() < 15,
        "an outage does not flood the log"
    );

    down.store(false, SeqCst);
    until("the sink that was down", || flaky.accepted_count() == 4000).await;
    assert_once_in_order(accepted_numbers(&flaky), 0..4000, 100);
    assert_eq!(site.json(&["dead", "list"]).await, [] as [Value; 0]);
    until("the announcements", || {
        ["failing", "recovered"]
            .iter()
            .all(|kind| site.activity(&format!("eventfan.sink.{kind}")).len() == 1)
    })
    .await;
}

#[tokio::test]
async fn bad_events_become_dead_letters_with_their_cause_and_the_rest_go_on() {
    let endpoint = Endpoint::start(|request: Request| async move {
        match &*request.id() {
            "1" => (StatusCode::UNPROCESSABLE_ENTITY, "no such customer"),
            "2" => std::future::pending().await,
            _ => (StatusCode::OK, ""),
        }
    })
    .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(
        &(hook(&endpoint, "timeout = '2s'\nretry_for = '1s'") + "when = 'data.n < 100'"),
    );
    site.produce(numbered(0..4, 1).chain([
        (0, event(4, "shop.order", json!({}))),
        (0, event(5, "shop.order", json!({ "n": 100 }))),
    ]))
    .await;
    site.drain().await;

    assert_eq!(endpoint.accepted_ids(), ["0", "3"]);
    let letters = site.json(&["dead", "list"]).await;
    assert_eq!(letters.len(), 3);
    for (letter, cause) in
        letters
            .iter()
            .zip(["no such customer", "timed out after 2s", "`n` is missing"])
    {
        assert!(
            letter["cause"].as_str().unwrap().contains(cause),
            "{letter}"
        );
    }
    assert_eq!(site.activity("eventfan.delivery.dead").len(), 3);
}

#[tokio::test]
async fn every_matching_route_fires_and_twins_deliver_once() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    let routes = r#"
        [[routes]]
        type = ["shop.*", "other.#"]
        to = "hook"
        [[routes]]
        type = "*.order"
        when = "eventversion == '2' && subject != 'test'"
        to = "hook"
        with = { path = "/v2" }
    "#;
    site.configure(&(hook(&endpoint, "") + routes));
    let versioned = |id, version: &str| {
        let mut event = event(id, "shop.order", json!({}));
        event["eventversion"] = version.into();
        (0, event)
    };
    site.produce([versioned(1, "1"), versioned(2, "2")]).await;
    site.drain().await;
    let arrived: Vec<_> = endpoint
        .accepted()
        .iter()
        .map(|request| format!("{}{}", request.id(), request.uri))
        .collect();
    assert_eq!(arrived, ["1/", "2/", "2/v2"]);
}

#[tokio::test]
async fn activity_reaches_only_its_own_patterns_and_neither_loops_nor_can_be_forged() {
    let (site, all, watcher) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
        Endpoint::accepting().await,
    );
    site.configure(
        &(webhook("watcher", &watcher, "")
            + &hook(&all, "")
            + "[[routes]]\ntype = 'eventfan.#'\nto = 'watcher'"),
    );
    site.produce([
        (0, event("real", "shop.order", json!({}))),
        (0, event("forged", "eventfan.approval.approved", json!({}))),
    ])
    .await;
    site.drain().await;
    assert_eq!(all.accepted_ids(), ["real", "forged"]);
    let watched: Vec<_> = watcher
        .accepted()
        .iter()
        .map(|request| request.json()["type"].clone())
        .collect();
    assert_eq!(watched, ["eventfan.delivery.done"; 2]);
}

#[tokio::test]
async fn sighup_reloads_routes_and_paused_and_a_bad_reload_changes_nothing() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&hook(&endpoint, "paused = true"));
    site.produce(numbered(0..1, 1)).await;
    let mut worker = site.worker();
    worker.logs("no committed offset").await;
    site.configure(&(hook(&endpoint, "") + "when = 'data.n >'"));
    worker.signal("HUP");
    worker
        .logs("the old config stays: eventfan.toml:13:1")
        .await;
    assert_eq!(endpoint.answered().len(), 0);

    site.configure(&(hook(&endpoint, "") + "when = 'data.n != 1'"));
    worker.signal("HUP");
    until("the event that waited", || endpoint.accepted_count() == 1).await;
    site.produce(numbered(1..3, 1)).await;
    until("the next event", || endpoint.accepted_count() == 2).await;
    assert_eq!(endpoint.accepted_ids(), ["0", "2"]);
    assert!(worker.end("TERM").await.success());
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_large_batch_repeats_nothing() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(|_| tokio::time::sleep(Duration::from_millis(20))).await,
    );
    site.configure(&hook(&endpoint, "concurrency = 8"));
    site.produce([(
        "",
        numbered(0..800, 1)
            .map(|(_, event)| event)
            .collect::<Value>(),
    )])
    .await;
    for reached in [50, 500] {
        let mut worker = site.worker();
        until("part of the batch", || endpoint.accepted_count() >= reached).await;
        assert!(worker.end("TERM").await.success());
    }
    site.drain().await;
    assert_once_in_order(accepted_numbers(&endpoint), 0..800, 800);
}

#[tokio::test]
async fn a_reload_reaches_the_deliveries_that_are_already_waiting() {
    let only_right = async |request: Request| {
        if request.uri == "/right" {
            StatusCode::OK
        } else {
            StatusCode::NOT_FOUND
        }
    };
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(only_right).await,
    );
    site.configure(&(hook(&endpoint, "") + "with.path = '/wrong'"));
    site.produce(numbered(0..3, 1)).await;
    let worker = site.worker();
    worker.logs("a delivery failed").await;
    site.configure(&(hook(&endpoint, "") + "with.path = '/right'"));
    worker.signal("HUP");
    until("the events", || accepted_numbers(&endpoint) == [0, 1, 2]).await;
}

#[tokio::test]
async fn a_secret_in_a_condition_reaches_no_log_receipt_or_dead_letter() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(hook(&endpoint, "") + "when = 'data.token == \"${TOKEN}\"'"));
    site.produce(numbered(0..1, 1)).await;
    let run = async |arguments| {
        Finished::of(site.command(arguments).env("TOKEN", "hunter2-hunter2"))
            .await
            .succeeded()
    };
    let (log, letters) = (
        run(&["run", "--drain"]).await.stderr,
        run(&["dead", "list"]).await.stdout,
    );
    for text in [
        log,
        letters,
        site.activity("eventfan.delivery.dead")[0].to_string(),
    ] {
        assert!(
            text.contains("`token` is missing") && !text.contains("hunter2"),
            "{text}"
        );
    }
}
