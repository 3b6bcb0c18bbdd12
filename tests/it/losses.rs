//! Ways in which Kafka or a producer could make a worker lose or repeat events.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::StatusCode;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::delivery::{accepted_numbers, hook, numbered};
use crate::support::*;

async fn until_committed(site: &Site) {
    eventually("the commit", async || {
        (site.json(&["status"]).await[0]["lag"] == 0).then_some(())
    })
    .await;
}

/// A sink whose log is cut from 20 records to 10, after which `new_records` are written.
struct Victim {
    site: Site,
    endpoint: Endpoint,
    new_records: u64,
    /// Otherwise the election happens while no worker runs.
    is_running: bool,
    worker: Option<Process>,
}

async fn until_replicas_are(victims: &[Victim], leader: i32, in_sync: usize) {
    let client: BaseConsumer = victims[0].site.cluster.client().create().unwrap();
    for Victim { site, .. } in victims {
        until("the election", || {
            let metadata = client
                .fetch_metadata(Some(&site.topic), Duration::from_secs(2))
                .ok();
            let partition = metadata
                .as_ref()
                .and_then(|metadata| metadata.topics()[0].partitions().first());
            partition.is_some_and(|partition| {
                (partition.leader(), partition.isr().len()) == (leader, in_sync)
            })
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn after_an_unclean_election_a_sink_goes_on_where_the_log_was_cut() {
    // Commits and our own topics are made while there is one broker, which stays up.
    let steady = OwnServer::start("kafka", 4500).await;
    let mut victims = Vec::new();
    for (new_records, is_running) in [
        (30, true),
        (2, true),
        (10, true),
        (30, false),
        (2, false),
        (10, false),
    ] {
        let (site, endpoint) = (
            Site::new(steady.cluster(), 1).await,
            Endpoint::accepting().await,
        );
        site.configure(&hook(&endpoint, ""));
        site.drain().await;
        victims.push(Victim {
            site,
            endpoint,
            new_records,
            is_running,
            worker: None,
        });
    }
    let (leader, follower) = tokio::join!(steady.add_broker(4600), steady.add_broker(4700));
    for Victim { site, endpoint, .. } in &mut victims {
        site.topic += ".replicated";
        let topic = NewTopic::new(&site.topic, 1, TopicReplication::Variable(&[&[4600, 4700]]));
        let topic = topic.set("unclean.leader.election.enable", "true");
        site.cluster
            .admin()
            .create_topics([&topic], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        site.configure(&hook(endpoint, ""));
    }
    until_replicas_are(&victims, 4600, 2).await;
    for Victim { site, .. } in &victims {
        site.produce(numbered(0..10, 1)).await;
    }
    follower.stop().await;
    for victim in &mut victims {
        victim.site.produce(numbered(10..20, 1)).await;
        victim.site.drain().await;
        victim.worker = victim.is_running.then(|| victim.site.worker());
        if let Some(worker) = &victim.worker {
            worker.logs("the worker is running").await;
        }
    }

    leader.stop().await;
    follower.resume().await;
    until_replicas_are(&victims, 4700, 1).await;
    for Victim {
        site,
        endpoint,
        new_records,
        is_running,
        ..
    } in &victims
    {
        steady
            .cluster()
            .produce(&site.topic, numbered(20..20 + new_records, 1))
            .await;
        if *is_running {
            until("the new records", || {
                accepted_numbers(endpoint).contains(&(19 + new_records))
            })
            .await;
        } else {
            site.drain().await;
        }
        assert_eq!(
            accepted_numbers(endpoint),
            Vec::from_iter(0..20 + new_records),
            "running: {is_running}"
        );
        let gaps = eventually("the report", async || {
            Some(site.activity("eventfan.sink.gap")).filter(|gaps| !gaps.is_empty())
        })
        .await;
        assert_eq!(
            (
                gaps.len(),
                &gaps[0]["data"]["offset"],
                &gaps[0]["data"]["missed"]
            ),
            (1, &json!(10), &json!(10))
        );
    }

    // A clean election is no gap.
    leader.resume().await;
    until_replicas_are(&victims, 4700, 2).await;
    follower.stop().await;
    until_replicas_are(&victims, 4600, 1).await;
    for Victim {
        site,
        endpoint,
        new_records,
        ..
    } in &victims
    {
        steady
            .cluster()
            .produce(&site.topic, numbered(20 + new_records..21 + new_records, 1))
            .await;
        site.drain().await;
        assert_eq!(
            accepted_numbers(endpoint),
            Vec::from_iter(0..21 + new_records)
        );
        assert_eq!(site.activity("eventfan.sink.gap").len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn under_the_consumer_protocol_a_quiet_commit_outlives_a_restart() {
    let retention = "offsets.retention.minutes=1\noffsets.retention.check.interval.ms=500";
    let broker = OwnServer::start_with("kafka", 4800, retention).await;
    let (site, endpoint) = (
        Site::new(broker.cluster(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&format!(
        "properties.group.protocol = 'consumer'\n{}",
        hook(&endpoint, "")
    ));
    site.produce(numbered(0..3, 1)).await;
    let mut worker = site.worker();
    until_committed(&site).await;
    tokio::time::sleep(Duration::from_secs(61)).await;
    let while_running = site.json(&["status"]).await.remove(0);

    worker.end("TERM").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(site.json(&["status"]).await[0]["state"], "stopped");
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [0, 1, 2]);
    assert_eq!(
        (&while_running["state"], &while_running["workers"]),
        (&json!("running"), &json!(1))
    );
}

#[tokio::test]
async fn an_event_is_known_by_all_but_its_time() {
    let (site, endpoint) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::start(|_| async { StatusCode::BAD_REQUEST }).await,
    );
    site.configure(&hook(&endpoint, "suppress_repeats = false"));
    let variant = |attribute: &str, value: Value| {
        let mut event = event(1, "t", json!({ "amount": 1 }));
        event[attribute] = value;
        ("key", event)
    };
    site.produce([
        variant("time", json!("2027-01-01T00:00:00Z")),
        variant("time", json!("2027-01-01T00:00:05Z")),
        variant("data", json!({ "amount": 2 })),
        variant("type", json!("other")),
        variant("subject", json!("other")),
    ])
    .await;
    site.drain().await;
    let keys: Vec<_> = endpoint
        .answered()
        .iter()
        .map(|request| request.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys[0], keys[1]);
    assert_eq!(site.json(&["dead", "list"]).await.len(), 4);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn own_topics_that_would_lose_or_refuse_records_are_named() {
    for (suffix, settings, advice) in [
        ("dead", &[][..], "cleanup.policy to compact"),
        (
            "dead",
            &[("cleanup.policy", "compact,delete")],
            "cleanup.policy to compact",
        ),
        (
            "dead",
            &[("cleanup.policy", "compact"), ("max.message.bytes", "1000")],
            "max.message.bytes",
        ),
        (
            "activity",
            &[("cleanup.policy", "compact")],
            "cleanup.policy to delete",
        ),
    ] {
        let (site, endpoint) = (
            Site::new(Cluster::real(), 1).await,
            Endpoint::accepting().await,
        );
        site.configure(&hook(&endpoint, ""));
        let topic = format!("{}.{suffix}", site.name);
        site.cluster.create_topic(&topic, 1).await;
        site.cluster.set_topic(&topic, settings).await;
        for command in [["check", "--live"], ["run", "--drain"]] {
            let refused = site.run(&command).await;
            let output = format!("{}{}", refused.stdout, refused.stderr);
            assert!(
                refused.code == Some(1) && output.contains(&topic) && output.contains(advice),
                "{output}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn an_event_that_is_too_large_for_our_topics_blocks_nothing_and_is_kept_whole() {
    let (site, (endpoint, bug)) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::switchable(StatusCode::BAD_REQUEST, "").await,
    );
    let approval = "[sinks.review]\nkind = 'approval'\n[[routes]]\ntype = 'large'\nto = 'review'\n";
    site.configure(&(hook(&endpoint, "") + approval));
    for (suffix, policy) in [("dead", "compact"), ("activity", "delete")] {
        let topic = format!("{}.{suffix}", site.name);
        site.cluster.create_topic(&topic, 3).await;
        site.cluster
            .set_topic(&topic, &[("cleanup.policy", policy)])
            .await;
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || {
        (0..2 << 20)
            .map(|_| random.alphanumeric())
            .collect::<String>()
    };
    let events = [
        event(0, "large", json!({ "file": noise(), "by": "ann" })),
        event(noise(), "t", Value::Null),
    ];
    bug.store(true, SeqCst);
    site.produce(events.iter().map(|event| ("key", event)))
        .await;
    site.drain().await;
    let opened = site.activity("eventfan.approval.opened").remove(0)["data"].take();
    assert_eq!(
        opened["event"]["data"],
        json!({ "file": "[left out]", "by": "ann" })
    );
    assert_eq!(site.activity("eventfan.delivery.dead").len(), 2);

    bug.store(false, SeqCst);
    site.run(&["dead", "replay"]).await.succeeded();
    assert!(endpoint.accepted().iter().map(Request::json).eq(events));
    let records = site.cluster.read(&format!("{}.dead", site.name));
    let tombstones = records
        .iter()
        .filter(|record| rdkafka::Message::payload(*record).is_none());
    assert_eq!(
        tombstones.count() * 2,
        records.len(),
        "every piece is cleared"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_dead_topic_that_is_deleted_under_a_worker_is_reported() {
    let (site, endpoint) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::start(|_| async { StatusCode::BAD_REQUEST }).await,
    );
    site.configure(&(hook(&endpoint, "") + SERVER));
    site.produce(numbered(0..1, 1)).await;
    let worker = site.worker();
    until_committed(&site).await;
    let dead = format!("{}.dead", site.name);
    let created = site
        .cluster
        .admin()
        .describe_configs(
            &[rdkafka::admin::ResourceSpecifier::Topic(&dead)],
            &AdminOptions::new(),
        )
        .await;
    let size = created
        .unwrap()
        .remove(0)
        .unwrap()
        .get("max.message.bytes")
        .unwrap()
        .value
        .clone();
    assert_eq!(
        size.as_deref(),
        Some("8388608"),
        "managed clusters allow no more"
    );

    site.cluster.delete_topic(&dead).await;
    let lost = eventually("the report", async || {
        site.activity("eventfan.topic.lost").pop()
    })
    .await;
    assert_eq!(lost["data"]["topic"], dead);
    assert!(
        Api::of(&worker)
            .await
            .get("/metrics")
            .await
            .body
            .contains("eventfan_topics_lost_total 1")
    );
    site.produce(numbered(1..2, 1)).await;
    until_committed(&site).await;
    assert_eq!(site.json(&["dead", "list"]).await[0]["event"]["id"], "1");
}
