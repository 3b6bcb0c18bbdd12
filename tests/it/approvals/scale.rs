//! Pending approvals cost an idle worker nothing, and delay no deadline. `EVENTFAN_PENDING=100000` gives the full size.

use std::time::Duration;

use chrono::{DateTime, Utc};
use eventfan_core::store::DocumentQuery;
use futures::StreamExt;
use serde_json::json;

use super::{SEARCH_ENGINE, Store, delete_indices, size};
use crate::support::{Cluster, Process, Site, event, eventually};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn on_a_search_engine() {
    idle_among_many(Store::Search).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn on_sqlite() {
    idle_among_many(Store::Sqlite).await;
}

async fn idle_among_many(store: Store) {
    let site = Site::new(Cluster::real(), 1).await;
    let url = (store == Store::Search).then_some(SEARCH_ENGINE);
    let configure = |deadline: &str| {
        site.configure(&format!(
            "[store]\n{}\n[server]\nlisten = '127.0.0.1:0'\n\
             [sinks.signup]\nkind = 'approval'\ndeadline = '{deadline}'\n[[routes]]\ntype = '#'\nto = 'signup'",
            url.map(|url| format!("url = '{url}'")).unwrap_or_default(),
        ));
    };
    configure("7d");
    site.produce([("", event("first", "request", json!({})))])
        .await;
    site.drain().await;

    // Copies of that approval stand for the crowd.
    let config = eventfan_core::settings::read(&json!({ "url": url })).unwrap();
    let documents = eventfan_store::open(&config, &site.name, site.dir.path()).unwrap();
    let query = DocumentQuery {
        limit: 1,
        fresh: true,
        ..DocumentQuery::default()
    };
    let (first, _) = documents.list("approvals", &query).await.unwrap().remove(0);
    let pending = size("EVENTFAN_PENDING", 500);
    let copy = async |number| {
        let mut copy = first.clone();
        copy.id = format!("{number:032x}");
        copy.body = first.body.replace(&first.id, &copy.id);
        documents.put("approvals", &copy, None).await.unwrap();
    };
    futures::stream::iter(1..pending)
        .for_each_concurrent(32, copy)
        .await;

    configure("2s");
    let worker = site.worker();
    site.produce((0..20).map(|id| ("", event(id, "request", json!({})))))
        .await;
    let all_expired = async || {
        Some(site.activity("eventfan.approval.expired")).filter(|expired| expired.len() >= 20)
    };
    let time =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<DateTime<Utc>>().unwrap();
    let expired = eventually("the deadlines", all_expired).await;
    let delay = expired
        .iter()
        .map(|event| time(&event["time"]) - time(&event["data"]["approval"]["deadline"]))
        .max()
        .unwrap();

    let (before, window) = (cpu_time(&worker), Duration::from_secs(10));
    tokio::time::sleep(window).await;
    let share = (cpu_time(&worker) - before).div_duration_f64(window);
    println!(
        "{pending} pending: deadlines at most {} ms late, {:.1}% of a core",
        delay.num_milliseconds(),
        share * 100.0
    );
    drop(worker);
    delete_indices(&site).await;
    assert!(delay.num_seconds() < 10 && share < 0.02);
}

fn cpu_time(process: &Process) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let user_and_system = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2);
    TICK * user_and_system
        .map(|ticks| ticks.parse::<u32>().unwrap())
        .sum::<u32>()
}
