//! Walks through all pages, as somebody who tries `eventfan dev` would.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use super::checks::*;
use super::shop::Shop;
use crate::support::*;

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn the_printed_link_leads_to_the_flow_the_history_and_the_mail() {
    let (_shop, _dev, browser) = Shop::under_dev().await;
    assert_eq!(
        browser
            .eval("location.search + location.hash + document.cookie")
            .await,
        "#/overview"
    );
    browser.click("ledger").await;
    for text in [
        "when data.order > 0",
        "running",
        "2 dead letters",
        "books closed",
    ] {
        browser.shows(text).await;
    }
    browser
        .until("document.querySelectorAll('.wires path').length == 8")
        .await;
    assert_fits_every_screen(&browser, "dev").await;

    // By keyboard alone: to the history, into its search, and open the hit.
    browser.press("/").await;
    browser.shows("3 events").await;
    browser.press(&format!("/refund{ENTER}")).await;
    browser
        .until("document.querySelector('.summary h2')?.innerText == '1 event'")
        .await;
    browser.shows("order/1").await;
    assert_eq!(
        browser
            .eval("document.querySelectorAll('.bars a').length")
            .await,
        1
    );
    eventually("the focus to reach the hit", async || {
        browser.press(TAB).await;
        (browser
            .eval("document.activeElement.matches('.row summary')")
            .await
            == true)
            .then_some(())
    })
    .await;
    browser.press(ENTER).await;
    assert_faithful(&browser).await;

    browser.click("order/1").await;
    for step in [
        "shop.paid p1",
        "dead",
        "approval opened",
        "for kim@example.com",
    ] {
        browser.shows(step).await;
    }
    assert_fits(&browser).await;

    browser.click("Mailbox").await;
    browser.click(&format!("Refund {MARKUP}")).await;
    let paragraph = "document.querySelector('iframe')?.contentDocument.querySelector('p')";
    browser
        .until(&format!("{paragraph}?.textContent == {}", json!(MARKUP)))
        .await;
    assert_eq!(
        browser
            .eval(&format!("getComputedStyle({paragraph}).color"))
            .await,
        "rgb(1, 2, 3)"
    );
    assert_eq!(
        browser
            .eval("document.querySelector('iframe').sandbox.contains('allow-scripts')")
            .await,
        false
    );
    assert_fits(&browser).await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_operator_decides_replays_drops_and_sends() {
    let (shop, _dev, browser) = Shop::under_dev().await;
    browser.become_a_phone().await;
    browser.click("Approvals").await;
    assert_faithful(&browser).await;
    browser.fill("Reason", "the parcel was lost").await;
    browser.click("Approve").await;
    browser.shows("Approve order/1?").await;
    browser.click("Approve").await;
    browser.shows("Nothing waits for a decision").await;
    browser.click("Decided").await;
    browser.shows("the parcel was lost").await;

    browser
        .open(
            browser
                .eval("new URL('#/dead', location).href")
                .await
                .as_str()
                .unwrap(),
        )
        .await;
    browser.click("shop.paid").await;
    assert_faithful(&browser).await;
    browser.click("Drop").await;
    browser.shows("Drop this dead letter?").await;
    browser.click("Drop").await;
    browser.shows("1 dead letter").await;
    shop.is_mended.store(true, Relaxed);
    browser.click("shop.paid").await;
    browser.click("Replay").await;
    browser.shows("No dead letters").await;
    assert_eq!(shop.ledger.accepted_count(), 1);

    browser.click("Send").await;
    browser.fill("Type", "shop.paid").await;
    browser.fill("Data", "{ order: 3 }").await;
    browser.click("Send event").await;
    browser.shows("The data is not JSON").await;
    browser
        .fill("Data", &format!(r#"{{ "order": 3, "sum": {DIGITS} }}"#))
        .await;
    browser.click("Send event").await;
    browser.shows("shop.paid to ledger").await;
    assert_eq!(
        shop.ledger.accepted()[1].json()["data"].to_string(),
        format!(r#"{{"order":3,"sum":{DIGITS}}}"#)
    );
    assert_fits(&browser).await;
}
