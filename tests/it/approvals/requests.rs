//! Which requests open an approval.

use serde_json::{Value, json};

use crate::delivery::webhook;
use crate::support::*;

const CASES: &str = "[[cases]]\ntype = '#'\nkey = 'order/{{data.order}}'\n";

fn config(shop: &Endpoint, settings: &str) -> String {
    webhook("shop", shop, "")
        + &format!(
            "[[routes]]\ntype = 'requested'\nto = 'refunds'\n\
             [[routes]]\ntype = 'decided'\nto = 'refunds'\nwith.settle = 'false'\n\
             [sinks.refunds]\nkind = 'approval'\non_approved.call = 'shop'\n{settings}\n"
        )
}

fn refund(id: u32, refund: u32, time: &str) -> (&'static str, Value) {
    let mut event = event(id, "requested", json!({ "order": 7, "refund": refund }));
    event["time"] = format!("2027-01-01T00:00:{time}Z").into();
    ("key", event)
}

async fn states(site: &Site) -> Vec<Value> {
    site.json(&["approvals", "list"]).await.iter().rev().map(|approval| approval["state"].clone()).collect()
}

#[tokio::test]
async fn a_request_that_is_sent_again_with_a_fresh_time_is_paid_once() {
    let (site, shop) = (Site::new(Cluster::mock(), 1).await, Endpoint::accepting().await);
    site.configure(&config(&shop, "steps = [{ decide = 'approve' }]"));
    site.produce([refund(1, 1, "00"), refund(1, 1, "05"), refund(1, 2, "00")]).await;
    site.drain().await;
    let paid: Vec<_> = shop.accepted().iter().map(|request| request.json()["data"]["refund"].clone()).collect();
    assert_eq!(paid, [1, 2]);
}

#[tokio::test]
async fn another_request_in_a_case_is_a_dead_letter_until_the_sink_has_a_key() {
    let (site, shop) = (Site::new(Cluster::mock(), 1).await, Endpoint::accepting().await);
    site.configure(&(config(&shop, "") + CASES));
    site.produce([refund(1, 1, "00"), refund(2, 2, "01")]).await;
    site.drain().await;
    assert_eq!(site.json(&["dead", "list", "--cause", "has other data"]).await[0]["event"]["id"], "2");

    site.configure(&(config(&shop, "key = 'refund/{{data.refund}}'") + CASES));
    site.run(&["dead", "replay"]).await.succeeded();
    site.produce([refund(1, 1, "09"), ("key", event(3, "decided", json!({ "order": 7, "refund": 1 })))]).await;
    site.drain().await;
    assert_eq!(states(&site).await, ["superseded", "pending"]);
    let shown = site.json(&["approvals", "show", "refund/2"]).await.remove(0);
    assert_eq!([&shown["case"], &shown["event"]["id"]], ["order/7", "2"]);
}

#[tokio::test]
async fn a_request_after_an_expiry_opens_anew() {
    for (on_deadline, ending) in [("expire", "expired"), ("reject", "applied")] {
        let (site, shop) = (Site::new(Cluster::mock(), 1).await, Endpoint::accepting().await);
        site.configure(&(config(&shop, &format!("deadline = '1ms'\non_deadline = '{on_deadline}'")) + CASES));
        site.produce([refund(1, 1, "00")]).await;
        site.drain().await;

        site.configure(&(config(&shop, "") + CASES));
        site.produce([refund(1, 1, "00"), refund(2, 1, "30"), refund(2, 1, "31")]).await;
        site.drain().await;
        assert_eq!(states(&site).await, [ending, "pending"]);
        assert_eq!(site.json(&["approvals", "approve", "order/7"]).await[0]["event"]["id"], "2");
    }
}
