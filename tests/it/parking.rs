//! A failing event, key or recipient holds up only its own successors, however many fail.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
use crate::support::*;

/// Answers the bad events with `status`, until the flag says that it is mended.
async fn picky(status: u16, is_bad: fn(u64) -> bool) -> (Endpoint, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let endpoint = Endpoint::start(move |request| {
        let fails = is_bad(request.id().parse().unwrap()) && !flag.load(SeqCst);
        std::future::ready(StatusCode::from_u16(if fails { status } else { 200 }).unwrap())
    });
    (endpoint.await, is_mended)
}

/// A sink called `hook` with a path for each value of this field of the data.
fn templated(endpoint: &Endpoint, settings: &str, field: &str) -> String {
    hook(endpoint, settings) + &format!("with.path = '/{{{{data.{field}}}}}'\n")
}

pub async fn until_parked(site: &Site, count: usize) -> Vec<Value> {
    eventually(&format!("{count} parked deliveries"), async || {
        let parked = site.json(&["parked", "list"]).await;
        let status = site.json(&["status"]).await;
        let shown: u64 = status.iter().filter_map(|row| row["parked"].as_u64()).sum();
        (parked.len() == count && shown == count as u64).then_some(parked)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn failing_keys_stop_no_others_and_follow_in_order_on_the_next_worker() {
    let is_bad = |number| number % 1000 < 10 || number % 10 == 5;
    let (endpoint, is_mended) = picky(404, is_bad).await;
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(&templated(&endpoint, "", "n"));
    // Nine keys have 0.1% of the events each, and one has a tenth.
    let key_of = |number| if number % 10 == 5 { 5 } else { number % 1000 };
    site.produce(
        numbered(0..30_000, 1)
            .map(|(_, event)| (key_of(event["data"]["n"].as_u64().unwrap()), event)),
    )
    .await;
    let bad = (0..30_000).filter(|number| is_bad(*number)).count();

    let mut worker = site.worker();
    until("the healthy events", || {
        endpoint.accepted_count() == 30_000 - bad
    })
    .await;
    until_parked(&site, bad).await;
    assert!(worker.end("TERM").await.success());
    assert_eq!(site.json(&["status"]).await[0]["lag"], 0);

    is_mended.store(true, SeqCst);
    site.run(&["parked", "retry"]).await.succeeded();
    let _worker = site.worker();
    until_parked(&site, 0).await;
    let mut arrived = accepted_numbers(&endpoint);
    arrived.sort_by_key(|number| key_of(*number));
    let mut expected: Vec<_> = (0..30_000).collect();
    expected.sort_by_key(|number| key_of(*number));
    assert!(arrived == expected);
    assert_eq!(site.json(&["dead", "list"]).await.len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_lookup_that_fails_for_some_customers_stops_no_others() {
    let crm = Endpoint::start(async |request: Request| match request.uri.path() {
        "/0" | "/1" | "/2" => (StatusCode::NOT_FOUND, ""),
        _ => (StatusCode::OK, "true"),
    })
    .await;
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&format!(
        "{}[lookups.known]\ncall = 'crm'\nwith = {{ method = 'GET', path = '/{{{{data.customer}}}}' }}\n{}when = 'lookups.known'",
        webhook("crm", &crm, ""),
        hook(&endpoint, "")
    ));
    site.produce((0..15_000).map(|n| (n % 10, event(n, "t", json!({ "customer": n % 10 })))))
        .await;
    let _worker = site.worker();
    until("the healthy events", || endpoint.accepted_count() == 10_500).await;
    until_parked(&site, 4500).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn large_failing_events_are_parked_whole() {
    let (endpoint, is_mended) = picky(500, |number| number < 5).await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&hook(&endpoint, ""));
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..7 << 20).map(|_| random.alphanumeric()).collect();
    site.produce((0..5).map(|n| (n, event(n, "t", text.as_str().into()))))
        .await;
    site.produce((5..100).map(|n| (n, event(n, "t", Value::Null))))
        .await;
    let mut worker = site.worker();
    until("the healthy events", || endpoint.accepted_count() == 95).await;
    until_parked(&site, 5).await;
    assert!(worker.end("TERM").await.success());

    is_mended.store(true, SeqCst);
    let _worker = site.worker();
    until_parked(&site, 0).await;
    let large = &endpoint.accepted()[95..];
    assert!(large.len() == 5 && large.iter().all(|request| request.json()["data"] == *text));
}

#[tokio::test]
async fn a_payload_that_always_looks_like_an_outage_becomes_a_dead_letter() {
    for status in [403, 502] {
        let (endpoint, _) = picky(status, |number| number == 0).await;
        let site = Site::new(Cluster::mock(), 1).await;
        site.configure(&hook(&endpoint, "retry_for = '1s'"));
        let _worker = site.worker();
        let mut sent = 0;
        let letter = eventually("the dead letter", async || {
            site.produce(numbered(sent..sent + 4, 4)).await;
            sent += 4;
            site.json(&["dead", "list"]).await.pop()
        })
        .await;
        assert_eq!(letter["event"]["id"], "0");
        until("its key's other events", || {
            endpoint.accepted_count() as u64 == sent - 1
        })
        .await;
        assert_once_in_order(accepted_numbers(&endpoint), 1..sent, 4);
    }
}

#[tokio::test]
async fn one_tenants_retry_after_holds_back_that_tenant_alone() {
    let endpoint = Endpoint::start(async |request: Request| match request.uri.path() {
        "/0" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response(),
        _ => ().into_response(),
    })
    .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&templated(&endpoint, "concurrency = 4", "tenant"));
    site.produce((0..1000).map(|n| (n, event(n, "t", json!({ "tenant": n % 10 })))))
        .await;
    let _worker = site.worker();
    until("the other tenants", || endpoint.accepted_count() == 900).await;
    let parked = until_parked(&site, 100).await;
    assert!(endpoint.answered().len() <= 904);
    let next: chrono::DateTime<chrono::Utc> = parked[0]["next"].as_str().unwrap().parse().unwrap();
    assert!((next - chrono::Utc::now()).num_minutes() > 50);
}

#[tokio::test]
async fn recipients_on_which_the_relay_hangs_stop_no_other_mail() {
    let relay = Relay::start(|to| (!to.starts_with("hang")).then_some("250 ok")).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{}timeout = '1s'\n[[routes]]\ntype = '#'\nto = 'mail'\nwith = {{ to = '{{{{id}}}}@example.com', subject = 's', text = 't' }}",
        relay.sink()
    ));
    let name = |n| format!("{}{n}", if n < 24 { "hang" } else { "well" });
    site.produce((0..224).map(|n| (n, event(name(n), "t", Value::Null))))
        .await;
    let _worker = site.worker();
    until("the other mail", || relay.accepted().len() == 200).await;
    until_parked(&site, 24).await;
}

#[tokio::test]
async fn waiting_for_a_lookups_turn_is_not_timed() {
    let (crm, endpoint) = (
        Endpoint::start(async |_| "true").await,
        Endpoint::accepting().await,
    );
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{}[lookups.known]\ncall = 'crm'\nwith = {{ method = 'GET', path = '/{{{{id}}}}' }}\n{}when = 'lookups.known'",
        webhook("crm", &crm, "rate = '20/s'\ntimeout = '1s'"),
        hook(&endpoint, "timeout = '1s'")
    ));
    site.produce(numbered(0..80, 80)).await;
    site.drain().await;
    assert_eq!((endpoint.accepted_count(), crm.answered().len()), (80, 80));
    let receipts = site.activity("eventfan.delivery.done");
    assert!(
        receipts
            .iter()
            .all(|receipt| receipt["data"]["attempts"] == 1)
    );
}

#[tokio::test]
async fn a_batch_for_many_slow_paths_is_sent_once() {
    let endpoint = Endpoint::start(|_| tokio::time::sleep(Duration::from_millis(400))).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&templated(
        &endpoint,
        "format = 'batch'\ntimeout = '2s'",
        "n",
    ));
    site.produce(numbered(0..1000, 1000)).await;
    site.drain().await;
    assert_eq!(endpoint.answered().len(), 1000);
}

#[tokio::test]
async fn an_operator_sees_what_is_parked_and_can_give_it_up() {
    let (endpoint, _) = picky(500, |number| number == 0).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}{}[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nto = 'audit'",
        hook(&endpoint, "")
    ));
    site.produce(numbered(0..4, 2)).await;
    let mut worker = site.worker();
    let parked = until_parked(&site, 2).await;
    assert!(parked[0]["cause"].as_str().unwrap().contains("500") && parked[0]["next"].is_string());
    assert!(parked[1]["attempts"] == 0 && parked[1]["next"].is_null());
    Api::of(&worker)
        .await
        .until_metric("parked", "hook", 2.0)
        .await;
    eventually("the timeline", async || {
        let timeline = site.run(&["audit", "show", "0"]).await.stdout;
        timeline.contains("parked").then_some(())
    })
    .await;

    let id = parked[0]["id"].as_str().unwrap();
    assert_eq!(
        site.json(&["parked", "show", id]).await[0]["event"]["id"],
        "0"
    );
    assert_eq!(site.run(&["parked", "give-up"]).await.code, Some(1));
    assert_eq!(
        site.run(&["parked", "give-up", "--cause", ""]).await.code,
        Some(2)
    );
    assert!(worker.end("TERM").await.success());
    site.run(&["parked", "give-up", &id[..8]]).await.succeeded();
    assert_eq!(site.json(&["parked", "retry"]).await[0]["asked"], 1);
    let _worker = site.worker();
    until_parked(&site, 0).await;
    assert_eq!(accepted_numbers(&endpoint).last(), Some(&2));
    assert_eq!(site.json(&["dead", "list"]).await[0]["id"], id);
}

#[tokio::test]
async fn what_is_parked_for_a_sink_or_route_that_is_gone_becomes_dead_letters() {
    let (endpoint, _) = picky(500, |number| number == 0).await;
    let renamed = hook(&endpoint, "paused = true")
        .replace("'hook'", "'other'")
        .replace(".hook", ".other");
    for changed in [renamed, webhook("hook", &endpoint, "")] {
        let site = Site::new(Cluster::mock(), 1).await;
        site.configure(&hook(&endpoint, ""));
        site.produce(numbered(0..2, 2)).await;
        let mut worker = site.worker();
        until_parked(&site, 1).await;
        assert!(worker.end("TERM").await.success());

        site.configure(&changed);
        let _worker = site.worker();
        until_parked(&site, 0).await;
        assert_eq!(site.json(&["dead", "list"]).await[0]["sink"], "hook");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn letters_that_still_fail_do_not_stall_a_replay() {
    let (refusing, _) = picky(400, |_| true).await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&templated(&refusing, "", "n"));
    site.produce(numbered(0..20_000, 1000)).await;
    site.drain().await;

    let (endpoint, _) = picky(404, |number| number % 100 == 0).await;
    site.configure(&templated(&endpoint, "", "n"));
    let replay = site.run(&["dead", "replay"]).await;
    assert_eq!(
        (replay.code, endpoint.accepted_count()),
        (Some(1), 19_800),
        "{replay:?}"
    );
    assert_eq!(site.json(&["dead", "list"]).await.len(), 200);
}

#[tokio::test]
async fn a_lookup_that_is_throttled_backs_off_and_the_timeline_says_how_its_delivery_ended() {
    let is_throttled = Arc::new(AtomicBool::new(true));
    let flag = is_throttled.clone();
    let crm = Endpoint::start(move |_| {
        let status = if flag.load(SeqCst) {
            StatusCode::TOO_MANY_REQUESTS
        } else {
            StatusCode::OK
        };
        std::future::ready((status, [("retry-after", "0")], "false"))
    })
    .await;
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{}[lookups.known]\ncall = 'crm'\nwith = {{ method = 'GET', path = '/{{{{id}}}}' }}\n{}when = 'lookups.known'",
        webhook("crm", &crm, ""),
        hook(&endpoint, "")
    ));
    site.produce(numbered(0..1, 1)).await;
    let _worker = site.worker();
    until_parked(&site, 1).await;
    assert!(crm.answered().len() < 15);

    is_throttled.store(false, SeqCst);
    until("the receipt", || {
        site.activity("eventfan.delivery.skipped").len() == 1
    })
    .await;
    until_parked(&site, 0).await;
    assert_eq!(endpoint.answered().len(), 0);
}
