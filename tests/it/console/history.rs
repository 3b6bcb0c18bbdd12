//! The history's search.

use serde_json::{Value, json};

use super::checks::*;
use crate::delivery::hook;
use crate::support::*;

/// A worker whose history has these events, and a browser on its history page.
async fn searching(events: Vec<Value>) -> (Site, Process, Browser) {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!("{SERVER}{MASKED_HISTORY}"));
    site.produce(events.iter().map(|event| ("", event))).await;
    let worker = site.worker();
    let api = Api::of(&worker).await;
    eventually("the events to be stored", async || {
        let counts = api.get("/api/audit/counts?activity=false").await.json();
        (counts["total"] == events.len()).then_some(())
    })
    .await;
    let browser = signed_in(&api, "reader").await;
    browser.go("#/history").await;
    (site, worker, browser)
}

/// Waits until the rows are those of these events.
async fn until_found(browser: &Browser, ids: &[&str]) {
    let shown = "[...document.querySelectorAll('.row > summary > .muted')].map(cell => cell.innerText).join()";
    browser
        .until(&format!("{shown} == {}", json!(ids.join(","))))
        .await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn it_takes_typed_dates_short_types_and_a_source() {
    let dated = |id, time| with_attribute(event(id, "shop.paid", json!({})), "time", time);
    let (_site, _worker, browser) = searching(vec![
        dated("early", "2025-03-01T14:30:00Z"),
        dated("late", "2025-03-01T15:30:00Z"),
        dated("future", "9999-01-01T00:00:00Z"),
        with_attribute(
            event("fresh", "com.example.OrderPlaced", json!({})),
            "source",
            "/till",
        ),
    ])
    .await;
    until_found(&browser, &["future", "fresh", "late", "early"]).await;
    browser.choose("Last 15 minutes").await;
    until_found(&browser, &["fresh"]).await;

    // There, 2 March begins between the early event and the late one.
    browser.move_to_time_zone("Asia/Tokyo").await;
    browser.choose("From and to").await;
    browser.fill("From", "2025-03-02").await;
    browser
        .fill("To", &format!("2025-03-02 01:00{ENTER}"))
        .await;
    until_found(&browser, &["late"]).await;
    assert_eq!(
        browser.eval("document.getElementById('from').value").await,
        "2025-03-02 00:00:00"
    );
    assert_fits_every_screen(&browser, "history").await;
    browser.fill("From", &format!("2025-02-31{ENTER}")).await;
    browser.shows("`2025-02-31` is not a time").await;

    for label in ["Type", "Words"] {
        browser.go("#/history").await;
        browser.click("Filters").await;
        browser.fill(label, &format!("OrderPlaced{ENTER}")).await;
        until_found(&browser, &["fresh"]).await;
    }

    browser.go("#/history?source=/till").await;
    until_found(&browser, &["fresh"]).await;
    let source = "document.getElementById('source')";
    assert_eq!(
        browser
            .eval(&format!("{source}.checkVisibility() && {source}.value"))
            .await,
        "/till"
    );
    browser.fill("Source", ENTER).await;
    until_rows(&browser, 4).await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn back_returns_to_the_same_rows_at_the_same_height() {
    let events = (0..70).map(|id| event(id, "shop.paid", json!({})));
    let (_site, _worker, browser) = searching(events.collect()).await;
    browser.shows("70 events").await;
    browser.click("Show older").await;
    until_rows(&browser, 70).await;
    browser.click("shop.paid").await;
    browser
        .eval("addEventListener('click', () => (window.leftAt = scrollY))")
        .await;
    browser.click("Timeline of this event").await;
    browser.shows("arrived").await;

    browser.back().await;
    until_rows(&browser, 70).await;
    browser.until("leftAt > 1000 && scrollY == leftAt").await;
    assert_eq!(
        browser.eval("document.activeElement.innerText").await,
        "Timeline of this event"
    );

    browser.fill("Words", &format!("nothing{ENTER}")).await;
    until_rows(&browser, 0).await;
    browser.back().await;
    until_rows(&browser, 70).await;
    assert_eq!(
        browser.eval("document.getElementById('text').value").await,
        ""
    );
    // Searching again asks afresh.
    browser.click("Search").await;
    until_rows(&browser, 50).await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_empty_answer_names_the_mask_that_may_be_why() {
    let data = json!({ "email": "Kim@example.com", "card": "4111" });
    let (_site, _worker, browser) = searching(vec![event("kim", "signup", data)]).await;
    browser
        .go("#/history?where=data.email=Kim@example.com")
        .await;
    until_found(&browser, &["kim"]).await;
    for (query, truth) in [
        ("where=data.card=4111", "does not keep data.card"),
        ("text=@example.com", "some values are masked"),
        ("type=other", "No events match"),
        (
            "where=data.email=kim@example.com",
            "keeps only a hash of data.email",
        ),
    ] {
        browser.go(&format!("#/history?{query}")).await;
        browser.shows(truth).await;
    }
    assert_fits_every_screen(&browser, "history-masked").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn without_an_audit_sink_it_says_that_nothing_is_kept() {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&format!(
        "{SERVER}{}",
        hook(&Endpoint::accepting().await, "")
    ));
    let worker = site.worker();
    let browser = signed_in(&Api::of(&worker).await, "reader").await;
    for page in ["#/history", "#/timeline?of=1&source=/test"] {
        browser.go(page).await;
        browser.shows("No history is kept").await;
    }
}
