//! A reload takes sinks, secrets and tokens.

use serde_json::json;

use super::{route, sorted_numbers, typed, until_status};
use crate::delivery::{hook, webhook};
use crate::support::*;

async fn reload(worker: &Process) {
    let reloads = || worker.log().matches("reloaded the config").count();
    let before = reloads();
    worker.signal("HUP");
    until("the reload", || reloads() > before).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_takes_a_rotated_secret_and_revokes_a_token() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::mock(), 1).await;
    let sink = hook(&endpoint, "headers.x-key = '${file:key}'");
    site.write("key", "the-first-key");
    site.configure(&(SERVER.to_owned() + &sink));
    let (worker, api) = start(&site).await;
    site.produce(typed("order", 0..1)).await;
    until("the first event", || endpoint.accepted_count() == 1).await;
    let generation = api.get("/api/status").await.json()["generation"].take();

    site.write("key", "the-second-key");
    site.configure(&(SERVER.replace("reader-token", "another-token") + &sink));
    reload(&worker).await;
    site.produce(typed("order", 1..2)).await;
    until("the second event", || endpoint.accepted_count() == 2).await;
    assert_eq!(endpoint.accepted()[1].headers["x-key"], "the-second-key");
    api.with_token("reader-token")
        .get("/api/status")
        .await
        .expect(401);
    let status = api
        .with_token("another-token")
        .get("/api/status")
        .await
        .expect(200);
    assert_eq!(status.json()["generation"], generation);
    assert!(
        !worker.log().contains("until a restart"),
        "{}",
        worker.log()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_reload_adds_changes_and_removes_sinks_without_repeats() {
    let [old, moved, added] = [
        Endpoint::accepting().await,
        Endpoint::accepting().await,
        Endpoint::accepting().await,
    ];
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(&(SERVER.to_owned() + &hook(&old, "")));
    let (worker, _) = start(&site).await;
    site.produce(typed("order", 0..10)).await;
    until("the first events", || old.accepted_count() == 10).await;

    let added_sink = webhook("added", &added, "") + &route("#", "added");
    site.configure(&[SERVER, &hook(&moved, ""), &added_sink].concat());
    reload(&worker).await;
    site.produce(typed("order", 10..20)).await;
    until("the moved sink", || moved.accepted_count() == 10).await;

    site.configure(&[SERVER, &added_sink].concat());
    reload(&worker).await;
    site.produce(typed("order", 20..30)).await;
    until("the added sink", || added.accepted_count() >= 20).await;
    until_status(&site, "added", json!({ "lag": 0 })).await;
    assert_eq!(sorted_numbers(&old), Vec::from_iter(0..10));
    assert_eq!(sorted_numbers(&moved), Vec::from_iter(10..20));
    assert_eq!(sorted_numbers(&added), Vec::from_iter(10..30));

    site.configure(
        &[
            SERVER,
            &added_sink,
            "[sinks.audit]\nkind = 'audit'\nmask.remove = ['data.card']",
        ]
        .concat(),
    );
    worker.signal("HUP");
    worker.logs("`mask` takes a restart").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_never_stands_by_for_its_own_new_config() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "")));
    let (worker, api) = start(&site).await;
    for number in 0..30 {
        let added = route(&format!("added{number}"), "hook");
        site.configure(&[SERVER, &hook(&endpoint, ""), &added].concat());
        reload(&worker).await;
        eventually("its new generation", async || {
            let status = api.get("/api/status").await.json();
            (status["generation"] == status["own_generation"]).then_some(())
        })
        .await;
    }
    assert!(!worker.log().contains("standing by"), "{}", worker.log());
}
