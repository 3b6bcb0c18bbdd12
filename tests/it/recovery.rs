//! Dead letters and replays.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use chrono::Utc;
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered, webhook};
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
