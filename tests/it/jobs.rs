//! Replays and drops as jobs of the deployment.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode};
use chrono::{TimeDelta, Utc};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
use crate::support::*;

const HISTORY: &str = "[sinks.audit]\nkind = 'audit'\nmask.drop = 'data.email'\n[[routes]]\ntype = '#'\nto = 'audit'\n";

/// A site whose sink `hook` has refused these numbered events, and would now take them.
pub async fn site_with_letters(count: u64, keys: u64, settings: &str) -> (Site, Endpoint) {
    let site = Site::new(Cluster::real(), 1).await;
    let (endpoint, bug) = Endpoint::switchable(StatusCode::BAD_REQUEST, "bug").await;
    bug.store(true, SeqCst);
    site.configure(&format!("{SERVER}{}", hook(&endpoint, "")));
    site.produce(numbered(0..count, keys)).await;
    site.drain().await;
    bug.store(false, SeqCst);
    site.configure(&format!("{SERVER}{}", hook(&endpoint, settings)));
    (site, endpoint)
}

pub async fn post(api: &Api, path: &str, body: Value) -> Answered {
    Answered::to(api.request(Method::POST, path).json(&body)).await
}

/// Gives the job's id.
async fn submit(site: &Site, command: &[&str]) -> String {
    let job = site.json(&[command, &["--no-wait"]].concat()).await;
    job[0]["id"].as_str().unwrap().into()
}

async fn until_state(api: &Api, id: &str, state: &str) -> Value {
    eventually(&format!("the job to be {state}"), async || {
        let job = api.get(&format!("/api/jobs/{id}")).await.json();
        (job["state"] == state).then_some(job)
    })
    .await
}

fn assert_repeats_keep_their_ids(endpoint: &Endpoint) {
    let mut ids = std::collections::HashMap::new();
    for request in endpoint.answered() {
        let id = &request.headers["webhook-id"];
        assert_eq!(ids.entry(request.id()).or_insert(id.clone()), id);
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_worker_runs_what_a_command_with_only_kafkas_variables_submits() {
    let (site, endpoint) = site_with_letters(3, 1, "headers.x-key = '${HOOK_KEY}'").await;
    let alone = site.run(&["dead", "replay"]).await;
    assert_eq!(alone.code, Some(2), "{alone:?}");
    assert!(alone.stderr.contains("HOOK_KEY"), "{alone:?}");
    assert!(site.json(&["jobs", "list"]).await.is_empty());

    let worker = site.spawn(site.command(&["run"]).env("HOOK_KEY", "the-workers-key"));
    Api::of(&worker).await;
    let replayed = site.run(&["dead", "replay"]).await.succeeded();
    assert_eq!(replayed.stdout, "Delivered and cleared 3.\n");
    let range = site
        .run(&["replay", "--sink", "hook", "--since", "1h"])
        .await;
    assert_eq!(range.succeeded().stdout, "Delivered 3 to hook.\n");
    assert_eq!(accepted_numbers(&endpoint), [0, 1, 2, 0, 1, 2]);
    assert_eq!(endpoint.accepted()[5].headers["x-key"], "the-workers-key");

    let listed = site.run(&["jobs", "list"]).await.succeeded().stdout;
    let rows: Vec<_> = listed.lines().skip(1).collect();
    assert!(rows[0].contains("done   3/3       replay --si"), "{listed}");
    assert!(
        rows[1].ends_with("done   3/3       dead replay"),
        "{listed}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn jobs_survive_the_death_of_their_worker_and_repeat_only_with_the_same_ids() {
    let (site, endpoint) = site_with_letters(100, 5, "").await;
    let (mut leader, _) = start(&site).await;
    let (mut heir, _) = start(&site).await;
    let (_last, api) = start(&site).await;
    let range = [
        "replay", "--sink", "hook", "--since", "1h", "--rate", "20/s",
    ];
    let letters = ["dead", "replay", "--rate", "20/s"];
    for (worker, command) in [(&mut leader, &letters[..]), (&mut heir, &range)] {
        let before = endpoint.accepted_count();
        let id = submit(&site, command).await;
        eventually("some saved progress", async || {
            let job = api.get(&format!("/api/jobs/{id}")).await.json();
            (job["handled"].as_u64() >= Some(20)).then_some(())
        })
        .await;
        worker.end("KILL").await;
        until_state(&api, &id, "done").await;

        let mut arrived = accepted_numbers(&endpoint).split_off(before);
        assert_eq!(arrived.iter().filter(|number| **number == 0).count(), 1);
        let mut seen = std::collections::HashSet::new();
        arrived.retain(|number| seen.insert(*number));
        assert_once_in_order(arrived, 0..100, 5);
    }
    assert_repeats_keep_their_ids(&endpoint);
    assert_eq!(api.get("/api/dead").await.json()["total"], 0);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_job_moves_to_the_newest_config_and_repeats_nothing() {
    let (site, old_endpoint) = site_with_letters(600, 7, "").await;
    let (_old, api) = start(&site).await;
    let range = [
        "replay", "--sink", "hook", "--since", "1h", "--rate", "50/s",
    ];
    let id = submit(&site, &range).await;
    until("the first calls", || old_endpoint.accepted_count() >= 5).await;

    // The job cannot end while the next worker starts, however long that takes.
    site.run(&["pause", "hook"]).await.succeeded();
    let new_endpoint = Endpoint::accepting().await;
    site.configure(&format!("{SERVER}{}", hook(&new_endpoint, "")));
    let _new = start(&site).await;
    site.run(&["resume", "hook"]).await.succeeded();
    let job = until_state(&api, &id, "done").await;
    assert_eq!(
        (&job["delivered"], &job["handled"]),
        (&json!(600), &json!(600))
    );
    assert!(new_endpoint.accepted_count() > 0);
    let arrived = [&old_endpoint, &new_endpoint]
        .map(accepted_numbers)
        .concat();
    assert_once_in_order(arrived, 0..600, 7);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_job_keeps_to_the_sinks_rate_beside_its_backlog_and_waits_out_a_pause() {
    let (site, endpoint) = site_with_letters(40, 40, "rate = 20").await;
    let _leader = start(&site).await;
    let (_other, api) = start(&site).await;
    let began = Instant::now();
    site.produce(numbered(40..100, 60)).await;
    let id = submit(&site, &["dead", "replay", "--rate", "1000/s"]).await;
    until_state(&api, &id, "done").await;
    until("the backlog", || endpoint.accepted_count() == 100).await;
    assert!(began.elapsed() > Duration::from_millis(4500));

    let id = submit(&site, &["replay", "--sink", "hook", "--since", "1h"]).await;
    until("the first call", || endpoint.accepted_count() > 100).await;
    post(&api, "/api/sinks/hook/pause", json!({}))
        .await
        .expect(200);
    until_state(&api, &id, "paused").await;
    // A pause holds for every worker within 2 s. Only time can show that no call comes.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let paused_at = endpoint.accepted_count();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(endpoint.accepted_count(), paused_at);
    let refused = site
        .run(&["replay", "--sink", "hook", "--since", "1h"])
        .await;
    assert!(refused.stderr.contains("`hook` is paused"), "{refused:?}");

    site.run(&["resume", "hook"]).await.succeeded();
    until_state(&api, &id, "done").await;
    assert_eq!(endpoint.accepted_count(), 200);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_backlog_on_its_own_worker_leaves_a_job_some_turns() {
    let (site, endpoint) = site_with_letters(40, 40, "rate = 20").await;
    site.produce(numbered(40..10_000, 1000)).await;
    let _worker = start(&site).await;
    until("the backlog", || endpoint.accepted_count() > 0).await;
    site.run(&["dead", "replay"]).await.succeeded();
    let arrived = accepted_numbers(&endpoint);
    let first = arrived.iter().position(|number| *number < 40).unwrap();
    let last = arrived.iter().rposition(|number| *number < 40).unwrap();
    // Equal shares make it 80.
    assert!((41..400).contains(&(last - first)), "{arrived:?}");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn ctrl_c_cancels_a_job_whoever_runs_it() {
    let (site, endpoint) = site_with_letters(3, 3, "").await;
    let mut workers = Vec::new();
    for delivered in [1, 2] {
        let mut command = site.spawn(&mut site.command(&["dead", "replay", "--rate", "1/h"]));
        until("a call", || endpoint.accepted_count() == delivered).await;
        assert_eq!(command.end("INT").await.code(), Some(1));
        let output = command.log();
        assert!(output.contains("Delivered and cleared 1."), "{output}");
        assert!(output.contains("error: cancelled by"), "{output}");
        assert_eq!(site.json(&["jobs", "list"]).await[0]["state"], "cancelled");
        assert_eq!(site.json(&["dead", "list"]).await.len(), 3 - delivered);
        workers.push(start(&site).await);
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_job_waits_for_a_worker_and_can_be_cancelled_meanwhile() {
    let (site, endpoint) = site_with_letters(2, 2, "").await;
    let unwanted = submit(&site, &["dead", "drop", "--all"]).await;
    let wanted = submit(&site, &["dead", "replay"]).await;
    let cancelled = site.run(&["jobs", "cancel", &unwanted]).await.succeeded();
    assert_eq!(
        cancelled.stdout,
        format!("Cancelled job {unwanted}, at 0 of 2.\n")
    );
    assert_eq!(site.json(&["jobs", "list"]).await[0]["state"], "waiting");

    // A letter that comes later is no part of it.
    let first = site.json(&["dead", "list"]).await.remove(0);
    let mut later = first.clone();
    later["id"] = json!("f".repeat(32));
    later["time"] = json!(Utc::now());
    let dead_topic = format!("{}.dead", site.name);
    site.cluster
        .produce(&dead_topic, [("f".repeat(32), later)])
        .await;

    let (_worker, api) = start(&site).await;
    until_state(&api, &wanted, "done").await;
    assert_eq!(endpoint.accepted_count(), 2);
    assert_eq!(site.json(&["dead", "list"]).await.len(), 1);
    for (id, complaint) in [(&*wanted, "already ended: done"), ("nope", "found no job")] {
        let refused = site.run(&["jobs", "cancel", id]).await;
        assert_eq!(refused.code, Some(1));
        assert!(refused.stderr.contains(complaint), "{refused:?}");
    }
}

#[tokio::test]
async fn the_api_and_the_history_tell_of_each_act_and_hide_what_is_masked() {
    let is_down = Arc::new(AtomicBool::new(false));
    let shared = is_down.clone();
    let endpoint = Endpoint::start(move |_| {
        let status = if shared.load(SeqCst) { 429 } else { 400 };
        std::future::ready((StatusCode::from_u16(status).unwrap(), "no bo@example.com"))
    })
    .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}{HISTORY}{}",
        hook(&endpoint, "timeout = '5s'")
    ));
    let signup = event(1, "signup", json!({ "email": "bo@example.com" }));
    site.produce([("", signup)]).await;
    site.drain().await;
    is_down.store(true, SeqCst);
    let (_worker, api) = start(&site).await;
    let reader = api.with_token("reader-token");

    let replay = json!({ "kind": "dead-replay", "filter": { "cause": "bo@example.com" } });
    let mut ids = Vec::new();
    for _ in 0..2 {
        let job = post(&api, "/api/jobs", replay.clone())
            .await
            .expect(202)
            .json();
        ids.push(job["id"].as_str().unwrap().to_owned());
    }
    let cancel = format!("/api/jobs/{}/cancel", ids[1]);
    post(&reader, &cancel, json!({})).await.expect(403);
    post(&reader, "/api/jobs", replay).await.expect(403);
    post(&api, &cancel, json!({})).await.expect(200);
    assert_eq!(
        until_state(&api, &ids[1], "cancelled").await["cancelled_by"],
        "admin"
    );
    post(&api, &cancel, json!({}))
        .await
        .expect_error(409, "already ended");

    let failed = until_state(&api, &ids[0], "failed").await;
    assert_eq!(failed["filter"]["cause"], "bo@example.com");
    assert!(
        failed["cause"]
            .as_str()
            .unwrap()
            .contains("takes no more: HTTP 429"),
        "{failed}"
    );
    let stories = eventually("the history", async || {
        let mut stories = Vec::new();
        for id in &ids {
            let story = site
                .run(&["audit", "show", &format!("job/{id}")])
                .await
                .stdout;
            stories.push(story.contains("job ended").then_some(story)?);
        }
        stories[1].contains("job cancelled").then_some(stories)
    })
    .await;
    let steps: Vec<_> = stories[1].lines().map(|line| &line[22..]).collect();
    let job = format!("{}: dead replay --cause [masked], by admin", ids[1]);
    let expected = [
        format!("job submitted  {job}"),
        format!("job cancelled  {job}"),
        format!("job ended      {job}, cancelled"),
    ];
    assert_eq!(steps, expected);
    assert!(
        stories[0].contains("failed, cause: some letters stay"),
        "{stories:?}"
    );
    for path in ["/api/jobs".into(), format!("/api/jobs/{}", ids[0])] {
        let seen = reader.get(&path).await.expect(200).body;
        assert!(seen.contains("429") && !seen.contains("bo@"), "{seen}");
    }
    let stored = site.run(&["audit", "search", "--json"]).await.succeeded();
    assert!(!stored.stdout.contains("bo@"), "{stored:?}");
}

#[tokio::test]
async fn the_api_refuses_a_job_that_makes_no_sense() {
    let site = Site::new(Cluster::mock(), 1).await;
    let endpoint = Endpoint::accepting().await;
    site.configure(&format!("{SERVER}{}", hook(&endpoint, "")));
    let (_worker, api) = start(&site).await;
    let faults = [
        ("dead-drop", json!({}), "set `all`"),
        ("dead-drop", json!({ "sink": "" }), "`sink` is empty"),
        ("dead-drop", json!({ "snik": "hook" }), "snik"),
        ("dead-replay", json!({ "sink": "hok" }), "hook"),
        ("dead-replay", json!({ "since": "soon" }), "not a time"),
        ("replay", json!({ "sink": "hok", "since": "1h" }), "hook"),
        ("replay", json!({ "sink": "hook" }), "since"),
        ("rewind", json!({}), "dead-replay"),
    ];
    for (kind, filter, complaint) in faults {
        let answer = post(&api, "/api/jobs", json!({ "kind": kind, "filter": filter })).await;
        answer.expect_error(400, complaint);
    }
    api.get("/api/jobs/nope").await.expect(404);
    post(&api, "/api/jobs/nope/cancel", json!({}))
        .await
        .expect(404);
    assert_eq!(api.get("/api/jobs").await.json(), json!({ "jobs": [] }));
}

#[tokio::test]
async fn a_job_of_format_1_is_listed_until_a_day_after_its_end() {
    let site = Site::new(Cluster::mock(), 1).await;
    let endpoint = Endpoint::accepting().await;
    site.configure(&format!("{SERVER}{}", hook(&endpoint, "")));
    for (id, hours) in [("old", 25), ("recent", 23)] {
        let time = Utc::now() - TimeDelta::hours(hours);
        let job = json!({
            "id": id, "actor": "ann", "submitted": time, "interval": null,
            "work": { "kind": "dead-drop", "filter": { "sink": "hook" } },
            "extent": { "total": 2, "held": 0, "sinks": ["hook"], "paused": [], "as_of": time, "stretches": [] },
            "ending": { "time": time, "is_cancelled": false, "progress": { "dropped": 2 } },
        });
        let value = json!({ "version": 1, "row": job }).to_string();
        let (topic, key) = (format!("{}.control", site.name), format!("job/{id}"));
        let row = FutureRecord::to(&topic)
            .partition(0)
            .key(&key)
            .payload(&value);
        site.cluster.producer.send(row, PATIENCE).await.unwrap();
    }
    assert_eq!(site.json(&["jobs", "list"]).await.len(), 2);
    let (_worker, api) = start(&site).await;
    eventually("the removal", async || {
        (api.get("/api/jobs/old").await.status == 404).then_some(())
    })
    .await;
    assert_eq!(until_state(&api, "recent", "done").await["dropped"], 2);
}

/// A receiver that refuses everything. While the gate is closed, it does not answer.
async fn refusing_behind_a_gate() -> (Endpoint, watch::Sender<bool>, watch::Receiver<usize>) {
    let (gate, is_open) = watch::channel(true);
    let (count, arrivals) = watch::channel(0);
    let endpoint = Endpoint::start(move |_| {
        count.send_modify(|count| *count += 1);
        let mut is_open = is_open.clone();
        async move {
            let _ = is_open.wait_for(|is_open| *is_open).await;
            StatusCode::BAD_REQUEST
        }
    });
    (endpoint.await, gate, arrivals)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_letter_that_is_refused_again_still_counts_for_the_jobs_that_wait() {
    let (endpoint, gate, mut arrivals) = refusing_behind_a_gate().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&format!("{SERVER}{}", hook(&endpoint, "")));
    site.produce(numbered(0..2, 1)).await;
    site.drain().await;
    let (_worker, api) = start(&site).await;
    let mut replay_the_first = async || {
        gate.send_replace(false);
        arrivals.mark_unchanged();
        submit(&site, &["dead", "replay", "--event", "0"]).await;
        arrivals.changed().await.unwrap();
    };

    replay_the_first().await;
    let same = submit(&site, &["dead", "replay", "--event", "0"]).await;
    let later = submit(&site, &["dead", "replay", "--event", "1"]).await;
    gate.send_replace(true);
    assert_eq!(until_state(&api, &same, "failed").await["refused"], 1);
    assert_eq!(until_state(&api, &later, "failed").await["held"], 1);

    replay_the_first().await;
    let dropping = submit(&site, &["dead", "drop", "--sink", "hook"]).await;
    gate.send_replace(true);
    assert_eq!(until_state(&api, &dropping, "done").await["dropped"], 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_sink_that_hangs_or_has_many_jobs_holds_up_no_other() {
    let (stuck, gate, _) = refusing_behind_a_gate().await;
    let (healthy, bug) = Endpoint::switchable(StatusCode::BAD_REQUEST, "bug").await;
    bug.store(true, SeqCst);
    let site = Site::new(Cluster::real(), 1).await;
    let sinks = webhook("a", &stuck, "timeout = '10m'") + &webhook("b", &healthy, "");
    site.configure(&format!(
        "{SERVER}{sinks}[[routes]]\ntype = '#'\nto = ['a', 'b']"
    ));
    site.produce(numbered(0..3, 3)).await;
    site.drain().await;
    bug.store(false, SeqCst);
    gate.send_replace(false);
    let (_worker, api) = start(&site).await;

    let both = submit(&site, &["dead", "replay"]).await;
    until("the healthy sink's letters", || {
        healthy.accepted_count() == 3
    })
    .await;
    gate.send_replace(true);
    until_state(&api, &both, "failed").await;

    gate.send_replace(false);
    for _ in 0..9 {
        submit(&site, &["dead", "replay", "--sink", "a", "--event", "0"]).await;
    }
    site.run(&["replay", "--sink", "b", "--since", "1h"])
        .await
        .succeeded();
    assert_eq!(healthy.accepted_count(), 6);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_filter_that_cannot_be_meant_is_refused() {
    let (site, endpoint) = site_with_letters(2, 2, "").await;
    let (_worker, api) = start(&site).await;
    assert_eq!(
        site.run(&["dead", "drop", "--cause", ""]).await.code,
        Some(2)
    );
    let drop = json!({ "kind": "dead-drop", "filter": { "sink": "hook", "case": "" } });
    post(&api, "/api/jobs", drop)
        .await
        .expect_error(400, "`case` is empty");
    assert_eq!(site.json(&["dead", "list"]).await.len(), 2);

    for (more, cause) in [
        (["--route", "typo"], "unknown route"),
        (["--until", "2h"], "later than"),
    ] {
        let refused = site
            .run(&[&["replay", "--sink", "hook", "--since", "1h"][..], &more].concat())
            .await;
        assert!(
            refused.code > Some(0) && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }
    assert_eq!(endpoint.accepted_count(), 0);
}
