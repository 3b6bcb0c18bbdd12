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
    site.json(&["approvals", "list"])
        .await
        .iter()
        .rev()
        .map(|approval| approval["state"].clone())
        .collect()
}

#[tokio::test]
async fn a_request_that_is_sent_again_with_a_fresh_time_is_paid_once() {
    let (site, shop) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&config(&shop, "steps = [{ decide = 'approve' }]"));
    site.produce([refund(1, 1, "00"), refund(1, 1, "05"), refund(1, 2, "00")])
        .await;
    site.drain().await;
    let paid: Vec<_> = shop
        .accepted()
        .iter()
        .map(|request| request.json()["data"]["refund"].clone())
        .collect();
    assert_eq!(paid, [1, 2]);
}

#[tokio::test]
async fn another_request_in_a_case_is_a_dead_letter_until_the_sink_has_a_key() {
    let (site, shop) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(config(&shop, "") + CASES));
    site.produce([refund(1, 1, "00"), refund(2, 2, "01")]).await;
    site.drain().await;
    assert_eq!(
        site.json(&["dead", "list", "--cause", "has other data"])
            .await[0]["event"]["id"],
        "2"
    );

    site.configure(&(config(&shop, "key = 'refund/{{data.refund}}'") + CASES));
    site.run(&["dead", "replay"]).await.succeeded();
    site.produce([
        refund(1, 1, "09"),
        (
            "key",
            event(3, "decided", json!({ "order": 7, "refund": 1 })),
        ),
    ])
    .await;
    site.drain().await;
    assert_eq!(states(&site).await, ["superseded", "pending"]);
    let shown = site
        .json(&["approvals", "show", "refund/2"])
        .await
        .remove(0);
    assert_eq!([&shown["case"], &shown["event"]["id"]], ["order/7", "2"]);
}

#[tokio::test]
async fn a_request_after_an_expiry_opens_anew() {
    for (on_deadline, ending) in [("expire", "expired"), ("reject", "applied")] {
        let (site, shop) = (
            Site::new(Cluster::mock(), 1).await,
            Endpoint::accepting().await,
        );
        site.configure(
            &(config(
                &shop,
                &format!("deadline = '1ms'\non_deadline = '{on_deadline}'"),
            ) + CASES),
        );
        site.produce([refund(1, 1, "00")]).await;
        site.drain().await;

        site.configure(&(config(&shop, "") + CASES));
        site.produce([refund(1, 1, "00"), refund(2, 1, "30"), refund(2, 1, "31")])
            .await;
        site.drain().await;
        assert_eq!(states(&site).await, [ending, "pending"]);
        assert_eq!(
            site.json(&["approvals", "approve", "order/7"]).await[0]["event"]["id"],
            "2"
        );
    }
}

#[tokio::test]
async fn a_request_with_no_case_keeps_its_approval_when_the_sink_gets_a_key() {
    let (site, shop) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    for settings in ["", "key = '{{data.refund}}'"] {
        site.configure(&config(&shop, settings));
        site.produce([refund(1, 1, "00")]).await;
        site.drain().await;
    }
    site.produce([("key", event(2, "requested", json!({ "refund": " " })))])
        .await;
    site.drain().await;
    assert_eq!(states(&site).await, ["pending"]);
    assert_eq!(
        site.json(&["dead", "list"]).await[0]["cause"],
        "key: it is empty"
    );
}

#[tokio::test]
async fn what_was_approved_elsewhere_after_its_expiry_is_not_asked_for_again() {
    let (site, shop) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(&(config(&shop, "deadline = '1ms'").replace("'false'", "'true'") + CASES));
    for record in [
        refund(1, 1, "00"),
        ("key", event(2, "decided", json!({ "order": 7 }))),
        refund(3, 1, "09"),
    ] {
        site.produce([record]).await;
        site.drain().await;
    }
    assert_eq!(states(&site).await, ["superseded"]);
}

#[tokio::test]
async fn the_echo_of_a_rejection_at_the_deadline_does_not_end_the_next_request() {
    let (site, shop) = (
        Site::new(Cluster::mock(), 1).await,
        Endpoint::accepting().await,
    );
    site.configure(
        &(config(
            &shop,
            "deadline = '1ms'\non_deadline = 'reject'\non_rejected.call = 'shop'",
        ) + CASES),
    );
    site.produce([refund(1, 1, "00")]).await;
    site.drain().await;

    site.configure(&(config(&shop, "") + CASES));
    let decided = |id| {
        let mut decided = event(id, "decided", json!({ "order": 7 }));
        decided["time"] = "2027-01-01T00:00:10Z".into();
        ("key", decided)
    };
    site.produce([refund(2, 1, "30"), decided(3), decided(3)])
        .await;
    site.drain().await;
    assert_eq!(states(&site).await, ["applied", "pending"]);

    site.produce([decided(4)]).await;
    site.drain().await;
    assert_eq!(states(&site).await, ["applied", "superseded"]);
}
