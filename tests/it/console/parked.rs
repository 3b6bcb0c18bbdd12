//! The page of parked deliveries, and its API.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::checks::*;
use crate::delivery::hook;
use crate::support::*;

/// A deployment whose receiver fails every event until it is mended.
struct Backlog {
    site: Site,
    api: Api,
    crm: Endpoint,
    is_mended: Arc<AtomicBool>,
    worker: Process,
}

impl Backlog {
    /// Parks one event for each customer from 1 to 4, and a second one behind that of customer 4.
    async fn new() -> Self {
        let is_mended = Arc::new(AtomicBool::new(false));
        let flag = is_mended.clone();
        let crm = Endpoint::start(move |request: Request| {
            let cause = format!(
                "no account for {} {MARKUP}",
                request.json()["data"]["email"]
            );
            let refusal = (StatusCode::NOT_FOUND, cause).into_response();
            std::future::ready(if flag.load(SeqCst) {
                ().into_response()
            } else {
                refusal
            })
        })
        .await;
        let site = Site::new(Cluster::mock(), 1).await;
        let cases = "[[cases]]\ntype = '#'\nkey = 'user/{{data.email}}'\n";
        let route = hook(&crm, "") + "with.path = '/{{data.customer}}'";
        site.configure(&format!("{SERVER}{MASKED_HISTORY}{cases}{route}"));
        let signup = |(id, customer): (u8, u8)| {
            let data =
                json!({ "customer": customer, "email": format!("secret{customer}@example.com") });
            ("", event(format!("e{id}"), "signup", data))
        };
        site.produce([(1, 1), (2, 2), (3, 3), (4, 4), (5, 4)].map(signup))
            .await;
        let worker = site.worker();
        let api = Api::of(&worker).await;
        let backlog = Self {
            site,
            api,
            crm,
            is_mended,
            worker,
        };
        backlog.until_total(5).await;
        backlog
    }

    async fn until_total(&self, total: usize) {
        eventually(&format!("{total} parked deliveries"), async || {
            (self.api.get("/api/parked").await.json()["total"] == total).then_some(())
        })
        .await;
    }

    /// The data of the activity of this kind, oldest first.
    fn acts(&self, kind: &str) -> Vec<Value> {
        let events = self.site.activity(&format!("eventfan.parked.{kind}"));
        events
            .into_iter()
            .map(|mut event| event["data"].take())
            .collect()
    }
}

async fn post(api: &Api, path: &str) -> Answered {
    Answered::to(api.request(Method::POST, &format!("/api/parked/{path}"))).await
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_operator_gives_up_one_and_all_that_match_and_retries_the_rest() {
    let backlog = Backlog::new().await;
    let browser = signed_in(&backlog.api, "admin").await;
    browser.click("Parked").await;
    for text in [
        "5 parked deliveries",
        "next due",
        "waits for its turn",
        MARKUP,
    ] {
        browser.shows(text).await;
    }
    assert_fits_every_screen(&browser, "parked").await;

    browser.click("event e1").await;
    browser.shows("specversion").await;
    assert_fits_every_screen(&browser, "parked-open").await;
    browser.click("Give up").await;
    browser.shows("Give up this delivery?").await;
    browser.click("Give up").await;
    browser.shows("4 parked deliveries").await;

    browser.click("By event id").await;
    browser
        .fill("Case", &format!("user/secret4@example.com{ENTER}"))
        .await;
    browser.shows("2 parked deliveries").await;
    browser.click("Give up all").await;
    browser.shows("Give up 2 parked deliveries?").await;
    browser.click("Give up").await;
    browser.shows("No parked deliveries").await;

    browser.go("#/parked").await;
    browser.shows("2 parked deliveries").await;
    browser.click("Retry all").await;
    browser.shows("Asked the workers to try 2 deliveries").await;
    backlog.is_mended.store(true, SeqCst);
    post(&backlog.api, "retry").await.expect(200);
    browser.shows("Nothing waits for another attempt").await;
    let mut delivered = backlog.crm.accepted_ids();
    delivered.sort();
    assert_eq!(delivered, ["e2", "e3"]);

    let counts: Vec<_> = backlog
        .acts("give-up")
        .iter()
        .map(|act| act["count"].clone())
        .collect();
    assert_eq!(counts, [1, 2]);
    assert_eq!(
        backlog.acts("retry")[0],
        json!({ "actor": "admin", "count": 2, "sinks": ["hook"] })
    );
    browser.go("#/timeline?of=e1&source=/test").await;
    for step in ["asked to give up", "hook, by admin", "dead"] {
        browser.shows(step).await;
    }
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_reader_gets_no_controls_and_no_masked_value() {
    let backlog = Backlog::new().await;
    let browser = signed_in(&backlog.api, "reader").await;
    browser.click("Parked").await;
    browser.click("event e1").await;
    browser.shows("specversion").await;
    browser.shows("no account for").await;
    assert_eq!(buttons(&browser).await, json!(["Filter"]));
    assert_eq!(
        browser
            .eval("document.body.textContent.includes('secret')")
            .await,
        false
    );
}

#[tokio::test]
async fn a_renamed_sink_has_its_parked_deliveries_under_its_new_name() {
    let mut backlog = Backlog::new().await;
    assert!(backlog.worker.end("TERM").await.success());
    let site = &backlog.site;
    let config = std::fs::read_to_string(site.dir.path().join("eventfan.toml")).unwrap();
    let renamed = config
        .replace("[sinks.hook]", "[sinks.crm]\nwas = 'hook'")
        .replace("to = 'hook'", "to = 'crm'");
    site.write("eventfan.toml", &renamed);

    let listed = site.json(&["parked", "list", "--sink", "crm"]).await;
    let sinks: Vec<_> = listed.iter().map(|parked| &parked["sink"]).collect();
    assert_eq!(sinks, ["crm"; 5]);
}

#[tokio::test]
async fn the_api_filters_pages_masks_and_guards() {
    let backlog = Backlog::new().await;
    let operator = &backlog.api;
    let reader = operator.with_token("reader-token");
    let list = async |api: &Api, query: &str| {
        api.get(&format!("/api/parked?{query}"))
            .await
            .expect(200)
            .json()
    };
    let id = list(operator, "").await["parked"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();

    for api in [operator, &reader] {
        let page = list(api, "cause=NO ACCOUNT&skip=1&limit=2").await;
        let events: Vec<_> = page["parked"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| &one["event"]["id"])
            .collect();
        assert_eq!(events, ["e2", "e3"]);
        assert_eq!([&page["total"], &page["sinks"]["hook"]], [4, 5]);
        assert_eq!(
            list(api, &format!("id={id:.8}&sink=hook&route=%23&event=e1")).await["total"],
            1
        );
    }
    for query in ["cause=secret1", "case=user/secret1@example.com"] {
        assert_eq!(list(operator, query).await["total"], 1, "{query}");
        assert_eq!(list(&reader, query).await["total"], 0, "{query}");
    }

    post(&reader, "retry").await.expect(403);
    post(&reader, &format!("{id}/give-up")).await.expect(403);
    operator
        .with_token("shop-token")
        .get("/api/parked")
        .await
        .expect(403);
    operator
        .get("/api/parked?limit=1001")
        .await
        .expect_error(400, "at most 1000");
    post(operator, "give-up")
        .await
        .expect_error(400, "all=true");
    post(operator, "give-up?sink=hook&case=")
        .await
        .expect_error(400, "give a value");
    post(operator, "give-up?snik=hook")
        .await
        .expect_error(400, "snik");
    post(operator, "give-up?sink=hoop")
        .await
        .expect_error(400, "hook");
    post(operator, &format!("{id:.8}/give-up"))
        .await
        .expect(404);
    assert!(backlog.acts("give-up").is_empty());

    let asked = post(operator, "retry?case=user/secret1@example.com")
        .await
        .expect(200);
    assert_eq!(asked.json(), json!({ "asked": 1 }));
    let activity = json!(backlog.site.activity("eventfan.parked.retry")).to_string();
    assert!(
        activity.contains(&id) && !activity.contains("secret"),
        "{activity}"
    );

    post(operator, "give-up?all=true").await.expect(200);
    backlog.until_total(0).await;
}
