//! `status` and every worker's API tell the same truth.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{has_fields, route, sink_in_console, typed, until_shared, until_status};
use crate::delivery::{hook, webhook};
use crate::support::*;

/// Waits until `status` shows these fields. Each console must then do so within the promised 3 s.
async fn all_show(site: &Site, consoles: &[&Api], sink: &str, fields: Value) {
    until_status(site, sink, fields.clone()).await;
    for api in consoles {
        let agreeing = eventually("the console", async || {
            has_fields(&sink_in_console(api, sink).await, &fields).then_some(())
        });
        if tokio::time::timeout(Duration::from_secs(3), agreeing)
            .await
            .is_err()
        {
            panic!("{fields} is not in {}", sink_in_console(api, sink).await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn every_console_shows_a_sink_that_fails_on_another_worker() {
    let (failing, fails) = Endpoint::switchable(StatusCode::UNAUTHORIZED, "").await;
    fails.store(true, SeqCst);
    let other = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(
        &[
            SERVER,
            &hook(&failing, ""),
            &webhook("other", &other, "group = 'other'"),
            &route("#", "other"),
        ]
        .concat(),
    );
    let (_first, first) = start(&site).await;
    let (_second, second) = start(&site).await;
    let apart = site.spawn(&mut site.command(&["run", "--only", "other"]));
    let consoles = [&first, &second, &Api::of(&apart).await];

    // With one key, they are all one worker's.
    site.produce(typed("order", 0..200).map(|(_, event)| ("key", event)))
        .await;
    all_show(
        &site,
        &consoles,
        "hook",
        json!({ "state": "failing", "workers": 2, "lag": 200 }),
    )
    .await;
    fails.store(false, SeqCst);
    all_show(
        &site,
        &consoles,
        "hook",
        json!({ "state": "running", "lag": 0 }),
    )
    .await;

    let workers = site.json(&["status", "--workers"]).await;
    assert_eq!(workers.len(), 3);
    let shown = first.get("/api/status").await.json();
    for worker in workers {
        let same =
            json!({ "version": env!("CARGO_PKG_VERSION"), "generation": shown["generation"] });
        assert!(has_fields(&worker, &same), "{worker}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_that_hangs_is_shown() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 2).await;
    // Kafka must not give its partition to the other worker meanwhile.
    site.configure(
        &[
            "properties.session.timeout.ms = 60000",
            SERVER,
            &hook(&endpoint, ""),
        ]
        .concat(),
    );
    let (_healthy, api) = start(&site).await;
    let (hanging, _) = start(&site).await;
    until_shared(&site, 2, 2).await;

    hanging.signal("STOP");
    all_show(
        &site,
        &[&api],
        "hook",
        json!({ "state": "stalled", "workers": 1 }),
    )
    .await;
    assert_eq!(
        site.json(&["status", "--workers"]).await[1]["state"],
        "silent"
    );
    hanging.signal("CONT");
    all_show(
        &site,
        &[&api],
        "hook",
        json!({ "state": "running", "workers": 2 }),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_quiet_sink_whose_receiver_hangs_is_failing_before_its_first_time_out() {
    let endpoint = Endpoint::start(|_| std::future::pending::<()>()).await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "")));
    let _worker = start(&site).await;
    site.produce(typed("order", 0..1)).await;
    let row = until_status(&site, "hook", json!({ "state": "failing" })).await;
    assert!(
        row["cause"]
            .as_str()
            .unwrap()
            .starts_with("no call has ended for"),
        "{row}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_is_no_longer_failing_once_all_that_it_refused_is_replayed() {
    let (endpoint, fails) = Endpoint::switchable(StatusCode::BAD_REQUEST, "").await;
    fails.store(true, SeqCst);
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "")));
    let (_worker, api) = start(&site).await;
    site.produce(typed("order", 0..10)).await;
    all_show(
        &site,
        &[&api],
        "hook",
        json!({ "state": "failing", "dead": 10 }),
    )
    .await;

    fails.store(false, SeqCst);
    site.run(&["dead", "replay"]).await.succeeded();
    assert_eq!(site.json(&["status"]).await[0]["state"], "running");
    all_show(
        &site,
        &[&api],
        "hook",
        json!({ "state": "running", "dead": 0 }),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_that_has_just_started_shows_the_trend_from_before() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "rate = 20")));
    site.produce(typed("order", 0..5000)).await;
    let (mut first, api) = start(&site).await;
    let is_busy = |point: &&Value| point["sinks"]["hook"]["rate"].as_f64() > Some(0.0);
    let point = eventually("a busy step", async || {
        let trend = api.get("/api/trend").await.expect(200).json();
        trend["points"]
            .as_array()
            .unwrap()
            .iter()
            .find(is_busy)
            .cloned()
    })
    .await;
    assert!(
        point["sinks"]["hook"]["lag"].as_u64() > Some(3000),
        "{point}"
    );
    assert!(first.end("TERM").await.success());

    let (_second, api) = start(&site).await;
    let trend = api.get("/api/trend").await.json();
    assert!(trend["points"].as_array().unwrap().contains(&point));
}

/// Each event of the sink `hook` needs its own lookup through the sink `people`.
fn with_lookup(receiver: &Endpoint, people: &Endpoint, settings: &str) -> String {
    let lookup = "[lookups.person]\ncall = 'people'\nwith = { method = 'GET', path = '/{{id}}' }\n\
        [[routes]]\ntype = '#'\nto = 'hook'\nwith.json = { name = '{{lookups.person.name}}' }";
    let sinks = webhook("hook", receiver, "timeout = '15s'") + &webhook("people", people, settings);
    [SERVER, &sinks, lookup].concat()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_is_only_called_is_failing_while_its_calls_fail() {
    let receiver = Endpoint::accepting().await;
    let people = Endpoint::start(|_| async { StatusCode::SERVICE_UNAVAILABLE }).await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&with_lookup(&receiver, &people, ""));
    let (_worker, api) = start(&site).await;
    all_show(&site, &[&api], "people", json!({ "state": "called" })).await;
    site.produce(typed("order", 0..1)).await;
    all_show(&site, &[&api], "people", json!({ "state": "failing" })).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_waits_for_a_lookups_turn_is_not_failing() {
    let receiver = Endpoint::accepting().await;
    let people = Endpoint::start(|_| async { axum::Json(json!({ "name": "Mira" })) }).await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&with_lookup(&receiver, &people, "rate = '6/m'"));
    site.produce(typed("order", 0..2)).await;
    let (_worker, api) = start(&site).await;
    eventually("the second delivery", async || {
        assert_ne!(sink_in_console(&api, "hook").await["state"], "failing");
        (receiver.accepted_count() == 2).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn the_clients_own_debug_lines_do_not_hold_up_heartbeats() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(
        &[
            "properties.debug = 'broker,protocol'",
            SERVER,
            &hook(&endpoint, ""),
        ]
        .concat(),
    );
    site.produce(typed("order", 0..3)).await;
    let _worker = start(&site).await;
    until_status(&site, "hook", json!({ "state": "running", "lag": 0 })).await;
}
