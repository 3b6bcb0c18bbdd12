//! The page of dead letters, and the filters that it shares with the API and the commands.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::checks::*;
use super::shop::Shop;
use crate::delivery::hook;
use crate::support::*;

/// Payments that the shop's ledger refuses.
fn payments(orders: Range<u32>) -> impl Iterator<Item = (&'static str, Value)> {
    orders.map(|order| {
        let paid = event(format!("p{order}"), "shop.paid", json!({ "order": order }));
        (
            "",
            with_attribute(paid, "subject", format!("{MARKUP} {order}")),
        )
    })
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn letters_show_their_names_and_are_found_by_each() {
    let shop = Shop::new(SERVER).await;
    let worker = shop.site.worker();
    let browser = signed_in(&Api::of(&worker).await, "admin").await;
    browser.go("#/dead").await;
    browser.shows("No dead letters").await;
    shop.site.produce(payments(1..4)).await;
    browser.shows("3 dead letters").await;
    let subject = format!("{MARKUP} 3");
    for name in ["event p1", "case order/2", &format!("subject {subject}")] {
        browser.shows(name).await;
    }
    assert_fits_every_screen(&browser, "dead").await;

    let searches = [
        ("Event id", "--event", "p1", "p1"),
        ("Case", "--case", "order/2", "p2"),
        ("Subject", "--subject", &subject, "p3"),
    ];
    for (label, option, value, id) in searches {
        browser.click("By event id").await;
        browser.fill(label, &format!("{value}{ENTER}")).await;
        until_rows(&browser, 1).await;
        browser.shows(&format!("event {id}")).await;

        let listed = shop.site.json(&["dead", "list", option, value]).await;
        let ids: Vec<_> = listed.iter().map(|letter| &letter["event"]["id"]).collect();
        assert_eq!(ids, [id]);
        browser.go("#/dead").await;
    }
    browser.click("shop.paid").await;
    browser.shows("specversion").await;
    assert_fits_every_screen(&browser, "dead-open").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn pages_lead_both_ways_and_an_emptied_one_gives_way_to_the_last() {
    let shop = Shop::new(SERVER).await;
    shop.site.produce(payments(1..102)).await;
    let worker = shop.site.worker();
    let browser = signed_in(&Api::of(&worker).await, "admin").await;
    browser.go("#/dead").await;
    browser.shows("101 dead letters, showing 1 to 50").await;
    browser.click("Next page").await;
    browser.shows("showing 51 to 100").await;
    browser.click("Next page").await;
    browser.shows("showing 101 to 101").await;

    browser.click("shop.paid").await;
    browser.click("Drop").await;
    browser.shows("Drop this dead letter?").await;
    browser.click("Drop").await;
    browser.shows("100 dead letters, showing 51 to 100").await;
    assert_eq!(browser.eval("location.hash").await, "#/dead?skip=50");
    browser.click("Previous page").await;
    browser.shows("showing 1 to 50").await;
    assert_fits(&browser).await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_old_letter_of_a_sink_that_is_gone_is_found_by_that_name() {
    let shop = Shop::new(SERVER).await;
    // As release 0.1 wrote it, with no subject.
    let letter = json!({
        "version": 1, "id": "0123456789abcdef0123456789abcdef", "time": "2026-01-01T00:00:00Z", "cause": "HTTP 400",
        "sink": "old-ledger", "route": "book", "recipient": null, "attempts": 1, "case": null,
        "event": { "source": "/test", "id": "old", "type": "shop.paid" },
        "position": { "topic": shop.site.topic, "partition": 0, "offset": 0, "timestamp": null },
        "record": { "key": null, "headers": [], "value": event("old", "shop.paid", json!({})).to_string() },
    });
    let dead_topic = format!("{}.dead", shop.site.name);
    shop.site
        .cluster
        .produce(&dead_topic, [(letter["id"].as_str().unwrap(), &letter)])
        .await;
    shop.site.produce(payments(1..2)).await;
    let worker = shop.site.worker();
    let api = Api::of(&worker).await;
    api.get("/api/dead?sink=legder")
        .await
        .expect_error(400, "ledger");

    let browser = signed_in(&api, "admin").await;
    browser.go("#/dead").await;
    browser.shows("2 dead letters").await;
    browser.choose("old-ledger (not in the config)").await;
    until_rows(&browser, 1).await;
    browser.click("event old").await;
    browser.shows("specversion").await;
    browser.click("Drop").await;
    browser.shows("Drop this dead letter?").await;
    browser.click("Drop").await;
    browser.shows("None matches this filter").await;
}

#[tokio::test]
async fn a_reader_neither_sees_nor_finds_a_masked_case_or_subject() {
    let crm = Endpoint::start(|_| async { StatusCode::BAD_REQUEST }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    let cases = "[[cases]]\ntype = '#'\nkey = 'user/{{data.email}}'\n";
    let history = MASKED_HISTORY.replace("'data.card'", "'subject'");
    site.configure(&format!("{SERVER}{history}{cases}{}", hook(&crm, "")));
    let signup = event("s1", "signup", json!({ "email": "secret@example.com" }));
    site.produce([("", with_attribute(signup, "subject", "secret-7"))])
        .await;
    let worker = site.worker();
    let operator = Api::of(&worker).await;
    let reader = operator.with_token("reader-token");
    let total = async |api: &Api, query: &str| {
        api.get(&format!("/api/dead?{query}"))
            .await
            .expect(200)
            .json()["total"]
            .take()
    };
    eventually("the letter", async || {
        (total(&reader, "event=s1").await == 1).then_some(())
    })
    .await;

    for query in ["case=user/secret@example.com", "subject=secret-7"] {
        assert_eq!(total(&operator, query).await, 1, "{query}");
        assert_eq!(total(&reader, query).await, 0, "{query}");
    }
    let shown = reader.get("/api/dead").await.json()["dead"][0].take();
    let whole = reader
        .get(&format!("/api/dead/{}", shown["id"].as_str().unwrap()))
        .await
        .expect(200)
        .body;
    assert!(
        !format!("{shown}{whole}").contains("secret"),
        "{shown}{whole}"
    );
    let by_hash = format!("case={}", shown["case"].as_str().unwrap());
    assert_eq!(total(&reader, &by_hash).await, 1);
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn all_that_the_filter_matches_is_replayed_or_dropped_by_a_job() {
    let shop = Shop::new(SERVER).await;
    shop.site.produce(payments(1..61)).await;
    let worker = shop.site.worker();
    let api = Api::of(&worker).await;
    let browser = signed_in(&api, "admin").await;
    browser.go("#/dead").await;
    browser.shows("60 dead letters").await;
    shop.is_mended.store(true, Relaxed);

    let slow = ["dead", "replay", "--rate", "1/h", "--no-wait"];
    shop.site.run(&slow).await.succeeded();
    browser.shows("1 of 60 letters, 1 delivered").await;
    browser
        .until("document.querySelector('progress').value == 1")
        .await;
    assert_fits_every_screen(&browser, "dead-jobs").await;
    let reader = signed_in(&api, "reader").await;
    reader.go("#/dead").await;
    reader.shows("1 of 60 letters").await;
    reader.shows("59 dead letters").await;
    assert_eq!(buttons(&reader).await, json!(["Filter"]));
    browser.click("Cancel job").await;
    browser.shows("cancelled by admin").await;

    browser.go("#/dead?event=p7").await;
    browser.click("Drop all").await;
    browser.shows("Drop 1 dead letter?").await;
    browser.click("Drop").await;
    browser.shows("1 of 1 letters, 1 dropped").await;

    browser.go("#/dead").await;
    browser.click("Replay all").await;
    browser.shows("Replay 58 dead letters?").await;
    // A letter that comes after the count is no part of what is confirmed.
    shop.is_mended.store(false, Relaxed);
    shop.site.produce(payments(61..62)).await;
    browser.shows("59 dead letters").await;
    shop.is_mended.store(true, Relaxed);
    browser.click("Replay").await;
    browser.shows("58 of 58 letters, 58 delivered").await;
    until_rows(&browser, 1).await;
    assert_eq!(shop.ledger.accepted_count(), 59);
}
