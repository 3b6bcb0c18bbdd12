//! The console, used in a browser.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::StatusCode;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=document.title=1>";
const DIGITS: &str = "12345678901234567890.10";

const FLOW: &str = r##"
[[cases]]
type = "shop.#"
key = "order/{{data.order}}"

[sinks.audit]
kind = "audit"

[sinks.ledger]
kind = "webhook"
url = "LEDGER"

[sinks.refunds]
kind = "approval"

[[routes]]
type = "#"
to = "audit"

[[routes]]
name = "book"
type = "shop.paid"
when = "data.order > 0"
to = "ledger"

[[routes]]
type = "shop.refund"
to = "refunds"
"##;

const MAIL: &str = r#"
[sinks.mail]
kind = "email"
url = "smtp://127.0.0.1:1"
from = "shop@example.com"

[[routes]]
type = "shop.refund"
to = "mail"
with = { template = "refund", to = "kim@example.com" }
"#;

/// A shop whose ledger refuses every payment until it is mended.
struct Shop {
    site: Site,
    ledger: Endpoint,
    is_mended: Arc<AtomicBool>,
}

impl Shop {
    async fn new(more_config: &str) -> Self {
        let is_mended = Arc::new(AtomicBool::new(false));
        let shared = is_mended.clone();
        let status = move || {
            if shared.load(Relaxed) {
                StatusCode::OK
            } else {
                StatusCode::UNPROCESSABLE_ENTITY
            }
        };
        let ledger = Endpoint::start(move |_| {
            std::future::ready((status(), format!("books closed {MARKUP}")))
        })
        .await;
        let site = Site::new(Cluster::mock(), 1).await;
        site.configure(&format!(
            "{}{more_config}",
            FLOW.replace("LEDGER", &ledger.url)
        ));
        Self {
            site,
            ledger,
            is_mended,
        }
    }

    fn events() -> [Value; 3] {
        let data = |order| json!({ "order": order, "note": MARKUP, "sum": DIGITS.parse::<Value>().unwrap() });
        [
            event("p1", "shop.paid", data(1)),
            event("p2", "shop.paid", data(2)),
            event("r1", "shop.refund", data(1)),
        ]
    }

    /// Starts `dev`, and opens the link that it prints.
    async fn under_dev() -> (Self, Process, Browser) {
        let shop = Self::new(MAIL).await;
        let html = "<p style='color: rgb(1, 2, 3)'>{{data.note}}</p><script>document.body.remove()</script>";
        for (part, content) in [
            ("subject", "Refund {{data.note}}"),
            ("text", "Soon."),
            ("html", html),
        ] {
            shop.site
                .write(&format!("templates/refund/{part}.hbs"), content);
        }
        shop.site
            .write("events.json", &json!(Self::events()).to_string());
        let dev = shop
            .site
            .spawn(&mut shop.site.command(&["dev", "events.json"]));
        let browser = Browser::start().await;
        browser
            .open(&printed(&dev, r"http://\S+/#token=\w+").await)
            .await;
        browser.shows("Overview").await;
        (shop, dev, browser)
    }
}

async fn printed(process: &Process, pattern: &str) -> String {
    let wanted = Regex::new(pattern).unwrap();
    eventually(pattern, async || {
        Some(wanted.find(&process.log())?.as_str().to_owned())
    })
    .await
}

/// The page shows the event's markup as text and its number in full, and would fit a phone.
async fn assert_faithful(browser: &Browser) {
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

async fn assert_fits(browser: &Browser) {
    assert_eq!(
        browser
            .eval("document.documentElement.scrollWidth <= innerWidth")
            .await,
        true
    );
    assert_eq!(browser.script_errors().await, Vec::<Value>::new());
}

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
    browser.become_a_phone().await;
    assert_fits(&browser).await;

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
    let address = printed(&worker, r"listening on http://[\d.]+:\d+")
        .await
        .replace("listening on ", "");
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
        "OverviewHistoryApprovalsDead letters"
    );

    let buttons = "[...document.querySelectorAll('main button')].map(button => button.innerText)";
    browser.click("2 dead letters").await;
    browser.shows("not replay or drop").await;
    browser.click("shop.paid").await;
    assert_faithful(&browser).await;
    assert_eq!(browser.eval(buttons).await, json!(["Filter"]));
    browser.click("Approvals").await;
    browser.shows("pending").await;
    assert_eq!(browser.eval(buttons).await, json!([]));

    browser.click("Sign out").await;
    browser.shows("Sign in").await;
    assert_eq!(browser.eval("sessionStorage.length").await, 0);
}
