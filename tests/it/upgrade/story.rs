//! A deployment that is stopped with work of every kind unfinished, and then goes on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::StatusCode;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::approvals::{SEARCH_ENGINE, Store};
use crate::support::*;

const CONFIG: &str = include_str!("../../data/releases/eventfan.toml");
const EMAIL: &str = "mira@example.com";
const REPLY: &str = r#"{"stage": 2}"#;
const LISTINGS: [&[&str]; 3] = [
    &["audit", "search"],
    &["approvals", "list"],
    &["dead", "list"],
];

/// What the users of the stopped deployment hold.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    request_path: String,
    /// Those of the approvals that are still pending.
    callback_paths: Vec<String>,
    /// What each of [`LISTINGS`] printed.
    listings: Vec<Vec<Value>>,
}

pub struct Deployment {
    pub site: Site,
    store: Store,
    receiver: Endpoint,
    is_mended: Arc<AtomicBool>,
}

fn dated(id: &str, ty: &str, mut data: Value) -> Value {
    data["email"] = EMAIL.into();
    data["card"] = "4111111111111111".into();
    let mut event = event(id, ty, data);
    event["time"] = "2027-01-04T09:00:00Z".into();
    event
}

fn refunds() -> [Value; 3] {
    [
        dated("pending", "shop.refund.requested", json!({ "refund": 1 })),
        dated("failed", "shop.refund.requested", json!({ "refund": 2 })),
        dated("caseless", "shop.refund.other", json!({})),
    ]
}

fn answer(request: &Request, is_mended: bool) -> (StatusCode, &'static str) {
    match (request.uri.path(), request.id().as_str()) {
        ("/ask", _) => (StatusCode::ACCEPTED, ""),
        _ if is_mended => (StatusCode::OK, ""),
        ("/pay", _) | (_, "refused") => {
            (StatusCode::BAD_REQUEST, "no account for mira@example.com")
        }
        ("/orders", "stuck" | "half-done") => (StatusCode::INTERNAL_SERVER_ERROR, ""),
        _ => (StatusCode::OK, REPLY),
    }
}

impl Deployment {
    pub async fn new(site: Site, store: Store) -> Self {
        let is_mended = Arc::new(AtomicBool::new(false));
        let flag = is_mended.clone();
        let receiver =
            Endpoint::start(move |request| std::future::ready(answer(&request, flag.load(SeqCst))))
                .await;
        Self {
            site,
            store,
            receiver,
            is_mended,
        }
    }

    fn configure(&self, orders_route: &str) {
        let mut config = CONFIG
            .replace("${NAME}", &self.site.name)
            .replace("${BROKERS}", &self.site.cluster.brokers)
            .replace("${RECEIVER}", &self.receiver.url)
            .replace("${ORDERS_ROUTE}", orders_route);
        if self.store == Store::Search {
            config += &format!("[store]\nurl = '{SEARCH_ENGINE}'\n");
        }
        self.site.write("eventfan.toml", &config);
    }

    pub async fn leave_work_behind(&self) -> Notes {
        let site = &self.site;
        self.configure("orders");
        let orders = [
            ("first", "placed"),
            ("stuck", "placed"),
            ("half-done", "split"),
            ("refused", "placed"),
        ];
        site.produce(
            orders.map(|(id, what)| ("", dated(id, &format!("shop.order.{what}"), json!({})))),
        )
        .await;
        site.produce(refunds().map(|request| ("", request))).await;
        site.produce([("", "not json")]).await;

        let mut worker = site.worker();
        let api = Api::of(&worker).await;
        let posted = dated("posted", "shop.order.placed", json!({}));
        let request_path = api
            .publish(&[("prefer", "wait=60")], posted)
            .await
            .expect(200)
            .status_path();
        let mut callback_paths = Vec::new();
        for id in ["pending", "caseless", "failed"] {
            callback_paths.push(eventually("the ask", async || self.callback_path(id)).await);
        }
        approve(&api, &callback_paths.pop().unwrap()).await;
        eventually("the failure", async || {
            site.json(&["approvals", "list", "--state", "failed"])
                .await
                .pop()
        })
        .await;
        // A receipt may be written just before the stop, and the history must have that too.
        loop {
            self.until_backlogs_are([0, 2, 0, 0]).await;
            assert!(worker.end("TERM").await.success());
            if self.backlogs().await == [0, 2, 0, 0] {
                break;
            }
            worker = site.worker();
        }

        let mut listings = Vec::new();
        for command in LISTINGS {
            listings.push(site.json(command).await);
        }
        Notes {
            request_path,
            callback_paths,
            listings,
        }
    }

    pub async fn goes_on_from(&self, notes: &Notes) {
        let site = &self.site;
        // With its route renamed, a dead letter can be replayed only if it is known by its id.
        self.configure("renamed");
        self.is_mended.store(true, SeqCst);
        self.shows_what_was_stored(notes).await;

        // The producer sends the requests again, as one does after a crash.
        site.produce(refunds().map(|request| ("", request))).await;
        let mut worker = site.worker();
        let api = Api::of(&worker).await;
        assert_eq!(
            api.get(&format!("{}/reply", notes.request_path))
                .await
                .expect(200)
                .body,
            REPLY
        );
        assert_eq!(
            api.get(&notes.request_path).await.expect(200).json()["state"],
            "done"
        );
        self.until_backlogs_are([0; 4]).await;
        for path in &notes.callback_paths {
            approve(&api, path).await;
        }
        Answered::to(api.request(Method::POST, "/api/approvals/refund%2F2/retry"))
            .await
            .expect(200);
        assert!(worker.end("TERM").await.success());
        site.drain().await;
        site.run(&["dead", "replay", "--sink", "hook"])
            .await
            .succeeded();

        assert_eq!(self.ids_at("/orders"), ["half-done", "refused", "stuck"]);
        assert_eq!(self.ids_at("/pay"), ["caseless", "failed", "pending"]);
        assert!(
            self.ids_at("/stock").is_empty() && self.ids_at("/ask").is_empty(),
            "nothing finished is repeated"
        );
        let replayed = self
            .receiver
            .accepted()
            .into_iter()
            .find(|request| request.id() == "refused")
            .unwrap();
        assert_eq!(
            replayed.headers["webhook-id"],
            notes.listings[2][0]["id"].as_str().unwrap()
        );
        assert_eq!(
            site.json(&["approvals", "list", "--state", "applied"])
                .await
                .len(),
            3
        );
        site.drain().await;
        assert_eq!(
            site.json(&["audit", "search", "--activity", "false"])
                .await
                .len(),
            8
        );
    }

    async fn shows_what_was_stored(&self, notes: &Notes) {
        let site = &self.site;
        for (command, recorded) in LISTINGS.iter().zip(&notes.listings) {
            let listed = site.json(command).await;
            assert_eq!(listed.len(), recorded.len(), "{command:?}");
            for (now, then) in listed.iter().zip(recorded) {
                // A later release may add fields.
                for (name, value) in then.as_object().unwrap() {
                    assert_eq!(&now[name], value, "{name} in {command:?}");
                }
            }
        }
        assert_eq!(
            site.json(&["audit", "search", "--where", &format!("data.email={EMAIL}")])
                .await
                .len(),
            8
        );
        site.run(&["audit", "verify"]).await.succeeded();
        self.until_backlogs_are([0, 2, 0, 0]).await;
    }

    async fn until_backlogs_are(&self, wanted: [u64; 4]) {
        eventually("the commits", async || {
            (self.backlogs().await == wanted).then_some(())
        })
        .await;
    }

    /// Each sink's lag, and what is parked for it.
    async fn backlogs(&self) -> Vec<u64> {
        let rows = self.site.json(&["status"]).await;
        rows.iter()
            .map(|row| row["lag"].as_u64().unwrap() + row["parked"].as_u64().unwrap())
            .collect()
    }

    fn callback_path(&self, event_id: &str) -> Option<String> {
        let mut asks = self
            .receiver
            .answered()
            .into_iter()
            .map(|request| request.json());
        let ask = asks.find(|ask| ask["data"]["event"]["id"] == event_id)?;
        Some(
            url::Url::parse(ask["data"]["callback_url"].as_str()?)
                .unwrap()
                .path()
                .into(),
        )
    }

    fn ids_at(&self, path: &str) -> Vec<String> {
        let requests = self
            .receiver
            .answered()
            .into_iter()
            .filter(|request| request.uri.path() == path);
        let mut ids: Vec<_> = requests.map(|request| request.id()).collect();
        ids.sort();
        ids
    }
}

async fn approve(api: &Api, callback_path: &str) {
    Answered::to(
        api.request(Method::POST, callback_path)
            .json(&json!({ "decision": "approve" })),
    )
    .await
    .expect(200);
}
