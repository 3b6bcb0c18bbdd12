//! What a timeline says is still waiting.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::checks::*;
use crate::delivery::webhook;
use crate::support::*;

const ROUTES: &str = "
[[cases]]
type = 'order'
key = 'order/{{data.order}}'
[sinks.review]
kind = 'approval'
[[routes]]
type = 'order'
to = ['quick', 'picky', 'stopped', 'review']
[[routes]]
name = 'large'
type = 'order'
when = 'data.order > 100'
to = 'stopped'
with.path = '/large'
[[routes]]
name = 'cardless'
type = 'order'
when = '!has(data.card)'
to = 'quick'
with.path = '/cardless'
";

/// An order goes to a sink that takes it, one that fails, one that is paused, and an approval.
async fn with_one_order(history: &str) -> (Site, Process, Api) {
    let willing = Endpoint::accepting().await;
    let picky = Endpoint::start(|_| async {
        (
            StatusCode::NOT_FOUND,
            format!("no account for secret@example.com {MARKUP}"),
        )
    })
    .await;
    let sinks = [
        webhook("quick", &willing, ""),
        webhook("picky", &picky, ""),
        webhook("stopped", &willing, "paused = true"),
    ];
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!("{SERVER}{history}{}{ROUTES}", sinks.concat()));
    let worker = site.worker();
    let api = Api::of(&worker).await;
    let data = json!({ "order": 7, "card": "4111", "email": "secret@example.com" });
    site.produce([("", event("o7", "order", data))]).await;
    (site, worker, api)
}

/// What waits, once the failed delivery is parked.
async fn waiting(api: &Api, is_settled: impl Fn(&Value) -> bool) -> Value {
    eventually("the timeline", async || {
        let timeline = api
            .get("/api/audit/timeline?of=o7&waiting=true")
            .await
            .json();
        let waiting = &timeline["waiting"];
        (waiting["parked"][0].is_object() && is_settled(waiting)).then(|| waiting.clone())
    })
    .await
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn it_shows_what_is_parked_undecided_and_not_yet_delivered() {
    let history = "[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = '#'\nto = 'audit'\n";
    let (site, _worker, api) = with_one_order(history).await;
    let browser = signed_in(&api, "admin").await;
    browser.go("#/timeline?of=order/7").await;
    let names = "[...document.querySelectorAll('.waiting li > div')].map(item => item.innerText.split('\\n')[0]).join()";
    browser
        .until(&format!(
            "{names} == 'order o7 to picky,Approval at review,order o7 to stopped'"
        ))
        .await;
    for why in [MARKUP, "next due", "Waits for a decision", "state: paused"] {
        browser.shows(why).await;
    }
    assert_fits_every_screen(&browser, "timeline").await;

    site.run(&["parked", "give-up", "--all"]).await.succeeded();
    browser
        .until(&format!(
            "{names} == 'Approval at review,order o7 to stopped'"
        ))
        .await;
}

#[tokio::test]
async fn a_condition_on_a_masked_event_is_not_taken_for_true() {
    let (_site, _worker, api) = with_one_order(MASKED_HISTORY).await;
    let has_two = |waiting: &Value| {
        waiting["unconfirmed"]
            .as_array()
            .is_some_and(|all| all.len() == 2)
    };
    let waiting = waiting(&api.with_token("reader-token"), has_two).await;
    let summary = |one: &Value| json!([one["sink"], one["route"], one["conditional"]]);
    let unconfirmed: Vec<_> = waiting["unconfirmed"]
        .as_array()
        .unwrap()
        .iter()
        .map(summary)
        .collect();
    assert_eq!(
        json!(unconfirmed),
        json!([["quick", "cardless", true], ["stopped", "order", false]])
    );
    assert!(!waiting.to_string().contains("secret"), "{waiting}");
}

#[tokio::test]
async fn a_history_without_receipts_claims_no_delivery_is_missing() {
    let history = "[sinks.audit]\nkind = 'audit'\n[[routes]]\ntype = 'order'\nto = 'audit'\n";
    let (_site, _worker, api) = with_one_order(history).await;
    let waiting = waiting(&api, |_| true).await;
    assert_eq!(waiting["parked"][0]["sink"], "picky");
    assert_eq!(waiting.get("unconfirmed"), Some(&Value::Null));
}
