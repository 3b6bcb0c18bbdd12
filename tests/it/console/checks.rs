//! What the tests of every page share.

use serde_json::{Value, json};

use crate::support::*;

pub const MARKUP: &str = "<img src=x onerror=document.title=1>";
pub const DIGITS: &str = "12345678901234567890.10";

/// Keeps every event. It hashes addresses and drops cards.
pub const MASKED_HISTORY: &str = "
[sinks.audit]
kind = 'audit'
mask = { drop = 'data.card', hash = 'data.email', key = 'sixteen-or-more-letters' }
[[routes]]
type = '#'
to = 'audit'
";

/// A browser that has signed in with the token of this name in [`SERVER`].
pub async fn signed_in(api: &Api, name: &str) -> Browser {
    let browser = Browser::start().await;
    browser
        .open(&format!("{}/#token={name}-token", api.url))
        .await;
    browser.shows("Sign out").await;
    browser
}

/// One ready worker with these sinks and routes.
pub async fn deployment(config: &str) -> (Site, Process, Api) {
    let site = Site::new(Cluster::mock(), 1).await;
    site.configure(&[SERVER, config].concat());
    let worker = site.worker();
    let api = Api::of(&worker).await;
    (site, worker, api)
}

/// Waits until the overview gives the sink this state.
pub async fn until_state(browser: &Browser, sink: &str, state: &str) {
    let badge = format!("document.querySelector('[data-sink={sink}] .badge')");
    browser
        .until(&format!("{badge}?.textContent == '{state}'"))
        .await;
}

/// Waits until the list has this many rows.
pub async fn until_rows(browser: &Browser, count: usize) {
    browser
        .until(&format!(
            "document.querySelectorAll('.rows .row').length == {count}"
        ))
        .await;
}

pub async fn buttons(browser: &Browser) -> Value {
    browser
        .eval("[...document.querySelectorAll('main button')].map(button => button.innerText)")
        .await
}

pub fn with_attribute(mut event: Value, name: &str, value: impl ToString) -> Value {
    event[name] = json!(value.to_string());
    event
}

/// Leaves the browser as a phone.
pub async fn assert_fits_every_screen(browser: &Browser, name: &str) {
    browser.become_a_desktop().await;
    assert_fits(browser).await;
    browser.keep_screenshot(&format!("{name}-desktop")).await;
    browser.become_a_phone().await;
    assert_fits(browser).await;
    browser.keep_screenshot(&format!("{name}-phone")).await;
}

/// The page shows the event's markup as text and its number in full, and would fit a phone.
pub async fn assert_faithful(browser: &Browser) {
    browser.shows(MARKUP).await;
    browser.shows(DIGITS).await;
    assert_eq!(
        browser
            .eval("document.querySelectorAll('main img').length")
            .await,
        0
    );
    assert_fits(browser).await;
}

pub async fn assert_fits(browser: &Browser) {
    assert_eq!(
        browser
            .eval("document.documentElement.scrollWidth <= innerWidth")
            .await,
        true
    );
    assert_eq!(browser.script_errors().await, Vec::<Value>::new());
}
