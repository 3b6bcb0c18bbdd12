//! Rolling deploys and rollbacks.

use serde_json::json;

use super::{route, sorted_numbers, typed, until_shared, until_status};
use crate::delivery::webhook;
use crate::support::*;

async fn worker_states(site: &Site) -> Vec<String> {
    let rows = site.json(&["status", "--workers"]).await;
    rows.iter()
        .map(|row| row["state"].as_str().unwrap().into())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_rolling_deploy_that_adds_a_route_loses_nothing_and_can_be_rolled_back() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 4).await;
    let old = [
        SERVER,
        &webhook("hook", &endpoint, ""),
        &route("old", "hook"),
    ]
    .concat();
    let new = old.clone() + &route("new", "hook");
    site.configure(&old);
    let (_first, first_api) = start(&site).await;
    let (mut second, _) = start(&site).await;
    until_shared(&site, 2, 4).await;

    site.configure(&new);
    let (mut upgraded, _) = start(&site).await;
    site.produce(typed("new", 0..1000)).await;
    until("the new type", || endpoint.accepted_count() >= 1000).await;
    assert_eq!(
        worker_states(&site).await,
        ["standby", "standby", "working"]
    );
    first_api.get("/readyz").await.expect(200);

    // A worker that is started on the old config does not make that the newest.
    assert!(second.end("TERM").await.success());
    site.configure(&old);
    let (_rolled_back, _) = start(&site).await;
    site.produce(typed("new", 1000..1100)).await;
    until("more of it", || endpoint.accepted_count() >= 1100).await;

    assert!(upgraded.end("TERM").await.success());
    site.produce(typed("old", 1100..1200)).await;
    until("the old type", || endpoint.accepted_count() >= 1200).await;
    until_status(
        &site,
        "hook",
        json!({ "state": "running", "workers": 2, "lag": 0 }),
    )
    .await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..1200));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_worker_that_slept_through_a_deploy_passes_over_nothing_when_it_wakes() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 2).await;
    let old = [
        SERVER,
        &webhook("hook", &endpoint, ""),
        &route("old", "hook"),
    ]
    .concat();
    site.configure(&old);
    let (sleeper, _) = start(&site).await;
    until_shared(&site, 1, 2).await;

    sleeper.signal("STOP");
    site.configure(&(old + &route("new", "hook")));
    let _upgraded = start(&site).await;
    site.produce(typed("new", 0..200)).await;
    sleeper.signal("CONT");
    until("the new type", || endpoint.accepted_count() >= 200).await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..200));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_moves_to_another_group_in_a_rolling_deploy_without_repeats() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 2).await;
    let config = |settings| {
        [
            SERVER,
            &webhook("hook", &endpoint, settings),
            &route("#", "hook"),
        ]
        .concat()
    };
    site.configure(&config("rate = 200"));
    site.produce(typed("order", 0..1000)).await;
    let _old = start(&site).await;
    until("some deliveries", || endpoint.accepted_count() >= 50).await;

    site.configure(&config("rate = 200\ngroup = 'own'"));
    let _new = start(&site).await;
    until_status(&site, "hook", json!({ "lag": 0 })).await;
    assert_eq!(sorted_numbers(&endpoint), Vec::from_iter(0..1000));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_second_worker_with_its_own_sqlite_file_refuses_to_work() {
    let site = Site::new(Cluster::real(), 2).await;
    let config = |path| {
        format!(
            "{SERVER}[store]\npath = '{path}'\n[sinks.audit]\nkind = 'audit'\n{}",
            route("#", "audit")
        )
    };
    site.configure(&config("first.db"));
    let (mut first, first_api) = start(&site).await;
    let (mut sharing_the_file, _) = start(&site).await;
    assert!(sharing_the_file.end("TERM").await.success());

    site.configure(&config("second.db"));
    let refused = site.run(&["run"]).await;
    assert_eq!(refused.code, Some(1));
    assert!(
        refused.stderr.contains("with another SQLite file"),
        "{}",
        refused.stderr
    );
    assert!(!refused.stderr.contains("the worker is running"));
    first_api.get("/readyz").await.expect(200);

    // A crashed worker's last heartbeat does not keep out the one that replaces it.
    first.end("KILL").await;
    start(&site).await;
}
