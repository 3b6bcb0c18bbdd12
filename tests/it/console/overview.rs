//! The overview: the deployment's state, and what the page says when it cannot know it.

use std::sync::atomic::Ordering::SeqCst;

use axum::http::StatusCode;
use serde_json::json;

use super::checks::*;
use crate::delivery::{hook, webhook};
use crate::support::*;

/// Waits until the totals give this figure for `Parked` or `Dead letters`.
async fn until_total(browser: &Browser, label: &str, figure: &str) {
    let totals = "[...document.querySelectorAll('.piles a')]";
    let text = json!(format!("{label}{figure}"));
    browser
        .until(&format!(
            "{totals}.some(link => link.textContent == {text})"
        ))
        .await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_operator_pauses_and_resumes_and_a_reader_sees_who_did() {
    let endpoint = Endpoint::accepting().await;
    let (site, _worker, api) = deployment(&hook(&endpoint, "")).await;
    let browser = signed_in(&api, "admin").await;
    until_state(&browser, "hook", "running").await;

    browser.click("Pause").await;
    browser.shows("Pause hook?").await;
    browser.click("Pause").await;
    until_state(&browser, "hook", "paused").await;
    assert_eq!(site.json(&["status"]).await[0]["state"], "paused");
    let focused = browser.eval("document.activeElement.ariaLabel").await;
    assert_eq!(focused, "Resume hook");

    browser.go("#token=reader-token").await;
    browser.shows("paused by admin").await;
    assert_eq!(buttons(&browser).await, json!(["hook webhook"]));

    browser.go("#token=admin-token").await;
    browser.click("Resume").await;
    browser.shows("Resume hook?").await;
    browser.click("Resume").await;
    until_state(&browser, "hook", "running").await;
    assert_eq!(site.json(&["status"]).await[0]["state"], "running");
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn the_counts_lead_to_parked_deliveries_and_to_the_letters_of_a_former_sink() {
    let refusing = Endpoint::start(|_| async { StatusCode::BAD_REQUEST }).await;
    let picky = Endpoint::start(|_| async { (StatusCode::NOT_FOUND, MARKUP) }).await;
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&hook(&refusing, ""));
    site.produce((0..2).map(|id| ("", event(id, "old", json!({})))))
        .await;
    site.drain().await;

    let route = "[[routes]]\ntype = 'new'\nto = 'picky'";
    site.configure(&[SERVER, &webhook("picky", &picky, ""), route].concat());
    let worker = site.worker();
    let browser = signed_in(&Api::of(&worker).await, "admin").await;
    until_state(&browser, "picky", "running").await;
    site.produce([("", event("n", "new", json!({})))]).await;
    until_total(&browser, "Dead letters", "2").await;
    until_total(&browser, "Parked", "1").await;
    browser.click("picky").await;
    browser.shows(MARKUP).await;
    assert_eq!(
        browser.eval("document.querySelector('main img')").await,
        json!(null)
    );
    assert_fits_every_screen(&browser, "overview-counts").await;

    browser.click("1 parked").await;
    browser.shows("1 parked delivery").await;
    assert_eq!(browser.eval("location.hash").await, "#/parked?sink=picky");
    browser.back().await;
    browser.click("2 dead letters of hook").await;
    until_rows(&browser, 2).await;
    assert_eq!(browser.eval("location.hash").await, "#/dead?sink=hook");
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn nothing_stays_green_while_the_worker_hangs_or_is_gone() {
    let endpoint = Endpoint::accepting().await;
    let (_site, mut worker, api) = deployment(&hook(&endpoint, "")).await;
    let browser = signed_in(&api, "admin").await;
    until_state(&browser, "hook", "running").await;
    let colour = |selector| format!("getComputedStyle(document.querySelector('{selector}')).color");
    let is_grey = format!("{} == {}", colour(".sink .badge"), colour(".heading p"));

    worker.signal("STOP");
    browser.shows("The worker does not answer").await;
    browser.until(&is_grey).await;

    worker.signal("CONT");
    browser.until(&format!("!({is_grey})")).await;

    worker.end("KILL").await;
    browser.shows("may no longer be true").await;
    browser.until(&is_grey).await;
    assert_fits_every_screen(&browser, "overview-stale").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn what_kafka_does_not_give_is_unknown_and_not_zero() {
    let endpoint = Endpoint::accepting().await;
    let mute_broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::new(Cluster::mock(), 1).await;
    site.cluster.brokers = mute_broker.local_addr().unwrap().to_string();
    site.configure(&[SERVER, &hook(&endpoint, "")].concat());
    let worker = site.worker();
    let browser = signed_in(&Api::listening(&worker).await, "admin").await;

    browser.shows("Kafka does not answer this worker").await;
    until_total(&browser, "Parked", "?").await;
    until_total(&browser, "Dead letters", "?").await;
    let lags = "[...document.querySelectorAll('.tile:nth-child(3) b, .gauge:last-of-type b')].map(lag => lag.innerText)";
    assert_eq!(browser.eval(lags).await, json!(["?", "?"]));
    assert_fits_every_screen(&browser, "overview-no-kafka").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromedriver and scripts/services"]
async fn a_worker_on_an_older_config_shows_the_deployment_and_says_so() {
    let endpoint = Endpoint::accepting().await;
    let (failing, fails) = Endpoint::switchable(StatusCode::UNAUTHORIZED, "").await;
    let site = Site::new(Cluster::real(), 2).await;
    let old_config = [SERVER, &hook(&endpoint, "")].concat();
    site.configure(&old_config);
    let old = site.worker();
    let browser = signed_in(&Api::of(&old).await, "admin").await;
    browser.shows("1 working").await;

    let route = "[[routes]]\ntype = '#'\nto = 'added'";
    site.configure(&[&old_config, &webhook("added", &failing, ""), route].concat());
    let _new = site.worker();
    for text in [
        "runs an older config",
        "2 workers",
        "1 standby",
        "1 on an older config",
    ] {
        browser.shows(text).await;
    }
    until_state(&browser, "added", "running").await;

    fails.store(true, SeqCst);
    site.produce((0..20).map(|id| (id, event(id, "order", json!({})))))
        .await;
    until_state(&browser, "added", "failing").await;
    browser.shows("401 Unauthorized").await;
    browser.shows("No route in this worker’s config").await;
    browser.click("2 workers").await;
    browser.shows(env!("CARGO_PKG_VERSION")).await;
    browser.shows("(older)").await;
    assert_fits_every_screen(&browser, "overview-older").await;
}
