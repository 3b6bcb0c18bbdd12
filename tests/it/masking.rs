//! What is masked stays masked for whoever may only read: in the API, the log and the history.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::delivery::webhook;
use crate::support::*;

const EMAIL: &str = "Zoë+Secretive@example.com";
const NAME: &str = "O'Hidden \"Z\"\n von/Quux";
/// Every spelling of a masked value has one of these in it.
const TRACES: [&str; 2] = ["secretive", "hidden"];

const MASKS: &str = "
[sinks.audit]
kind = 'audit'
mask = { drop = '#.name', hash = '#.email', key = 'sixteen-or-more-letters' }
[[routes]]
type = '#'
to = 'audit'
";

fn person() -> Value {
    json!({ "email": EMAIL, "name": NAME, "plan": "gold" })
}

/// As receivers quote what they were sent. The last is cut off where the cause is.
fn echoes() -> String {
    let in_url = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("e", EMAIL)
        .append_pair("n", NAME)
        .finish();
    let twice_in_url: String = url::form_urlencoded::byte_serialize(in_url.as_bytes()).collect();
    let in_json = json!(person().to_string())
        .to_string()
        .replace('ë', "\\\\u00eb")
        .replace('/', "\\/");
    let in_html = "O&#39;Hidden &quot;Z&quot;&#xA; von/Quux";
    let start = format!(
        "{in_url} {twice_in_url} {in_json} {in_html} {}",
        NAME.replace('\n', "")
    );
    format!(
        "{start} {} {EMAIL}",
        "-".repeat(500 - start.chars().count() - 18)
    )
}

#[track_caller]
fn assert_is_masked(place: &str, text: &str) {
    assert!(
        !TRACES
            .iter()
            .any(|trace| text.to_lowercase().contains(trace)),
        "{place}: {text}"
    );
}

#[tokio::test]
async fn a_reader_sees_no_masked_value_and_an_operator_sees_the_original() {
    let crm = Endpoint::start(|_| async { (StatusCode::BAD_REQUEST, echoes()) }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}{MASKS}{}{}\
         [[cases]]\ntype = 'signup'\nkey = 'user/{{{{data.email}}}}'\n\
         [sinks.review]\nkind = 'approval'\nsteps = [{{ ask = 'desk', people = 'data.email' }}]\n\
         [[routes]]\ntype = 'signup'\nto = ['crm', 'review']",
        webhook("crm", &crm, ""),
        webhook("desk", &crm, ""),
    ));
    site.produce([(EMAIL, format!("{{ broken {}", person()))])
        .await;
    let worker = site.worker();
    let operator = Api::of(&worker).await;
    let request = operator
        .publish(&[], event(1, "signup", person()))
        .await
        .expect(202)
        .status_path();
    operator.settled(&request).await;
    let stalled = async || {
        operator.get("/api/approvals?state=stalled").await.json()["approvals"]
            .get(0)
            .cloned()
    };
    let approval = eventually("the approval", stalled).await;
    let is_stored = async || {
        operator
            .get("/api/audit/counts")
            .await
            .body
            .contains("approval.stalled")
            .then_some(())
    };
    eventually("its history", is_stored).await;

    let letters = operator.get("/api/dead").await.json()["dead"].take();
    assert_eq!(letters.as_array().unwrap().len(), 2);
    let mut originals = vec![
        "/api/dead".into(),
        "/api/approvals".into(),
        format!("/api/approvals/{}", approval["id"].as_str().unwrap()),
    ];
    originals.extend(
        letters
            .as_array()
            .unwrap()
            .iter()
            .map(|letter| format!("/api/dead/{}", letter["id"].as_str().unwrap())),
    );
    let reader = operator.with_token("reader-token");
    for path in &originals {
        assert!(operator.get(path).await.body.contains(EMAIL), "{path}");
        assert_is_masked(path, &reader.get(path).await.expect(200).body);
    }
    let status_page = url::Url::parse(approval["status_url"].as_str().unwrap()).unwrap();
    eventually("a heartbeat with the cause", async || {
        let status = reader.get("/api/status").await;
        status.body.contains("HTTP 400").then_some(())
    })
    .await;
    for path in [
        "/api/status",
        "/api/audit/search",
        &request,
        status_page.path(),
    ] {
        assert_is_masked(path, &reader.get(path).await.expect(200).body);
    }
    assert!(worker.log().contains("HTTP 400"));
    assert_is_masked("the log", &worker.log());
    assert!(
        reader.get(&originals[3]).await.body.contains("gold")
            || reader.get(&originals[4]).await.body.contains("gold")
    );
    assert_eq!(
        reader.get("/api/dead?cause=secretive").await.json()["total"],
        0,
        "a search tells nothing either"
    );
}

#[tokio::test]
async fn masks_reach_into_json_however_often_it_is_encoded() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(MASKS);
    let once = json!(person().to_string());
    let twice = json!(once.to_string());
    let payloads = [
        once.clone(),
        twice.clone(),
        json!({ "body": once }),
        json!([{ "body": twice }]),
    ];
    site.produce(
        payloads
            .into_iter()
            .enumerate()
            .map(|(id, data)| ("", event(id, "t", data))),
    )
    .await;
    site.drain().await;
    let history = site.run(&["audit", "search"]).await.succeeded().stdout;
    assert_is_masked("the history", &history);
    assert_eq!(history.matches("gold").count(), 4);
}

#[tokio::test]
async fn the_answer_to_a_batch_shows_no_value_of_any_of_its_events() {
    let crm =
        Endpoint::start(|request| async { (StatusCode::INTERNAL_SERVER_ERROR, request.body) })
            .await;
    let site = Site::new(Cluster::mock(), 1).await;
    let batching = webhook(
        "crm",
        &crm,
        "format = 'batch'\nbatch = 2\nlinger = '1m'\nretry_for = '0s'",
    );
    site.configure(&format!(
        "{MASKS}{batching}[[routes]]\ntype = '#'\nto = 'crm'"
    ));
    site.produce([
        ("", event(1, "t", json!({ "email": EMAIL }))),
        ("", event(2, "t", json!({ "name": NAME }))),
    ])
    .await;
    assert_is_masked("the log", &site.drain().await.stderr);
    let receipts = site
        .run(&["audit", "search", "--type", "eventfan.delivery.dead"])
        .await
        .succeeded()
        .stdout;
    assert_eq!(receipts.lines().count(), 2);
    assert_is_masked("the history", &receipts);
}

#[tokio::test]
async fn an_echo_of_base64_or_of_what_a_helper_wrote_is_masked() {
    let crm =
        Endpoint::start(async |request| (StatusCode::BAD_REQUEST, request.json().to_string()))
            .await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{MASKS}{}[[routes]]\ntype = 'whole'\nto = 'crm'\n\
         [[routes]]\ntype = 'helped'\nto = 'crm'\nwith.json = ['{{{{upper data.name}}}}', '{{{{number data.a.name 0}}}}']",
        webhook("crm", &crm, "")
    ));
    // {"name":"Hidden"}
    let encoded = "eyJuYW1lIjoiSGlkZGVuIn0=";
    let whole = json!({ "specversion": "1.0", "id": "1", "source": "/", "type": "whole", "data_base64": encoded });
    let helped = event(
        2,
        "helped",
        json!({ "name": "Straßmann", "a": { "name": 987_654_321 } }),
    );
    site.produce([("", whole), ("", helped)]).await;
    site.drain().await;

    let receipts = site.activity("eventfan.delivery.dead");
    let text = json!(receipts).to_string();
    assert_eq!(receipts.len(), 2);
    assert!(
        ![encoded, "STRASSMANN", "987,654"]
            .iter()
            .any(|trace| text.contains(trace)),
        "{text}"
    );
}
