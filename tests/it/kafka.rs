//! What only a real broker shows: groups, transactions, retention, logins and missing topics.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::delivery::{accepted_numbers, assert_once_in_order, hook, numbered};
use crate::recovery::produce_hours_ago;
use crate::support::*;

async fn site_with_hook(partitions: i32, settings: &str) -> (Site, Endpoint) {
    let (site, endpoint) = (
        Site::new(Cluster::real(), partitions).await,
        Endpoint::accepting().await,
    );
    site.configure(&hook(&endpoint, settings));
    (site, endpoint)
}

async fn remove_records_before(site: &Site, offset: i64) {
    let mut before = TopicPartitionList::new();
    before
        .add_partition_offset(&site.topic, 0, Offset::Offset(offset))
        .unwrap();
    site.cluster
        .admin()
        .delete_records(&before, &AdminOptions::new())
        .await
        .unwrap();
}

async fn gap(site: &Site) -> Value {
    eventually("the gap's announcement", async || {
        Some(site.activity("eventfan.sink.gap").pop()?["data"].clone())
    })
    .await
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn ten_rolling_restarts_under_load_repeat_nothing() {
    let slow = |request: Request| {
        tokio::time::sleep(Duration::from_millis(
            request.body.len() as u64 % 3 * 10 + fastrand::u64(..20),
        ))
    };
    let (site, endpoint) = (
        Site::new(Cluster::real(), 6).await,
        Endpoint::start(slow).await,
    );
    site.configure(&hook(&endpoint, "concurrency = 8"));
    let mut workers = [site.worker(), site.worker(), site.worker()];
    let mut produced = 0;
    for restart in 0..10 {
        site.produce(numbered(produced..produced + 1000, 200)).await;
        until("load", || endpoint.accepted_count() as u64 > produced + 300).await;
        produced += 1000;
        assert!(workers[restart % 3].end("TERM").await.success());
        workers[restart % 3] = site.worker();
        workers[restart % 3].logs("the worker is running").await;
    }
    until("every event", || {
        endpoint.accepted_count() as u64 >= produced
    })
    .await;
    site.drain().await;
    assert_once_in_order(accepted_numbers(&endpoint), 0..produced, 200);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn completions_beyond_a_stuck_event_survive_a_crash() {
    let stuck = async |request: Request| {
        if request.id() == "0" {
            std::future::pending().await
        }
    };
    let (site, endpoint) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::start(stuck).await,
    );
    let config = |endpoint| {
        format!(
            "properties.session.timeout.ms = 3000\n{}",
            hook(endpoint, "")
        )
    };
    site.configure(&config(&endpoint));
    site.produce(numbered(0..6000, 6000)).await;
    let mut worker = site.worker();
    until("the other events", || endpoint.accepted_count() == 5999).await;
    eventually("their commit", async || {
        (site.json(&["status"]).await[0]["lag"] == 1).then_some(())
    })
    .await;
    worker.end("KILL").await;

    let mended = Endpoint::accepting().await;
    site.configure(&config(&mended));
    site.drain().await;
    assert_eq!(mended.accepted_ids(), ["0"]);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_record_is_unfinished_until_kafka_takes_its_receipt() {
    let (site, endpoint) = site_with_hook(1, "").await;
    let activity = format!("{}.activity", site.name);
    let limit_receipts_to = async |bytes| {
        site.cluster
            .set_topic(&activity, &[("max.message.bytes", bytes)])
            .await
    };
    let (worker, lag) = (site.worker(), async || {
        site.json(&["status"]).await[0]["lag"].clone()
    });
    worker.logs("the worker is running").await;
    limit_receipts_to("100").await;
    site.produce(numbered(0..20, 20)).await;
    worker.logs("cannot write to the topic").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((endpoint.accepted_count(), lag().await), (20, json!(20)));

    limit_receipts_to("1000000").await;
    eventually("the commit", async || (lag().await == 0).then_some(())).await;
    assert_eq!(
        (
            endpoint.accepted_count(),
            site.activity("eventfan.delivery.done").len()
        ),
        (20, 20)
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_limit_on_writing_does_not_stop_reading() {
    let (site, endpoint) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    let limits = "properties = { message.max.bytes = 10_000_000, fetch.max.bytes = 100_000 }";
    site.configure(&format!("{limits}\n{}", hook(&endpoint, "")));
    site.produce([("key", event(0, "shop.order", json!("x".repeat(200_000))))])
        .await;
    site.drain().await;
    assert_eq!(endpoint.accepted_ids(), ["0"]);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn aborted_transactions_are_never_delivered_and_leave_no_lag() {
    let (mut site, endpoint) = site_with_hook(1, "").await;
    let producer: FutureProducer = site
        .cluster
        .client()
        .set("transactional.id", &site.name)
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    site.cluster.producer = producer.clone();
    for (numbers, commits) in [(0..3, false), (3..6, true), (6..9, false)] {
        producer.begin_transaction().unwrap();
        site.produce(numbered(numbers, 1)).await;
        if commits {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    eventually("the markers", async || {
        (site.json(&["status"]).await[0]["lag"] == 12).then_some(())
    })
    .await;
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [3, 4, 5]);
    assert_eq!(site.json(&["status"]).await[0]["lag"], 0);
    assert_eq!(
        site.json(&["replay", "--sink", "hook", "--since", "1h", "--dry-run"])
            .await,
        [json!({ "planned": 3 })]
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn retention_that_passes_a_stopped_sink_is_reported_with_its_size() {
    let (site, endpoint) = site_with_hook(1, "").await;
    site.produce(numbered(0..5, 1)).await;
    site.drain().await;
    site.produce(numbered(5..20, 1)).await;
    remove_records_before(&site, 17).await;
    assert!(
        site.drain()
            .await
            .stderr
            .contains("retention passed the sink: a gap of 12 records")
    );
    assert_eq!(accepted_numbers(&endpoint), [0, 1, 2, 3, 4, 17, 18, 19]);
    assert_eq!(gap(&site).await["missed"], 12);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn retention_that_passes_a_running_sink_is_reported_with_its_size() {
    let (site, (endpoint, is_down)) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::switchable(StatusCode::BAD_GATEWAY, "").await,
    );
    is_down.store(true, SeqCst);
    site.configure(&(hook(&endpoint, "") + SERVER));
    site.produce(numbered(0..9000, 100)).await;
    let worker = site.worker();
    Api::of(&worker)
        .await
        .until_metric("detached_partitions", "hook", 1.0)
        .await;
    remove_records_before(&site, 8000).await;
    is_down.store(false, SeqCst);
    let gap = gap(&site).await;
    let (read, missed) = (
        gap["offset"].as_u64().unwrap(),
        gap["missed"].as_u64().unwrap(),
    );
    assert_eq!(read + missed, 8000);
    until("the rest", || {
        endpoint.accepted_count() as u64 == 9000 - missed
    })
    .await;
    assert_once_in_order(
        accepted_numbers(&endpoint),
        (0..read).chain(8000..9000),
        100,
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_recreated_topic_is_reported_and_read_from_its_start_even_if_it_has_grown_longer() {
    let (site, endpoint) = site_with_hook(1, "").await;
    site.produce(numbered(0..5, 1)).await;
    let worker = site.worker();
    eventually("the commit", async || {
        (site.json(&["status"]).await[0]["lag"] == 0).then_some(())
    })
    .await;
    worker.signal("STOP");
    site.cluster.delete_topic(&site.topic).await;
    site.cluster.create_topic(&site.topic, 1).await;
    Cluster::real()
        .produce(&site.topic, numbered(5..20, 1))
        .await;
    worker.signal("CONT");
    worker.logs("the topic was recreated").await;
    // Until the worker notices, it may deliver some of the new topic's later records, which are then repeated.
    until("every event, in order", || {
        accepted_numbers(&endpoint).ends_with(&(5..20).collect::<Vec<_>>())
    })
    .await;
    assert_eq!(gap(&site).await["topic"], site.topic);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_new_sink_asks_before_it_delivers_old_records() {
    let (site, endpoint) = site_with_hook(1, "").await;
    for (number, hours) in [(0, 100), (1, 30), (2, 1)] {
        produce_hours_ago(&site, number, hours).await;
    }
    let asked = site.run(&["run", "--drain"]).await;
    assert!(
        asked.code == Some(1) && asked.stderr.contains(r#"set start = "earliest""#),
        "{asked:?}"
    );
    assert_eq!(site.json(&["status"]).await[0]["state"], "needs start");

    site.configure(&hook(
        &endpoint,
        &format!(
            "start = {:?}",
            chrono::Utc::now() - Duration::from_secs(50 * 3600)
        ),
    ));
    site.drain().await;
    site.configure(&hook(&endpoint, ""));
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [1, 2]);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_missing_input_topic_is_named_and_waited_for_while_own_topics_are_made() {
    let (site, endpoint) = (
        Site::new(Cluster::real(), 1).await,
        Endpoint::accepting().await,
    );
    let (port, dead) = (free_port(), format!("renamed.{}", site.name));
    site.configure(&format!(
        "dead_topic = '{dead}'\n[server]\nlisten = '127.0.0.1:{port}'\n{}",
        hook(&endpoint, "")
    ));
    site.cluster.delete_topic(&site.topic).await;
    let worker = site.worker();
    worker
        .logs(&format!("missing input topic `{}`", site.topic))
        .await;
    let readiness = async || {
        reqwest::get(format!("http://127.0.0.1:{port}/readyz"))
            .await
            .unwrap()
            .status()
    };
    assert_eq!(readiness().await, 503);

    site.cluster.create_topic(&site.topic, 1).await;
    site.produce(numbered(0..1, 1)).await;
    until("the event", || endpoint.accepted_count() == 1).await;
    eventually("readiness", async || {
        (readiness().await == 200).then_some(())
    })
    .await;
    let described = site
        .cluster
        .admin()
        .describe_configs(&[ResourceSpecifier::Topic(&dead)], &AdminOptions::new())
        .await;
    assert_eq!(
        described
            .unwrap()
            .remove(0)
            .unwrap()
            .get("cleanup.policy")
            .unwrap()
            .value
            .as_deref(),
        Some("compact")
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn hostile_records_become_dead_letters_and_the_stream_goes_on() {
    let (site, endpoint) = site_with_hook(1, "").await;
    site.produce([
        (0, "[".repeat(2_000_000)),
        (0, event(0, "big", "x".repeat(9 << 20).into()).to_string()),
    ])
    .await;
    let value = event(1, "odd.header", Value::Null);
    let script = format!(
        "echo '{value}' | kcat -P -b {} -t {} -k 0 -H \"$(printf 'bad\\377name')=x\"",
        site.cluster.brokers, site.topic
    );
    Finished::of(tokio::process::Command::new("sh").args(["-c", &script]))
        .await
        .succeeded();
    site.produce([(0, event(2, "large", "x".repeat(7 << 20).into()))])
        .await;
    site.drain().await;
    assert_eq!(accepted_numbers(&endpoint), [1, 2]);
    let letters = site.json(&["dead", "list"]).await;
    assert_eq!(letters.len(), 2);
    assert!(
        letters[1]["cause"]
            .as_str()
            .unwrap()
            .contains("over the limit")
            && letters[1]["record"]["value"].as_str().unwrap().len() > 9 << 20
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn tls_mutual_tls_and_every_sasl_mechanism_work() {
    let certs = services(0, &["certs"]).await;
    let issuer = Endpoint::start(async |request: Request| {
        assert_eq!(request.body, "grant_type=client_credentials");
        let now = chrono::Utc::now().timestamp();
        let [head, claims] = [
            json!({ "alg": "none" }),
            json!({ "sub": "eventfan", "iat": now, "exp": now + 600 }),
        ]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        axum::Json(json!({ "access_token": format!("{head}.{claims}."), "expires_in": 600 }))
    })
    .await;
    let sasl = |mechanism: &str, password: &str| {
        format!(
            "security.protocol = 'SASL_SSL'\nsasl.mechanism = '{mechanism}'\nsasl.username = 'eventfan'\nsasl.password = '{password}'"
        )
    };
    let oauth = format!(
        "\n[kafka.oauth]\ntoken_url = '{}'\nclient_id = 'eventfan'\nclient_secret = 'client-secret'",
        issuer.url
    );
    let logins = [
        (9093, "security.protocol = 'SSL'".into(), true),
        (
            9094,
            format!(
                "security.protocol = 'SSL'\nssl.certificate.location = '{certs}/client.pem'\nssl.key.location = '{certs}/client.key'"
            ),
            true,
        ),
        (9095, sasl("PLAIN", "eventfan-secret"), true),
        (9095, sasl("SCRAM-SHA-256", "eventfan-secret"), true),
        (9095, sasl("SCRAM-SHA-512", "eventfan-secret"), true),
        (
            9095,
            format!("security.protocol = 'SASL_SSL'\nsasl.mechanism = 'OAUTHBEARER'{oauth}"),
            true,
        ),
        (9095, sasl("PLAIN", "wrong-password"), false),
    ];
    for (port, login, is_valid) in logins {
        let (mut site, endpoint) = (
            Site::new(Cluster::real(), 1).await,
            Endpoint::accepting().await,
        );
        site.produce(numbered(0..1, 1)).await;
        site.cluster.brokers = format!("localhost:{port}");
        site.configure(&format!(
            "[kafka.properties]\nssl.ca.location = '{certs}/ca.pem'\n{login}\n{}",
            hook(&endpoint, "")
        ));
        let run = site.run(&["run", "--drain"]).await;
        assert_eq!(
            (run.code == Some(0), endpoint.accepted_count()),
            (is_valid, usize::from(is_valid)),
            "{login}: {}",
            run.stderr
        );
        assert!(
            is_valid
                || run
                    .stderr
                    .lines()
                    .last()
                    .unwrap()
                    .contains("Invalid username or password"),
            "{}",
            run.stderr
        );
        assert!(!run.stderr.contains("wrong-password"));
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn sigterm_exits_in_bounded_time_with_the_broker_gone_and_a_delivery_hanging() {
    let broker = OwnServer::start("kafka", 3100).await;
    let hang = async |request: Request| {
        if request.id() == "1" {
            std::future::pending().await
        }
    };
    let (site, endpoint) = (
        Site::new(broker.cluster(), 1).await,
        Endpoint::start(hang).await,
    );
    site.configure(&hook(&endpoint, "timeout = '1h'"));
    site.produce(numbered(0..2, 1)).await;
    let mut worker = site.worker();
    until("the first event", || endpoint.accepted_count() == 1).await;
    broker.stop().await;
    let began = Instant::now();
    assert!(worker.end("TERM").await.success());
    assert!(
        began.elapsed() < Duration::from_secs(32),
        "{:?}",
        began.elapsed()
    );
}
