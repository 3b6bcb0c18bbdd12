//! The overview's rates, and its charts of the last hour.

use chrono::{TimeDelta, Utc};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use super::checks::*;
use crate::delivery::{hook, webhook};
use crate::support::*;

/// Writes a point into the control table, as the leader would have done that long ago.
async fn write_point(site: &Site, age: TimeDelta, sinks: Value) {
    let topic = format!("{}.control", site.name);
    let key = format!("trend/aged-{}", age.num_seconds());
    let row =
        json!({ "version": 1, "row": { "time": Utc::now() - age, "sinks": sinks } }).to_string();
    let record = FutureRecord::to(&topic)
        .partition(0)
        .key(&key)
        .payload(&row);
    site.cluster.producer.send(record, PATIENCE).await.unwrap();
}

/// The text alternatives of the three charts in a part of the page.
async fn charts_in(browser: &Browser, selector: &str) -> [String; 3] {
    let charts = format!("document.querySelectorAll('{selector} [role=img]')");
    let labels = browser
        .eval(&format!("[...{charts}].map(chart => chart.ariaLabel)"))
        .await;
    serde_json::from_value(labels).unwrap()
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn the_charts_add_up_the_sinks_and_tell_a_gap_from_zero() {
    let endpoint = Endpoint::accepting().await;
    let (site, _worker, api) =
        deployment(&(webhook("other", &endpoint, "") + &hook(&endpoint, ""))).await;
    let browser = signed_in(&api, "reader").await;
    until_state(&browser, "hook", "running").await;
    assert_fits_every_screen(&browser, "overview-young").await;

    let hook = json!({ "rate": 2.0, "failures": 0.5, "lag": 40 });
    let other = json!({ "rate": 10.0, "failures": 0.0, "lag": 2 });
    write_point(&site, TimeDelta::minutes(40), json!({ "hook": hook })).await;
    write_point(
        &site,
        TimeDelta::minutes(20),
        json!({ "hook": hook, "other": other }),
    )
    .await;
    browser.shows("peak 42").await;

    let [rate, failures, lag] = charts_in(&browser, ".tiles").await;
    assert!(rate.starts_with("Deliveries / s, last 4"), "{rate}");
    assert!(rate.contains("peak 12. No data for "), "{rate}");
    assert!(failures.contains("peak 0.5."), "{failures}");
    assert!(lag.contains("peak 42."), "{lag}");
    let [rate, ..] = charts_in(&browser, "[data-sink=other]").await;
    assert!(rate.contains("lowest 0, peak 10."), "{rate}");

    // The first point leaves this sink out, so its line begins with one step at the floor. Then it breaks off.
    let line = "document.querySelector('[data-sink=other] .line').getAttribute('d')";
    let line = browser.eval(line).await;
    assert!(
        line.as_str().unwrap().starts_with("M0 100V100h1M"),
        "{line}"
    );
    assert_fits_every_screen(&browser, "overview-trend").await;
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_rate_passes_over_the_jumps_of_a_worker_that_goes_and_returns() {
    let endpoint = Endpoint::accepting().await;
    let (_site, _worker, api) = deployment(&hook(&endpoint, "")).await;
    let browser = signed_in(&api, "reader").await;

    // One worker makes 5 deliveries a second. The other has made 9,000, and is silent for two polls.
    let status_at = |second: u32| {
        let (state, earlier) = match second {
            4 | 5 => ("silent", 0),
            _ => ("working", 9000),
        };
        let counts =
            json!({ "done": 5 * second + earlier, "unavailable": 0, "retry": second, "reject": 0 });
        json!({
            "time": format!("2027-01-01T00:00:0{second}Z"),
            "workers": [{ "worker": "a", "state": "working" }, { "worker": "b", "state": state }],
            "sinks": [{ "name": "hook", "counts": counts }],
        })
    };
    let polls: Value = (0..8).map(status_at).collect();
    let rates = browser
        .eval(&format!(
            "import('/console/rates.js').then(module => {{
                const rates = new module.Rates();
                return {polls}.map(status => {{ rates.add(status); return rates.of('hook'); }});
            }})"
        ))
        .await;
    let too_early = vec![json!({ "rate": null, "failures": null }); 3];
    let steady = vec![json!({ "rate": 5, "failures": 1 }); 5];
    assert_eq!(rates, json!([too_early, steady].concat()));
}
