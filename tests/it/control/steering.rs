//! `pause`, `resume` and `skip`.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use super::{route, sorted_numbers, typed, until_shared, until_status};
use crate::delivery::{hook, webhook};
use crate::support::*;

/// An act must hold on every worker after this long.
const PROMISED: Duration = Duration::from_secs(2);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_pause_holds_for_every_worker_and_across_restarts_until_it_is_undone() {
    let (endpoint, other) = (Endpoint::accepting().await, Endpoint::accepting().await);
    let site = Site::new(Cluster::real(), 4).await;
    site.configure(
        &[
            SERVER,
            &hook(&endpoint, ""),
            &webhook("other", &other, ""),
            &route("#", "other"),
        ]
        .concat(),
    );
    let (mut first, _) = start(&site).await;
    let (_second, api) = start(&site).await;
    until_shared(&site, 2, 4).await;

    Finished::of(site.command(&["pause", "hook"]).env("SUDO_USER", "mira"))
        .await
        .succeeded();
    sleep(PROMISED).await;
    site.produce(typed("order", 0..100)).await;
    until("the other sink", || other.accepted_count() == 100).await;
    assert!(first.end("TERM").await.success());
    let _restarted = start(&site).await;
    until_shared(&site, 2, 4).await;
    let row = until_status(&site, "hook", json!({ "state": "paused", "lag": 100 })).await;
    assert!(row["cause"].as_str().unwrap().starts_with("paused by mira"));
    assert_eq!(endpoint.answered().len(), 0);
    assert_eq!(site.json(&["pause", "hook"]).await[0]["changed"], false);
    assert_eq!(site.run(&["pause", "hok"]).await.code, Some(2));

    let resume = |api: &Api, sink| {
        Answered::to(api.request(Method::POST, &format!("/api/sinks/{sink}/resume")))
    };
    resume(&api.with_token("reader-token"), "hook")
        .await
        .expect(403);
    resume(&api, "hok")
        .await
        .expect_error(404, "did you mean `hook`");
    resume(&api, "hook").await.expect(200);
    until("the backlog", || endpoint.accepted_count() >= 100).await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..100));
    for (ty, actor) in [
        ("eventfan.sink.paused", "mira"),
        ("eventfan.sink.resumed", "admin"),
    ] {
        let acts: Vec<_> = site
            .activity(ty)
            .iter()
            .map(|act| act["data"].clone())
            .collect();
        assert_eq!(acts, [json!({ "sink": "hook", "actor": actor })]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn status_goes_by_the_workers_config_and_resume_overrules_it() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "paused = true")));
    site.produce(typed("order", 0..3)).await;
    let _worker = start(&site).await;

    site.configure(&hook(&endpoint, ""));
    until_status(
        &site,
        "hook",
        json!({ "state": "paused", "cause": "paused by the config" }),
    )
    .await;
    site.run(&["resume", "hook"]).await.succeeded();
    site.configure(&hook(&endpoint, "paused = true"));
    until_status(&site, "hook", json!({ "state": "running", "lag": 0 })).await;
    assert_eq!(endpoint.accepted_count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_pause_before_the_first_run_keeps_the_backlog() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&hook(&endpoint, ""));
    site.produce(typed("order", 0..3)).await;
    site.run(&["pause", "hook"]).await.succeeded();
    site.drain().await;
    assert_eq!(endpoint.accepted_count(), 0);
    site.run(&["resume", "hook"]).await.succeeded();
    site.drain().await;
    assert_eq!(endpoint.accepted_count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_skip_passes_over_the_backlog_and_makes_dead_letters_of_what_is_parked() {
    let (endpoint, fails) = Endpoint::switchable(StatusCode::INTERNAL_SERVER_ERROR, "").await;
    fails.store(true, SeqCst);
    let site = Site::new(Cluster::real(), 4).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "")));
    let (mut first, _) = start(&site).await;
    let (mut second, _) = start(&site).await;
    until_shared(&site, 2, 4).await;
    site.produce(typed("order", 0..3)).await;
    until_status(&site, "hook", json!({ "parked": 3, "lag": 0 })).await;
    site.run(&["pause", "hook"]).await.succeeded();
    sleep(PROMISED).await;
    fails.store(false, SeqCst);

    site.produce(typed("order", 3..103)).await;
    sleep(Duration::from_millis(10)).await;
    let until = chrono::Utc::now().to_rfc3339();
    site.produce(typed("order", 103..110)).await;
    let rehearsed = &site
        .json(&["skip", "hook", "--until", &until, "--dry-run"])
        .await[0];
    assert_eq!(
        (&rehearsed["records"], &rehearsed["parked"]),
        (&json!(100), &json!(3))
    );
    until_status(&site, "hook", json!({ "parked": 3, "lag": 107 })).await;
    assert_eq!(
        site.run(&["skip", "hook", "--until", "2999-01-01"])
            .await
            .code,
        Some(2)
    );

    site.run(&["skip", "hook", "--until", &until])
        .await
        .succeeded();
    site.run(&["resume", "hook"]).await.succeeded();
    until_status(&site, "hook", json!({ "parked": 0, "lag": 0, "dead": 3 })).await;
    for worker in [&mut first, &mut second] {
        assert!(worker.end("TERM").await.success());
    }
    site.drain().await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(103..110));
    assert_eq!(
        site.json(&["dead", "list", "--cause", "skipped by"])
            .await
            .len(),
        3
    );
    let recorded = site.activity("eventfan.sink.skipped");
    assert_eq!(recorded.len(), 1);
    assert_eq!(recorded[0]["data"]["ranges"], rehearsed["ranges"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_skip_waits_for_no_call_that_hangs() {
    let hanging = Endpoint::start(|_| std::future::pending::<()>()).await;
    let other = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    let sinks = [
        hook(&hanging, "timeout = '5m'"),
        webhook("stuck", &hanging, "timeout = '5m'"),
        webhook("other", &other, ""),
        route("#", "stuck"),
        route("#", "other"),
    ];
    site.configure(&(SERVER.to_owned() + &sinks.concat()));
    site.produce(typed("order", 0..5)).await;
    let _worker = start(&site).await;
    until("the other sink", || other.accepted_count() == 5).await;

    site.run(&["skip", "hook", "--until", "now"])
        .await
        .succeeded();
    let skipped = Instant::now();
    until_status(&site, "hook", json!({ "lag": 0 })).await;
    site.produce(typed("order", 5..10)).await;
    until("its next events", || other.accepted_count() == 10).await;
    assert!(
        skipped.elapsed() < Duration::from_secs(15),
        "less than `drain_for`"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn workers_write_back_a_control_topic_that_is_deleted() {
    let (endpoint, paused) = (Endpoint::accepting().await, Endpoint::accepting().await);
    let site = Site::new(Cluster::real(), 2).await;
    let old = [
        SERVER,
        &webhook("hook", &endpoint, ""),
        &webhook("paused", &paused, ""),
        &route("old", "hook"),
        &route("#", "paused"),
    ];
    site.configure(&old.concat());
    let _standing_by = start(&site).await;
    site.configure(&(old.concat() + &route("new", "hook")));
    let (worker, _) = start(&site).await;
    site.run(&["pause", "paused"]).await.succeeded();
    sleep(PROMISED).await;

    site.cluster
        .delete_topic(&format!("{}.control", site.name))
        .await;
    site.produce(typed("new", 0..10)).await;
    worker.logs("was deleted or cut short").await;
    eventually("both workers' heartbeats", async || {
        let workers = site
            .run(&["status", "--workers", "--json"])
            .await
            .json_lines();
        let states: Vec<_> = workers.iter().map(|worker| &worker["state"]).collect();
        (states == ["standby", "working"]).then_some(())
    })
    .await;
    site.produce(typed("new", 10..20)).await;
    until_status(&site, "hook", json!({ "state": "running", "lag": 0 })).await;
    until_status(&site, "paused", json!({ "state": "paused", "lag": 20 })).await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..20));
}
