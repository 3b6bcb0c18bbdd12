//! A deployment with a history, a ledger that refuses payments, and refunds that need approval.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::StatusCode;
use regex::Regex;
use serde_json::{Value, json};

use super::checks::{DIGITS, MARKUP};
use crate::support::*;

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
pub struct Shop {
    pub site: Site,
    pub ledger: Endpoint,
    pub is_mended: Arc<AtomicBool>,
}

impl Shop {
    pub async fn new(more_config: &str) -> Self {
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

    pub fn events() -> [Value; 3] {
        let data = |order| json!({ "order": order, "note": MARKUP, "sum": DIGITS.parse::<Value>().unwrap() });
        [
            event("p1", "shop.paid", data(1)),
            event("p2", "shop.paid", data(2)),
            event("r1", "shop.refund", data(1)),
        ]
    }

    /// Starts `dev`, and opens the link that it prints.
    pub async fn under_dev() -> (Self, Process, Browser) {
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
