//! Tokens, probes, metrics, status and the dead-letter API.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::{Method, StatusCode};
use regex::Regex;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn tokens_allow_what_their_rights_say() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(SERVER);
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let (reader, shop) = (api.with_token("reader-token"), api.with_token("shop-token"));

    for open in ["/healthz", "/readyz", "/metrics"] {
        Answered::to(api.client.get(format!("{}{open}", api.url)))
            .await
            .expect(200);
    }
    let anonymous = Answered::to(api.client.get(format!("{}/api/status", api.url)))
        .await
        .expect(401);
    assert_eq!(anonymous.headers["www-authenticate"], "Bearer");
    api.with_token("admin-toke")
        .get("/api/status")
        .await
        .expect_error(401, "not known");
    assert_eq!(
        reader.get("/api/me").await.json(),
        json!({ "name": "reader", "can": ["read"] })
    );
    reader
        .publish(&[], event(1, "a", json!({})))
        .await
        .expect_error(403, "`publish`");
    for path in ["/api/status", "/api/dead", "/api/dead/1"] {
        shop.get(path).await.expect_error(403, "`read`");
    }
    for (method, path) in [
        (Method::DELETE, "/api/dead/1"),
        (Method::POST, "/api/dead/1/replay"),
    ] {
        Answered::to(reader.request(method, path))
            .await
            .expect_error(403, "`operate`");
    }
    api.get("/api/nothing").await.expect_error(404, "not found");
    api.get("/events").await.expect_error(405, "not allowed");
    api.get("/api/dead?limit=many")
        .await
        .expect_error(400, "limit");
    api.get("/api/dead?snik=crm")
        .await
        .expect_error(400, "did you mean `sink`");
    assert!(!worker.log().contains("-token"));
}

#[tokio::test]
async fn workers_with_no_server_table_share_a_host_and_make_their_own_tokens() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure("");
    let workers = [site.worker(), site.worker()];
    let (first, second) = (Api::of(&workers[0]).await, Api::of(&workers[1]).await);
    let token = Api::logged(&workers[0], "token").await;

    assert!(first.url != second.url && second.url.starts_with("http://127.0.0.1:"));
    assert_eq!(
        first
            .with_token(&token)
            .get("/api/me")
            .await
            .expect(200)
            .json()["name"],
        "local"
    );
    second.with_token(&token).get("/api/me").await.expect(401);
    assert_eq!(
        workers[0]
            .log()
            .lines()
            .filter(|line| line.contains(&token))
            .count(),
        1
    );

    site.configure(&format!(
        "[server]\nlisten = '{}'",
        first.url.trim_start_matches("http://")
    ));
    let clash = site.run(&["run"]).await;
    assert!(
        clash.code == Some(1) && clash.stderr.contains("server.listen"),
        "{clash:?}"
    );
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let site = Site::new(Cluster::mock(), 1).await;
    for (table, cause) in [
        (
            "[server]\ntokens.a = { token = '', can = 'read' }",
            "is empty",
        ),
        (
            "[server.tokens]\na = { token = 'x', can = 'read' }\nb = { token = 'x', can = 'read' }",
            "the same token",
        ),
        ("[server]\ntopic = 'other'", "not among `kafka.topics`"),
        ("[server]\npublic_url = 'example.com'", "https://"),
        (
            "[inputs.a]\nurl = 'amqp://localhost'\nqueue = []",
            "at least one queue",
        ),
        (
            "[inputs.a]\nurl = 'amqp://localhost'\nqueue = 'q'\ntype = 'eventfan.x'",
            "eventfan's own",
        ),
    ] {
        site.configure(table);
        let run = site.run(&["run"]).await;
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{run:?}");
    }
}

#[tokio::test]
async fn without_kafka_the_worker_is_alive_but_not_ready() {
    let site = Site::new(Cluster::mock(), 1).await;
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let kafka = format!(
        "[kafka]\nbrokers = '{}'\ntopics = 'in'",
        mute.local_addr().unwrap()
    );
    site.write("eventfan.toml", &format!("{kafka}{SERVER}"));
    let worker = site.worker();
    let api = Api::listening(&worker).await;

    api.get("/healthz").await.expect(200);
    api.get("/readyz").await.expect_error(503, "not ready");
    assert!(api.get("/metrics").await.body.contains("eventfan_ready 0"));
    assert_eq!(
        api.publish(&[], event(1, "a", json!({})))
            .await
            .expect(503)
            .headers["retry-after"],
        "1"
    );
}

#[tokio::test]
async fn dead_letters_are_counted_shown_replayed_and_dropped() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let crm = Endpoint::start(move |request| {
        let accepts = request.id() == "good" || mended.load(Relaxed);
        async move {
            if accepts {
                StatusCode::OK
            } else {
                StatusCode::BAD_REQUEST
            }
        }
    })
    .await;
    let down = Endpoint::start(|_| async { StatusCode::SERVICE_UNAVAILABLE }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        r#"{SERVER}
        [sinks]
        crm = {{ kind = 'webhook', url = '{}' }}
        down = {{ kind = 'webhook', url = '{}' }}
        [[routes]]
        name = 'say "all"'
        type = '#'
        to = ['crm', 'down']"#,
        crm.url, down.url
    ));
    site.produce(["good", "first", "second"].map(|id| ("", event(id, "a", json!({})))))
        .await;
    let worker = site.worker();
    let api = Api::of(&worker).await;

    let lines = [
        r#"eventfan_attempts_total{sink="crm",route="say \"all\"",verdict="done"} 1"#,
        r#"eventfan_dead_letters_total{sink="crm",route="say \"all\""} 2"#,
        r#"eventfan_dead_letters_standing{sink="crm"} 2"#,
        r#"eventfan_call_duration_seconds_count{sink="crm"} 3"#,
        r#"eventfan_parked{sink="down"} 3"#,
    ];
    let has_all = |text: &String| lines.iter().all(|line| text.contains(line));
    eventually("the metrics", async || {
        Some(api.get("/metrics").await.body).filter(has_all)
    })
    .await;
    api.get("/readyz").await.expect(200);
    eventually("a heartbeat with the same counts", async || {
        let sinks = api.get("/api/status").await.json()["sinks"].take();
        let is_counted = sinks[0]["dead"] == 2 && sinks[0]["routes"][0]["counts"]["reject"] == 2;
        (is_counted && sinks[1]["last_error"].as_str()?.contains("503")).then_some(())
    })
    .await;

    let page = api
        .get("/api/dead?sink=crm&limit=1&skip=1")
        .await
        .expect(200)
        .json();
    assert!(
        page["total"] == 2
            && page["dead"].as_array().unwrap().len() == 1
            && page["dead"][0]["record"].is_null()
    );
    let all = api.get("/api/dead").await.json();
    let [first, second] =
        [0, 1].map(|place| format!("/api/dead/{}", all["dead"][place]["id"].as_str().unwrap()));
    assert!(
        api.get(&first).await.json()["record"]["value"]
            .as_str()
            .unwrap()
            .contains("specversion")
    );

    let replay = async || {
        Answered::to(api.request(Method::POST, &format!("{first}/replay")))
            .await
            .expect(200)
            .json()
    };
    assert_eq!(replay().await["refused"], 1);
    is_mended.store(true, Relaxed);
    assert_eq!(replay().await["delivered"], 1);
    Answered::to(api.request(Method::DELETE, &second))
        .await
        .expect(200);
    api.get(&second).await.expect(404);
    assert_eq!(api.get("/api/dead").await.json()["total"], 0);
    assert_eq!(
        site.activity("eventfan.delivery.dropped")[0]["data"]["actor"],
        "admin"
    );
    assert_eq!(crm.accepted_count(), 2);
}

#[tokio::test]
async fn alerts_dashboard_and_manual_name_only_metrics_that_exist() {
    let (site, hook) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&format!(
        "{SERVER}
        [inputs.orders]
        url = '{}'
        queue = 'orders'
        [sinks.signup]
        kind = 'approval'
        steps = [{{ decide = 'approve' }}]
        [[routes]]
        type = 'a'
        to = 'signup'",
        hook.url.replace("http", "amqp")
    ));
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let has_totals =
        |text: &String| text.contains("_standing") && text.contains("approvals_pending 0");
    let metrics = eventually("the totals", async || {
        Some(api.get("/metrics").await.body).filter(has_totals)
    })
    .await;

    let manual = include_str!("../../docs/metrics.md");
    let shipped = [
        include_str!("../../deploy/prometheus-alerts.yml"),
        include_str!("../../deploy/grafana-dashboard.json"),
        manual,
    ];
    for name in Regex::new("eventfan_[a-z_]+")
        .unwrap()
        .find_iter(&shipped.concat())
    {
        assert!(
            metrics.contains(name.as_str()),
            "{} is not served",
            name.as_str()
        );
    }
    for family in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(manual.contains(family), "{family} is not in the manual");
    }
}
