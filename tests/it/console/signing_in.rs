//! Tokens, their rights, and the frame around the pages.

use serde_json::json;

use super::checks::*;
use super::shop::Shop;
use crate::support::*;

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_token_that_only_reads_gets_no_controls() {
    let shop =
        Shop::new("[server]\nlisten = '127.0.0.1:0'\ntokens.kim = { token = 'only+looking-0123456789', can = 'read' }")
            .await;
    shop.site
        .produce(Shop::events().map(|event| ("", event)))
        .await;
    let (worker, browser) = (shop.site.worker(), Browser::start().await);
    let address = Api::listening(&worker).await.url;
    browser.open(&address).await;
    browser.fill("Token", &format!("a-wrong-one{ENTER}")).await;
    browser.shows("the token is not known").await;
    browser
        .open(&format!("{address}/#token=only+looking-0123456789"))
        .await;
    browser.shows("2 dead letters").await;
    assert_eq!(
        browser
            .eval("document.querySelector('nav').textContent")
            .await,
        "OverviewHistoryApprovalsParkedDead letters"
    );

    browser.click("2 dead letters").await;
    browser.shows("not replay or drop").await;
    browser.click("shop.paid").await;
    assert_faithful(&browser).await;
    assert_eq!(buttons(&browser).await, json!(["Filter"]));
    browser.click("Approvals").await;
    browser.shows("pending").await;
    assert_eq!(buttons(&browser).await, json!([]));

    browser.click("Sign out").await;
    browser.shows("Sign in").await;
    assert_eq!(browser.eval("localStorage.length").await, 0);
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn all_tabs_are_signed_in_and_out_together() {
    let shop = Shop::new(SERVER).await;
    let worker = shop.site.worker();
    let api = Api::of(&worker).await;
    let browser = signed_in(&api, "admin").await;
    let first = browser.tab().await;

    browser.open_tab(&format!("{}/#/dead", api.url)).await;
    browser.shows("No dead letters").await;
    browser
        .open(&format!("{}/#token=a-wrong-one", api.url))
        .await;
    browser.shows("the token is not known").await;
    browser.open_tab(&format!("{}/#/parked", api.url)).await;
    browser.shows("No parked deliveries").await;

    browser.click("Sign out").await;
    browser.switch_to(&first).await;
    browser.shows("Enter a token").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn curly_quotes_are_named_and_a_long_name_stays_on_one_line() {
    let name = "the-team-that-is-on-call-for-payments-".repeat(4);
    let shop = Shop::new(&format!(
        "{SERVER}tokens.{name} = {{ token = 'long-token', can = 'read' }}"
    ))
    .await;
    let (worker, browser) = (shop.site.worker(), Browser::start().await);
    browser.open(&Api::listening(&worker).await.url).await;
    browser.fill("Token", &format!("“long-token”{ENTER}")).await;
    browser.shows("The token has curly quotes in it").await;

    browser.fill("Token", &format!("long-token{ENTER}")).await;
    browser.shows("Lag, in records").await;
    assert_fits_every_screen(&browser, "long-name").await;
    let height = browser
        .eval("document.querySelector('header').offsetHeight")
        .await;
    assert!(height.as_u64().unwrap() < 70, "{height}");
    browser.click("Sign out").await;
    browser.shows("Enter a token").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_store_that_is_down_is_named_in_plain_words() {
    let store = Endpoint::start(|_| async { axum::http::StatusCode::SERVICE_UNAVAILABLE }).await;
    let shop = Shop::new(&format!("{SERVER}[store]\nurl = '{}'", store.url)).await;
    let worker = shop.site.worker();
    let browser = signed_in(&Api::listening(&worker).await, "admin").await;
    for page in ["#/history", "#/timeline?of=order/1", "#/approvals"] {
        browser.go(page).await;
        browser.shows("The store is not available").await;
    }
    assert_eq!(
        browser
            .eval("document.body.innerText.includes('503')")
            .await,
        false
    );
    browser.click("Details").await;
    browser.shows("503").await;
    assert_fits_every_screen(&browser, "store-down").await;
}
