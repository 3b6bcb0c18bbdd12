//! The overview's list of sinks, when there are many.

use serde_json::json;

use super::checks::*;
use crate::delivery::webhook;
use crate::support::*;

const SHOWN: &str =
    "[...document.querySelectorAll('.sink:not([hidden])')].map(row => row.dataset.sink)";

/// Sinks from `team-0` to `team-99`, of which `team-70` is paused.
fn hundred_sinks(endpoint: &Endpoint) -> String {
    let sink = |number| {
        let name = format!("team-{number}");
        let table = webhook(&name, endpoint, &format!("paused = {}", number == 70));
        format!("{table}[[routes]]\ntype = 'order'\nto = '{name}'\n")
    };
    (0..100).map(sink).collect()
}

async fn until_shown(browser: &Browser, names: &str) {
    browser.until(&format!("{SHOWN}.join() == '{names}'")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromedriver and scripts/services"]
async fn a_hundred_sinks_are_sorted_and_filtered_and_polls_disturb_nobody() {
    let endpoint = Endpoint::accepting().await;
    let site = Site::new(Cluster::real(), 1).await;
    site.configure(&[SERVER, &hundred_sinks(&endpoint)].concat());
    let worker = site.worker();
    let browser = signed_in(&Api::of(&worker).await, "admin").await;
    let pause = async |sink| site.run(&["pause", sink]).await.succeeded();
    browser.shows("99 running").await;
    browser
        .until(&format!(
            "{SHOWN}.slice(0, 4).join() == 'team-70,team-0,team-1,team-2'"
        ))
        .await;
    assert_eq!(
        browser.eval("document.querySelector('.flow')").await,
        json!(null)
    );
    assert_fits_every_screen(&browser, "overview-hundred").await;
    browser.become_a_desktop().await;

    // A row that is in view stays in its place when one from below it moves to the top.
    browser.click("team-50").await;
    browser.shows("Read by").await;
    let place =
        "Math.round(document.querySelector('[data-sink=team-50]').getBoundingClientRect().top)";
    let before = browser.eval(place).await.as_i64().unwrap();
    pause("team-90").await;
    until_state(&browser, "team-90", "paused").await;
    let after = browser.eval(place).await.as_i64().unwrap();
    assert!(before.abs_diff(after) <= 1, "from {before} to {after}");

    // A row that moves keeps the focus, and stays open.
    pause("team-50").await;
    browser.until(&format!("{SHOWN}[0] == 'team-50'")).await;
    let focused = "[document.activeElement.innerText, document.activeElement.ariaExpanded]";
    assert_eq!(
        browser.eval(focused).await,
        json!(["team-50 webhook", "true"])
    );

    browser.choose("In trouble").await;
    until_shown(&browser, "team-50,team-70,team-90").await;
    browser.fill("Name contains", "M-7").await;
    until_shown(&browser, "team-70").await;
    pause("team-71").await;
    until_shown(&browser, "team-70,team-71").await;
    browser.press("1").await;
    until_shown(&browser, "team-71").await;
    let link = browser.eval("location.hash").await;
    assert_eq!(link, "#/overview?name=M-71&state=trouble");
    browser.choose("failing").await;
    browser.shows("No sink matches this filter").await;

    browser.go("#/overview?name=9&state=paused").await;
    until_shown(&browser, "team-90").await;
}
