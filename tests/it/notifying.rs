//! Lookups and mail to several people, through the worker.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Cluster, Endpoint, Site, event};

/// Sends orders of a gold customer on, with the customer's name.
fn enrich(site: &Site, crm: &Endpoint, out: &Endpoint, cache: &str) {
    let sinks = format!(
        "[sinks.crm]\nkind = 'webhook'\nurl = '{}'\n[sinks.out]\nkind = 'webhook'\nurl = '{}'",
        crm.url, out.url
    );
    let rest = r#"
        [lookups.customer]
        call = "crm"
        with = { method = "GET", path = "/customers/{{data.customer}}" }
        cache = "CACHE"

        [[routes]]
        type = "order"
        when = "data.total > 0 && lookups.customer.tier == 'gold'"
        to = "out"
        with.json = { id = "{{id}}", name = "{{lookups.customer.name}}" }"#;
    site.configure(&(sinks + &rest.replace("CACHE", cache)));
}

fn order(id: usize, customer: &str, total: u32) -> (usize, Value) {
    (
        id,
        event(id, "order", json!({ "customer": customer, "total": total })),
    )
}

fn customer(name: &str) -> String {
    json!({ "name": name, "tier": if name == "ada" { "gold" } else { "tin" } }).to_string()
}

#[tokio::test]
async fn a_lookup_is_fetched_once_and_only_when_it_is_needed() {
    let (site, out) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    let crm =
        Endpoint::start(async |request| customer(request.uri.path().rsplit('/').next().unwrap()))
            .await;
    enrich(&site, &crm, &out, "1h");
    site.produce(
        (0..40)
            .map(|id| order(id, ["ada", "bob"][id % 2], 5))
            .chain([order(40, "free", 0)]),
    )
    .await;
    site.drain().await;

    let mut asked: Vec<_> = crm
        .answered()
        .iter()
        .map(|request| request.uri.to_string())
        .collect();
    asked.sort();
    assert_eq!(asked, ["/customers/ada", "/customers/bob"]);
    assert_eq!(
        out.accepted()
            .iter()
            .map(|request| request.json()["name"].take())
            .collect::<Vec<_>>(),
        ["ada"; 20]
    );
}

#[tokio::test]
async fn a_reply_is_not_used_past_its_time() {
    let (site, out) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    let crm = Endpoint::start(async |_| customer("ada")).await;
    enrich(&site, &crm, &out, "1ns");
    site.produce((0..3).map(|id| ("one key", order(id, "ada", 5).1)))
        .await;
    site.drain().await;
    assert!(crm.answered().len() >= 3 && out.accepted_count() == 3);
}

#[tokio::test]
async fn a_failed_lookup_gives_the_delivery_its_verdict() {
    let (site, out, calls) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
        AtomicUsize::new(0),
    );
    let crm = Endpoint::start(move |request| {
        std::future::ready(match request.uri.path() {
            "/customers/bad" => (StatusCode::BAD_REQUEST, "no such id".into()),
            _ if calls.fetch_add(1, SeqCst) == 0 => {
                (StatusCode::SERVICE_UNAVAILABLE, String::new())
            }
            _ => (StatusCode::OK, customer("ada")),
        })
    })
    .await;
    enrich(&site, &crm, &out, "1h");
    site.produce([order(1, "ada", 5), order(2, "bad", 5)]).await;
    site.drain().await;

    assert_eq!(out.accepted_ids(), ["1"]);
    let dead = site.json(&["dead", "list"]).await;
    assert!(
        dead.len() == 1
            && dead[0]
                .to_string()
                .contains("lookups.customer: HTTP 400 Bad Request: no such id"),
        "{dead:?}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn each_recipient_of_a_lookup_has_a_mail_and_a_receipt_of_their_own() {
    let site = Site::new(Cluster::real(), 1).await;
    let [ann, bob] = ["ann", "bob"].map(|name| format!("{name}@{}.example", site.name));
    let members = json!([{ "email": ann, "locale": "de_DE" }, { "email": "not an address" }, { "email": bob }]);
    let directory = Endpoint::start(move |_| std::future::ready(members.to_string())).await;
    let rest = r#"
        [sinks.mail]
        kind = "email"
        url = "smtp://127.0.0.1:1025"
        from = "shop@example.com"

        [lookups.members]
        call = "directory"
        with.method = "GET"

        [[routes]]
        type = "order"
        to = "mail"
        with = { to = "lookups.members", template = "order", text = "Hello" }"#;
    site.configure(&format!(
        "[sinks.directory]\nkind = 'webhook'\nurl = '{}'{rest}",
        directory.url
    ));
    site.write("templates/order/subject.hbs", "Order {{id}}");
    site.write("templates/order/subject.de.hbs", "Bestellung {{id}}");
    site.produce([order(1, "ada", 5)]).await;
    site.drain().await;

    for (address, subject) in [(&ann, "Bestellung 1"), (&bob, "Order 1")] {
        let search = format!("http://127.0.0.1:8025/api/v1/search?query=to:{address}");
        let found: Value = reqwest::get(search).await.unwrap().json().await.unwrap();
        assert_eq!(
            (&found["messages_count"], &found["messages"][0]["Subject"]),
            (&json!(1), &json!(subject))
        );
    }
    let receipts = site.activity("eventfan.delivery.done");
    assert!(
        receipts.len() == 2
            && [ann, bob]
                .iter()
                .all(|address| json!(receipts).to_string().contains(address))
    );
    let dead = site.json(&["dead", "list"]).await;
    assert!(
        dead.len() == 1
            && dead[0]
                .to_string()
                .contains("`not an address` is not one email address"),
        "{dead:?}"
    );
}
