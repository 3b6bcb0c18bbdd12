//! `POST /events`, its status URL, and waiting for a reply.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use rdkafka::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::support::*;

const WAIT: (&str, &str) = ("prefer", "respond-async, wait=100");

fn route(name: &str, endpoint: &Endpoint) -> String {
    format!(
        "[sinks.{name}]\nkind = 'webhook'\nurl = '{}'\n[[routes]]\ntype = '#'\nto = '{name}'\n",
        endpoint.url
    )
}

fn states(status: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    status["recipients"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| text(&one["sink"]) + " " + &text(&one["state"]))
        .collect()
}

#[tokio::test]
async fn every_mode_is_in_kafka_by_the_202_and_keyed_by_case() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}[[cases]]\ntype = 'order'\nkey = 'order/{{{{data.n}}}}'"
    ));
    let worker = site.worker();
    let api = Api::of(&worker).await;

    let exact =
        r#"{"specversion":"1.0","id":"1","source":"/s","type":"order","data":{"z":1.10, "n":7}}"#;
    let accepted = api
        .publish(&[("content-type", "application/cloudevents+json")], exact)
        .await
        .expect(202);
    assert_eq!(
        accepted.json()["status_url"],
        format!("{}{}", api.url, accepted.status_path())
    );
    let binary = [
        ("ce-specversion", "1.0"),
        ("ce-id", "2"),
        ("ce-source", "/s"),
        ("ce-type", "note"),
        ("ce-subject", "M%C3%BCller%20100%2525"),
        ("content-type", "text/plain"),
    ];
    api.publish(&binary, "hello").await.expect(202);
    let batch = json!([
        event(3, "order", json!({ "n": 8 })),
        event(4, "note", json!({}))
    ]);
    api.publish(
        &[("content-type", "application/cloudevents-batch+json")],
        batch,
    )
    .await
    .expect(202);

    let records = site.cluster.read(&site.topic);
    let keys: Vec<_> = records
        .iter()
        .map(|record| record.key_view::<str>().map(Result::unwrap))
        .collect();
    assert_eq!(
        keys,
        [
            Some("order/7"),
            Some("Müller 100%25"),
            Some("order/8"),
            None
        ]
    );
    assert_eq!(records[0].payload().unwrap(), exact.as_bytes());
    assert_eq!(
        serde_json::from_slice::<Value>(records[1].payload().unwrap()).unwrap()["data"],
        "hello"
    );
}

#[tokio::test]
async fn bad_requests_get_their_cause_and_publish_nothing() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(SERVER);
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let good = event(1, "a", json!({}));

    for (headers, body, status, cause) in [
        (&[][..], "{\"specversion\":".into(), 400, "line 1"),
        (&[], String::new(), 400, "no event"),
        (
            &[],
            json!({ "id": 1 }).to_string(),
            400,
            "`specversion` is missing",
        ),
        (
            &[],
            json!([good, { "specversion": "1.0" }]).to_string(),
            400,
            "element 2",
        ),
        (
            &[],
            event(1, "eventfan.approval.approved", json!({})).to_string(),
            400,
            "eventfan's own",
        ),
        (
            &[],
            Value::from(vec![good.clone(); 10_001]).to_string(),
            413,
            "10000 events",
        ),
        (
            &[("ce-id", "1")],
            "{}".into(),
            400,
            "`ce-specversion` is missing",
        ),
        (
            &[("prefer", "wait=soon")],
            good.to_string(),
            400,
            "whole seconds",
        ),
        (&[WAIT], json!([good, good]).to_string(), 400, "one event"),
        (
            &[("content-encoding", "gzip")],
            good.to_string(),
            415,
            "Content-Encoding",
        ),
    ] {
        api.publish(headers, body).await.expect_error(status, cause);
    }

    let mut socket = tokio::net::TcpStream::connect(api.url.trim_start_matches("http://"))
        .await
        .unwrap();
    let head = "POST /events HTTP/1.1\r\nhost: a\r\nauthorization: Bearer shop-token\r\ncontent-length: 9000000\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut start = [0; 12];
    socket.read_exact(&mut start).await.unwrap();
    assert_eq!(
        &start, b"HTTP/1.1 413",
        "the refusal does not wait for the body"
    );
    assert!(site.cluster.read(&site.topic).is_empty());
}

#[tokio::test]
async fn a_full_producer_gives_503() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(SERVER);
    let config = std::fs::read_to_string(site.dir.path().join("eventfan.toml")).unwrap();
    site.write(
        "eventfan.toml",
        &config.replace(
            "properties = {",
            "properties = { 'queue.buffering.max.kbytes' = 1,",
        ),
    );
    let worker = site.worker();
    let full = Api::of(&worker)
        .await
        .publish(&[], event(1, "a", "x".repeat(2000).into()))
        .await;
    assert_eq!(full.headers["retry-after"], "1");
    full.expect_error(503, "QueueFull");
}

#[tokio::test]
async fn the_first_route_with_a_reply_answers_and_only_its_caller_can_fetch_it() {
    let release = CancellationToken::new();
    let held = release.clone();
    let silent = Endpoint::accepting().await;
    let slow = Endpoint::start(move |request| {
        let held = held.clone();
        async move {
            held.cancelled().await;
            match request.id().as_str() {
                "invalid" => (StatusCode::UNPROCESSABLE_ENTITY, "no such card"),
                _ => (StatusCode::CREATED, r#"{"price":1.10}"#),
            }
        }
    })
    .await;
    let quick = Endpoint::start(|_| async { "noted" }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(
        &[
            SERVER,
            &route("silent", &silent),
            &route("slow", &slow),
            &route("quick", &quick),
        ]
        .concat(),
    );
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let shop = api.with_token("shop-token");

    let path = shop
        .publish(&[("prefer", "wait=1")], event(1, "a", json!({})))
        .await
        .expect(202)
        .status_path();
    let partly = ["silent done", "slow pending", "quick done"];
    eventually("two of three", async || {
        (states(&shop.get(&path).await.json()) == partly).then_some(())
    })
    .await;
    shop.get(&format!("{path}/reply")).await.expect(202);
    release.cancel();
    let late = Answered::to(
        shop.request(Method::GET, &format!("{path}/reply"))
            .header(WAIT.0, WAIT.1),
    )
    .await;
    assert_eq!(late.expect(200).body, r#"{"price":1.10}"#);
    assert_eq!(
        shop.settled(&path).await["recipients"][1]["reply"].to_string(),
        r#"{"price":1.10}"#
    );

    let for_others = api.get(&path).await.expect(200);
    assert!(for_others.json()["state"] == "done" && !for_others.body.contains("price"));
    api.get(&format!("{path}/reply")).await.expect(404);

    assert_eq!(
        shop.publish(&[WAIT], event(2, "a", json!({})))
            .await
            .expect(200)
            .body,
        r#"{"price":1.10}"#
    );
    let refused = shop
        .publish(&[WAIT], event("invalid", "a", json!({})))
        .await
        .expect(422);
    assert_eq!(refused.body, "no such card");
    assert_eq!(
        states(&shop.settled(&refused.status_path()).await),
        ["silent done", "slow dead", "quick done"]
    );

    let unwaited = api
        .publish(&[], event(3, "a", json!({})))
        .await
        .expect(202)
        .status_path();
    assert!(
        !api.settled(&unwaited).await.to_string().contains("price"),
        "nobody waited, so no reply is kept"
    );
    shop.get(&unwaited).await.expect(404);
}

#[tokio::test]
async fn a_status_expires() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!("{SERVER}keep_requests = '1s'"));
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let path = api
        .publish(&[], event(1, "a", json!({})))
        .await
        .expect(202)
        .status_path();
    eventually("the expiry", async || {
        (api.get(&path).await.status == 404).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_store_that_is_down_holds_up_no_caller_and_no_sink() {
    let store = Endpoint::start(|_| async { StatusCode::SERVICE_UNAVAILABLE }).await;
    let service = Endpoint::start(|_| async { "42" }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}[store]\nurl = '{}'\n{}",
        store.url,
        route("service", &service)
    ));
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let answered = api
        .publish(&[WAIT], event(1, "a", json!({})))
        .await
        .expect(200);
    assert_eq!(answered.body, "42");
    api.get(&answered.status_path()).await.expect(503);
}

#[tokio::test]
async fn a_webhook_that_feeds_the_input_does_not_loop() {
    let (site, port) = (Site::new(Cluster::mock(), 1).await, free_port());
    site.configure(&format!(
        "{}
        [sinks.back]
        kind = 'webhook'
        url = 'http://127.0.0.1:{port}/events'
        headers.authorization = 'Bearer shop-token'
        suppress_repeats = false
        [[routes]]
        type = '#'
        to = 'back'",
        SERVER.replace(":0", &format!(":{port}"))
    ));
    let worker = site.worker();
    let api = Api::of(&worker).await;
    api.publish(&[], event(1, "a", json!({}))).await.expect(202);
    eventually("the loop's end", async || {
        api.get("/api/dead")
            .await
            .body
            .contains("in a loop")
            .then_some(())
    })
    .await;
    assert_eq!(site.cluster.read(&site.topic).len(), 9);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn any_worker_answers_for_what_another_delivers() {
    let service = Endpoint::start(|request| async move {
        tokio::time::sleep(Duration::from_millis(50)).await;
        request.id()
    })
    .await;
    let site = Site::new(Cluster::real(), 2).await;
    site.configure(&format!(
        "{SERVER}
        [store]
        url = 'http://127.0.0.1:9200'
        {}
        [sinks.mail]
        kind = 'email'
        group = 'mail'
        url = 'smtp://127.0.0.1:1025'
        from = 'shop@example.com'
        [[routes]]
        type = '#'
        to = 'mail'
        with = {{ template = 'note', to = ['a-{1}@example.com', 'b-{1}@example.com'] }}",
        route("service", &service),
        site.name,
    ));
    site.write("templates/note/subject.hbs", "Note");
    site.write("templates/note/text.hbs", "Hello");
    let workers =
        ["mail", "service"].map(|sink| site.spawn(&mut site.command(&["run", "--only", sink])));
    let (front, back) = (Api::of(&workers[0]).await, Api::of(&workers[1]).await);

    let answered = front
        .publish(&[WAIT], event("seven", "a", json!({})))
        .await
        .expect(200);
    assert_eq!(answered.body, "seven");
    let status = back.settled(&answered.status_path()).await;
    assert_eq!(states(&status), ["service done", "mail done", "mail done"]);
    assert_eq!(
        status["recipients"][2]["recipient"],
        format!("b-{}@example.com", site.name)
    );

    drop(workers);
    for path in [
        format!("{}-*", site.name),
        format!("_index_template/{}-*", site.name),
    ] {
        front
            .client
            .delete(format!("http://127.0.0.1:9200/{path}"))
            .send()
            .await
            .unwrap();
    }
}
