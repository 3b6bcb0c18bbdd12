//! An outage is not taken for a bad event, nor a bad event for an outage.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::approvals::{SEARCH_ENGINE, delete_indices};
use crate::delivery::{accepted_numbers, hook, numbered, webhook};
use crate::support::*;

fn audit(store_url: &str) -> String {
    format!("[store]\nurl = '{store_url}'\n{AUDIT}")
}

const AUDIT: &str = "[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nto = 'audit'\n";

async fn site_that_mails_through(relay: &Relay) -> Site {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{}[[routes]]\ntype = '#'\nto = 'mail'\nwith = {{ to = 'a@example.com', subject = 's', text = 't' }}", relay.sink()
    ));
    site.produce(numbered(0..5, 5)).await;
    site
}

#[tokio::test]
async fn a_refusal_of_the_whole_account_makes_no_dead_letters() {
    for refusal in [
        "554 Access denied: User `arn:aws:iam::1:user/shop' is not authorized to perform `ses:SendRawEmail'",
        "554 Message rejected: Email address is not verified.",
        "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException",
    ] {
        let relay = Relay::start(move |_| Some(refusal)).await;
        let site = site_that_mails_through(&relay).await;
        let _worker = site.worker();
        until("every mail to be tried, and one again", || {
            relay.answered_count() > 5
        })
        .await;
        assert_eq!(site.json(&["dead", "list"]).await.len(), 0, "{refusal}");
    }
}

#[tokio::test]
async fn a_recipient_who_refuses_the_sender_is_no_outage() {
    let refusal = "550 5.7.1 <a@example.com> does not accept mail from this sender";
    let relay = Relay::start(move |_| Some(refusal)).await;
    let site = site_that_mails_through(&relay).await;
    site.drain().await;
    assert_eq!(site.json(&["dead", "list"]).await.len(), 5);
}

#[tokio::test]
async fn a_409_to_a_retried_request_is_retried() {
    let statuses = parking_lot::Mutex::new([500, 409, 200, 409].into_iter());
    let next_status =
        move |_| std::future::ready(StatusCode::from_u16(statuses.lock().next().unwrap()).unwrap());
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(next_status).await,
    );
    site.configure(&hook(&endpoint, ""));
    site.produce(numbered(0..2, 1)).await;
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [0]);
    assert_eq!(site.json(&["dead", "list"]).await[0]["event"]["id"], "1");
}

#[tokio::test]
async fn a_sink_that_is_paused_or_gone_keeps_no_other_from_its_replay() {
    let (site, (endpoint, bug)) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::switchable(StatusCode::BAD_REQUEST, "").await,
    );
    let routed = |name, settings| {
        webhook(name, &endpoint, settings) + &format!("[[routes]]\ntype = '#'\nto = '{name}'\n")
    };
    site.configure(&[routed("a", ""), routed("b", ""), routed("c", "")].concat());
    bug.store(true, SeqCst);
    site.produce(numbered(0..1, 1)).await;
    site.drain().await;

    bug.store(false, SeqCst);
    site.configure(&[routed("a", "paused = true"), routed("c", "")].concat());
    let replay = site.run(&["dead", "replay"]).await;
    assert!(
        replay.code == Some(1) && replay.stdout.contains("cleared 1"),
        "{replay:?}"
    );
    assert!(
        replay.stderr.contains("`a` is paused") && replay.stderr.contains("unknown sink `b`"),
        "{replay:?}"
    );
    assert_eq!(
        (
            endpoint.accepted_count(),
            site.json(&["dead", "list"]).await.len()
        ),
        (1, 2)
    );
}

#[tokio::test]
async fn idle_connections_stop_neither_deliveries_nor_probes() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(hook(&endpoint, "") + SERVER));
    let mut limited = tokio::process::Command::new("sh");
    limited
        .args(["-c", "ulimit -n 1024 && exec \"$0\" run"])
        .arg(site.command(&[]).as_std().get_program());
    let worker = site.spawn(limited.current_dir(site.dir.path()).kill_on_drop(true));
    let api = Api::of(&worker).await;

    let mut idle = Vec::new();
    for _ in 0..1050 {
        idle.push(
            TcpStream::connect(api.url.trim_start_matches("http://"))
                .await
                .unwrap(),
        );
    }
    site.produce(numbered(0..100, 100)).await;
    until("every event", || endpoint.accepted_count() == 100).await;
    assert_eq!(
        reqwest::get(format!("{}/healthz", api.url))
            .await
            .unwrap()
            .status(),
        200
    );
    assert!(!worker.log().contains("open files"));
}

#[tokio::test]
async fn a_deleted_sqlite_file_holds_events_in_kafka() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(AUDIT);
    site.produce(numbered(0..1, 1)).await;
    let mut worker = site.worker();
    eventually("the commit", async || {
        (site.json(&["status"]).await[0]["lag"] == 0).then_some(())
    })
    .await;
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(site.dir.path().join(format!("{}.db{suffix}", site.name))).unwrap();
    }
    site.produce(numbered(1..2, 1)).await;
    worker.logs("the file was deleted or replaced").await;
    worker.end("TERM").await;
    site.drain().await;
    assert_eq!(
        site.json(&["audit", "search", "--activity", "false"]).await[0]["id"],
        "1"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_document_that_always_gets_429_becomes_a_dead_letter() {
    let engine =
        OwnServer::start_with("opensearch", 4400, "indexing_pressure.memory.limit: 500kb").await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&audit(&format!("http://127.0.0.1:{}", engine.port(9200))));
    site.produce(
        numbered(0..5, 1).chain([(0, event("large", "t", "word ".repeat(100_000).into()))]),
    )
    .await;
    site.drain().await;
    assert_eq!(
        site.json(&["dead", "list", "--cause", "429"]).await[0]["event"]["id"],
        "large"
    );
    assert_eq!(
        site.json(&["audit", "search", "--activity", "false"])
            .await
            .len(),
        5
    );
}

async fn search_engine(
    method: Method,
    path: &str,
    body: impl Into<reqwest::Body>,
) -> (StatusCode, String) {
    let request = reqwest::Client::new().request(method, format!("{SEARCH_ENGINE}{path}"));
    let response = request
        .header("content-type", "application/json")
        .body(body)
        .send()
        .await
        .unwrap();
    (response.status(), response.text().await.unwrap())
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_passing_error_does_not_overwrite_a_tuned_template() {
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::NOT_FOUND] {
        let has_failed = Arc::new(AtomicBool::new(false));
        let proxy = Endpoint::start(move |request| {
            let fails = request.method == Method::HEAD && !has_failed.swap(true, SeqCst);
            async move {
                if fails {
                    return (status, String::new());
                }
                search_engine(request.method, &request.uri.to_string(), request.body).await
            }
        })
        .await;
        let site = Site::new(Cluster::real(), 1).await;
        let path = format!("/_index_template/{}-audit-v1", site.name);
        let template: Value =
            serde_json::from_str(include_str!("../../store/src/search/history.json")).unwrap();
        let tuned = json!({ "index_patterns": [format!("{}-audit-v1-*", site.name)], "priority": 4711, "template": template });
        assert_eq!(
            search_engine(Method::PUT, &path, tuned.to_string()).await.0,
            200
        );

        site.configure(&audit(&proxy.url));
        site.produce(numbered(0..1, 1)).await;
        site.drain().await;
        assert!(
            search_engine(Method::GET, &path, "")
                .await
                .1
                .contains("\"priority\":4711")
        );
        delete_indices(&site).await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_closed_index_fails_the_searches_that_it_could_answer() {
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&audit(SEARCH_ENGINE));
    let in_month = |month: u64| {
        let mut event = event(month, "t", Value::Null);
        event["time"] = format!("2025-0{month}-15T00:00:00Z").into();
        ("", event)
    };
    site.produce([1, 2, 3].map(in_month)).await;
    site.drain().await;
    let closed = format!("{}-audit-v1-2025.02", site.name);
    assert_eq!(
        search_engine(Method::POST, &format!("/{closed}/_close"), "")
            .await
            .0,
        200
    );

    for options in [&[][..], &["--count-by", "type"], &["--since", "2025-02-28"]] {
        let search = site.run(&[&["audit", "search"], options].concat()).await;
        assert!(
            search.code == Some(1) && search.stderr.contains(&format!("{closed} is closed")),
            "{search:?}"
        );
    }
    assert_eq!(
        site.json(&["audit", "search", "--since", "2025-03-01"])
            .await[0]["id"],
        "3"
    );
    assert_eq!(
        site.json(&["audit", "search", "--until", "2025-02-01"])
            .await[0]["id"],
        "1"
    );
    delete_indices(&site).await;
}

/// A broker that has just started names itself as a group's coordinator a moment before it is one.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn commands_and_workers_wait_for_a_coordinator_that_is_still_loading() {
    let broker = OwnServer::start_with("kafka", 5400, "offsets.topic.num.partitions=50").await;
    let site = Site::new(broker.cluster(), 1).await;
    let endpoint = Endpoint::accepting().await;
    site.configure(&crate::delivery::hook(&endpoint, ""));
    site.produce(crate::delivery::numbered(0..1, 1)).await;
    let statuses = futures::future::join_all((0..6).map(|_| site.json(&["status"])));
    let (statuses, _) = tokio::join!(statuses, site.drain());
    assert!(statuses.iter().all(|rows| rows[0]["sink"] == "hook"));
    assert_eq!(endpoint.accepted_count(), 1);
}
