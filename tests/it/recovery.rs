//! Dead letters and replays.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode};
use chrono::Utc;
use rdkafka::admin::AdminOptions;
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
use crate::jobs::{post, site_with_letters};
use crate::support::*;

async fn buggy_endpoint() -> (Endpoint, Arc<AtomicBool>) {
    Endpoint::switchable(StatusCode::BAD_REQUEST, "bug 4711").await
}

async fn dead_count(site: &Site, filters: &[&str]) -> usize {
    site.json(&[&["dead", "list"], filters].concat())
        .await
        .len()
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn one_command_delivers_exactly_the_refused_events_in_order_with_their_ids() {
    let (site, (endpoint, bug), other) = (
        Site::new(Cluster::real(), 3).await,
        buggy_endpoint().await,
        Endpoint::accepting().await,
    );
    site.configure(
        &(webhook("other", &other, "")
            + &hook(&endpoint, "")
            + "[[routes]]\ntype = '#'\nto = 'other'"),
    );
    let _worker = site.worker();
    for (numbers, has_bug) in [(0..100, false), (100..5100, true), (5100..5200, false)] {
        bug.store(has_bug, SeqCst);
        site.produce(numbered(numbers.clone(), 7)).await;
        until("the answers", || {
            endpoint.answered().len() == numbers.end as usize
        })
        .await;
    }
    let status = eventually("the commits", async || {
        Some(site.json(&["status"]).await).filter(|rows| rows.iter().all(|row| row["lag"] == 0))
    })
    .await;
    assert_eq!(
        (
            &status[0]["sink"],
            &status[0]["dead"],
            &status[0]["workers"]
        ),
        (&json!("hook"), &json!(5000), &json!(1))
    );
    assert_eq!(
        site.json(&["dead", "replay", "--sink", "hook", "--dry-run"])
            .await
            .len(),
        5000
    );
    assert_eq!(endpoint.answered().len(), 5200);

    let summary = site
        .json(&[
            "dead", "replay", "--sink", "hook", "--since", "2h", "--cause", "BUG 4711",
        ])
        .await;
    assert_eq!(
        summary,
        [json!({ "delivered": 5000, "refused": 0, "unrouted": 0 })]
    );
    assert_once_in_order(accepted_numbers(&endpoint)[200..].to_vec(), 100..5100, 7);
    let mut ids = std::collections::HashMap::new();
    for request in endpoint.answered() {
        assert_eq!(
            *ids.entry(request.id())
                .or_insert(request.headers["webhook-id"].clone()),
            request.headers["webhook-id"]
        );
    }
    assert_eq!(
        (dead_count(&site, &[]).await, other.accepted_count()),
        (0, 5200)
    );
}

#[tokio::test]
async fn a_letter_stays_until_it_is_delivered_or_dropped() {
    let (site, (endpoint, bug)) = (Site::new(Cluster::mock(), 1).await, buggy_endpoint().await);
    site.configure(&(hook(&endpoint, "") + "name = 'orders'"));
    bug.store(true, SeqCst);
    site.produce(numbered(0..6, 1)).await;
    site.drain().await;
    for (filter, count) in [
        (["--route", "orders"], 6),
        (["--route", "x"], 0),
        (["--until", "1h"], 0),
        (["--cause", "timeout"], 0),
    ] {
        assert_eq!(dead_count(&site, &filter).await, count, "{filter:?}");
    }
    let first = site.json(&["dead", "list"]).await[0]["id"]
        .as_str()
        .unwrap()[..10]
        .to_owned();
    let shown = site.run(&["dead", "show", &first]).await.succeeded().stdout;
    assert!(
        shown.contains("bug 4711") && shown.contains(r#""id":"0""#),
        "{shown}"
    );

    let again = site.run(&["dead", "replay"]).await;
    assert_eq!(
        (again.code, dead_count(&site, &[]).await),
        (Some(1), 6),
        "{again:?}"
    );
    assert_eq!(
        site.run(&["dead", "drop"]).await.code,
        Some(1),
        "dropping everything takes --all"
    );
    site.run(&["dead", "drop", &first]).await.succeeded();
    assert_eq!(
        site.activity("eventfan.delivery.dropped")[0]["data"]["event"]["id"],
        "0"
    );

    bug.store(false, SeqCst);
    let began = Instant::now();
    site.run(&["dead", "replay", "--rate", "5/s"])
        .await
        .succeeded();
    assert!(began.elapsed() > Duration::from_millis(750));
    assert_eq!(
        (accepted_numbers(&endpoint), dead_count(&site, &[]).await),
        (vec![1, 2, 3, 4, 5], 0)
    );
}

#[tokio::test]
async fn a_mended_config_gets_its_letters_through() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    let config = |field: &str| {
        hook(&endpoint, "")
            + &format!("[[routes]]\ntype = '#'\nto = 'hook'\nwith.path = '/{{{{data.{field}}}}}'\n")
    };
    site.configure(&config("number"));
    site.produce(numbered(7..8, 1).chain([(
        0,
        json!({ "id": 8, "kind": "shop.order", "payload": "{\"n\":8}" }),
    )]))
    .await;
    site.drain().await;
    assert_eq!(
        (endpoint.accepted_count(), dead_count(&site, &[]).await),
        (1, 2)
    );

    site.configure(&(config("n") + "[outbox]\ntype = 'kind'"));
    site.run(&["dead", "replay"]).await.succeeded();
    site.drain().await;
    let arrived: Vec<_> = endpoint
        .accepted()
        .iter()
        .map(|request| format!("{}{}", request.id(), request.uri))
        .collect();
    assert_eq!(arrived, ["7/", "7/7", "8/", "8/8"]);
    assert_eq!(dead_count(&site, &[]).await, 0);
}

#[tokio::test]
async fn a_letter_of_format_1_is_replayed() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&hook(&endpoint, ""));
    let id = "00000000000000000000000000000abc";
    let letter = json!({
        "version": 1, "id": id, "time": "2027-01-02T10:00:00Z", "cause": "400", "sink": "hook", "route": "#", "recipient": null,
        "attempts": 1, "case": null, "event": { "source": "/s", "id": "1", "type": "t" },
        "position": { "topic": site.topic, "partition": 0, "offset": 5, "timestamp": "2027-01-02T09:59:59Z" },
        "record": {
            "key": null, "value": { "base64": "AP8=" },
            "headers": [["ce_specversion", "1.0"], ["ce_id", "1"], ["ce_source", "/s"], ["ce_type", "t"], ["x", null]],
        },
    });
    site.cluster
        .produce(&format!("{}.dead", site.name), [(id, letter)])
        .await;
    site.run(&["dead", "replay"]).await.succeeded();
    let request = &endpoint.accepted()[0];
    assert_eq!(request.json()["data_base64"], "AP8=");
    assert!(
        request.headers["webhook-id"]
            .to_str()
            .unwrap()
            .ends_with(id)
    );
}

pub async fn produce_hours_ago(site: &Site, number: u64, hours: i64) {
    let value = event(number, "shop.order", Value::Null).to_string();
    let record = FutureRecord::to(&site.topic)
        .key("k")
        .payload(&value)
        .timestamp(Utc::now().timestamp_millis() - hours * 3_600_000);
    site.cluster.producer.send(record, PATIENCE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn replay_sends_a_time_range_beside_a_running_worker() {
    let (site, endpoint) = (
        Site::new(Cluster::real(), 2).await,
        Endpoint::accepting().await,
    );
    site.configure(&hook(&endpoint, ""));
    for (number, hours) in [(0, 9), (1, 5), (2, 8), (3, 4), (4, 1)] {
        produce_hours_ago(&site, number, hours).await;
    }
    let _worker = site.worker();
    until("the first deliveries", || endpoint.accepted_count() == 5).await;
    let range = ["replay", "--sink", "hook", "--since", "6h", "--until", "2h"];
    assert_eq!(
        site.json(&[&range[..], &["--dry-run"]].concat()).await,
        [json!({ "planned": 2 })]
    );
    assert_eq!(
        site.json(&range).await,
        [json!({ "delivered": 2, "refused": 0 })]
    );
    assert_eq!(accepted_numbers(&endpoint), [0, 1, 2, 3, 4, 1, 3]);
    let requests = endpoint.accepted();
    assert_eq!(
        requests[5].headers["webhook-id"],
        requests[1].headers["webhook-id"]
    );
}

#[tokio::test]
async fn a_letter_that_still_gets_a_500_does_not_keep_its_successors_from_a_replay() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let status = move |request: Request| {
        if !mended.load(SeqCst) {
            400
        } else if request.id() == "0" {
            500
        } else {
            200
        }
    };
    let endpoint = Endpoint::start(move |request| {
        std::future::ready(StatusCode::from_u16(status(request)).unwrap())
    })
    .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&hook(&endpoint, ""));
    site.produce(numbered(0..2, 1)).await;
    site.drain().await;
    is_mended.store(true, SeqCst);
    let summary = site.run(&["dead", "replay", "--json"]).await.json_lines();
    assert_eq!(
        summary,
        [json!({ "delivered": 1, "refused": 1, "unrouted": 0 })]
    );
    assert_eq!(
        (
            accepted_numbers(&endpoint),
            dead_count(&site, &["--cause", "500"]).await
        ),
        (vec![1], 1)
    );
}

#[tokio::test]
async fn a_letter_whose_route_is_gone_stays_and_takes_no_other_route() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&format!(
        "[[routes]]\ntype = '#'\nto = 'hook'\nwith.text = '{{{{nothing}}}}'\n{}",
        hook(&endpoint, "")
    ));
    site.produce(numbered(0..1, 1)).await;
    site.drain().await;
    site.configure(&hook(&endpoint, ""));
    assert_eq!(
        site.run(&["dead", "replay", "--json"]).await.json_lines()[0]["unrouted"],
        1
    );
    assert_eq!(
        (endpoint.accepted_count(), dead_count(&site, &[]).await),
        (1, 1)
    );
}

/// The ids of the letters, in their records' order.
async fn letter_ids(site: &Site) -> Vec<String> {
    let letters = site.json(&["dead", "list"]).await;
    let ids = letters.iter().map(|letter| letter["id"].as_str().unwrap());
    ids.map(str::to_owned).collect()
}

async fn replay_one(api: &Api, id: &str) -> Answered {
    post(api, &format!("/api/dead/{id}/replay"), json!({})).await
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_letter_that_several_people_replay_at_once_is_delivered_once() {
    let (site, _) = site_with_letters(1, 1, "").await;
    let release = CancellationToken::new();
    let gate = release.clone();
    let endpoint = Endpoint::start(move |_| gate.clone().cancelled_owned()).await;
    site.configure(&format!("{SERVER}{}", hook(&endpoint, "timeout = '2m'")));
    let (_one, first) = start(&site).await;
    let (_other, second) = start(&site).await;
    let id = letter_ids(&site).await.remove(0);
    let release_once_all_have_asked = async {
        eventually("three jobs", async || {
            first.get("/api/jobs").await.json()["jobs"].get(2).map(drop)
        })
        .await;
        release.cancel();
    };
    let (one, other, command, ()) = tokio::join!(
        replay_one(&first, &id),
        replay_one(&second, &id),
        site.json(&["dead", "replay"]),
        release_once_all_have_asked,
    );
    let mut statuses = [one.status, other.status];
    statuses.sort();
    let command_won = command[0]["delivered"] == 1;
    assert_eq!(statuses, [if command_won { 404 } else { 200 }, 404]);
    assert_eq!(endpoint.accepted_count(), 1);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn two_commands_with_no_worker_deliver_each_letter_once() {
    let (site, endpoint) = site_with_letters(60, 4, "").await;
    let command = ["dead", "replay", "--rate", "20/s"];
    let (one, other) = tokio::join!(site.json(&command), site.json(&command));
    let delivered = [one, other].map(|summary| summary[0]["delivered"].as_u64().unwrap());
    assert_eq!(delivered.iter().sum::<u64>(), 60);
    assert_once_in_order(accepted_numbers(&endpoint), 0..60, 4);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_letter_that_is_dropped_while_its_replay_waits_is_not_delivered() {
    for has_workers in [true, false] {
        let (site, _) = site_with_letters(4, 1, "").await;
        let (endpoint, is_busy) = Endpoint::switchable(StatusCode::TOO_MANY_REQUESTS, "").await;
        is_busy.store(true, SeqCst);
        site.configure(&format!("{SERVER}{}", hook(&endpoint, "")));
        let mut workers = Vec::new();
        if has_workers {
            workers.extend([start(&site).await, start(&site).await]);
        }
        let ids = letter_ids(&site).await;
        let drop_two = async {
            until("the first attempt", || !endpoint.answered().is_empty()).await;
            // One is being retried, and one waits behind it.
            let dropped = site.json(&["dead", "drop", &ids[0], &ids[2]]).await;
            assert_eq!(dropped, [json!({ "dropped": 2 })]);
            is_busy.store(false, SeqCst);
        };
        let (replayed, ()) = tokio::join!(site.run(&["dead", "replay"]), drop_two);
        assert!(
            replayed.stderr.contains("2 of the letters are not counted"),
            "{replayed:?}"
        );
        assert_eq!(replayed.succeeded().stdout, "Delivered and cleared 2.\n");
        assert_eq!(accepted_numbers(&endpoint), [1, 3]);
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_letter_does_not_overtake_an_earlier_one_of_its_key() {
    let (site, endpoint) = site_with_letters(5, 2, "").await;
    let (_worker, api) = start(&site).await;
    let ids = letter_ids(&site).await;
    let advice = format!("replay or drop {} first", &ids[0][..12]);
    replay_one(&api, &ids[4]).await.expect_error(409, &advice);

    let some = ["dead", "replay", &ids[1], &ids[2], &ids[3]];
    let rehearsal = site.run(&[&some[..], &["--dry-run"]].concat()).await;
    assert!(
        rehearsal.stdout.contains("Would replay 2.\n1 would stay"),
        "{rehearsal:?}"
    );
    let replayed = site.run(&some).await;
    assert_eq!(
        (replayed.code, &*replayed.stdout),
        (Some(1), "Delivered and cleared 2.\n")
    );
    assert!(replayed.stderr.contains(&advice), "{replayed:?}");

    let drop_first = api.request(Method::DELETE, &format!("/api/dead/{}", ids[0]));
    assert_eq!(
        Answered::to(drop_first).await.json(),
        json!({ "dropped": 1 })
    );
    for id in [&ids[2], &ids[4]] {
        let answer = replay_one(&api, id).await.json();
        assert_eq!(
            answer,
            json!({ "delivered": 1, "refused": 0, "unrouted": 0 })
        );
    }
    assert_eq!(accepted_numbers(&endpoint), [1, 3, 2, 4]);
}

#[tokio::test]
async fn a_case_orders_letters_whatever_their_records_keys() {
    let site = Site::new(Cluster::mock(), 1).await;
    let (endpoint, bug) = buggy_endpoint().await;
    site.configure(&(hook(&endpoint, "") + "[[cases]]\ntype = '#'\nkey = 'order'"));
    bug.store(true, SeqCst);
    site.produce(numbered(0..2, 2)).await;
    site.drain().await;
    bug.store(false, SeqCst);
    let replayed = site.run(&["dead", "replay", "--event", "1"]).await;
    assert!(replayed.stderr.contains("1 would overtake"), "{replayed:?}");
    site.run(&["dead", "replay", "--case", "order"])
        .await
        .succeeded();
    assert_eq!(accepted_numbers(&endpoint), [0, 1]);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_cleared_unreadable_record_stays_away_when_a_new_sink_reads_it() {
    let site = Site::new(Cluster::real(), 1).await;
    let endpoint = Endpoint::accepting().await;
    site.configure(&hook(&endpoint, ""));
    let row = json!({ "id": 8, "kind": "shop.order", "payload": "{}" });
    site.produce([("", "not an event".into()), ("", row.to_string())])
        .await;
    site.drain().await;
    let ids = letter_ids(&site).await;
    site.run(&["dead", "drop", &ids[0]]).await.succeeded();
    site.configure(&(hook(&endpoint, "") + "[outbox]\ntype = 'kind'"));
    site.run(&["dead", "replay"]).await.succeeded();
    site.drain().await;
    assert_eq!(endpoint.accepted_ids(), ["8"]);

    // With this config, the row is unreadable again, and so is its copy.
    let history = "[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nto = 'audit'\n";
    site.configure(&(hook(&endpoint, "") + history));
    site.drain().await;
    let standing = letter_ids(&site).await;
    assert!(
        standing.len() == 1 && !ids.contains(&standing[0]),
        "{standing:?}"
    );
    for (kind, offset) in [("dropped", 0), ("republished", 1)] {
        let notice = site.activity(&format!("eventfan.record.{kind}")).remove(0);
        let shown = site
            .run(&["audit", "show", notice["id"].as_str().unwrap()])
            .await;
        let step = format!("record {kind}  {}/0@{offset}, by ", site.topic);
        assert!(shown.stdout.contains(&step), "{shown:?}");
    }

    // Once Kafka no longer has the first record, nothing is kept about it.
    let mut first = TopicPartitionList::new();
    first
        .add_partition_offset(&site.topic, 0, Offset::Offset(1))
        .unwrap();
    let admin = site.cluster.admin();
    admin
        .delete_records(&first, &AdminOptions::new())
        .await
        .unwrap();
    let _worker = site.worker();
    let rows_about = |id: &str| {
        let mut rows = std::collections::BTreeMap::new();
        for record in site.cluster.read(&format!("{}.dead", site.name)) {
            let key = String::from_utf8(record.key().unwrap().into()).unwrap();
            rows.insert(key, record.payload().is_some());
        }
        rows.retain(|key, has_value| *has_value && key.contains(id));
        rows.len()
    };
    until("the marker's removal", || rows_about(&ids[0]) == 0).await;
    assert_eq!(
        rows_about(&ids[1]),
        2,
        "its marker, and the letter behind that"
    );
    assert_eq!(letter_ids(&site).await, standing);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_renamed_sink_keeps_the_letters_of_its_old_name() {
    let (site, _) = site_with_letters(3, 1, "").await;
    let (endpoint, bug) = buggy_endpoint().await;
    let crm = webhook("crm", &endpoint, "was = 'hook'");
    site.configure(&format!("{SERVER}{crm}[[routes]]\ntype = '#'\nto = 'crm'"));
    bug.store(true, SeqCst);
    site.produce(numbered(3..4, 1)).await;
    site.drain().await;
    bug.store(false, SeqCst);
    let (_worker, api) = start(&site).await;
    for name in ["crm", "hook"] {
        assert_eq!(dead_count(&site, &["--sink", name]).await, 4);
        let page = api.get(&format!("/api/dead?sink={name}")).await.json();
        assert_eq!(
            (&page["total"], &page["sinks"]),
            (&json!(4), &json!({ "crm": 4 }))
        );
    }
    assert_eq!(site.json(&["status"]).await[0]["dead"], 4);

    let ids = letter_ids(&site).await;
    replay_one(&api, &ids[3]).await.expect(409);
    let dropped = site
        .json(&["dead", "drop", "--sink", "crm", "--event", "1"])
        .await;
    assert_eq!(dropped, [json!({ "dropped": 1 })]);
    site.run(&["dead", "replay", "--sink", "crm"])
        .await
        .succeeded();
    assert_eq!(accepted_numbers(&endpoint), [0, 2, 3]);
    let first_id = endpoint.accepted()[0].headers["webhook-id"].clone();
    assert!(first_id.to_str().unwrap().ends_with(&ids[0]));
}
