//! Who may answer an approval, and what they are told.

use reqwest::Method;
use serde_json::{Value, json};

use crate::delivery::webhook;
use crate::support::*;

const TOKENS: &str = "
[server]
listen = '127.0.0.1:0'
tokens.admin = { token = 'admin-token', can = 'read' }
tokens.clara = { token = 'clara-token', can = ['read', 'decide'] }
";

const PEOPLE: &str = "
tokens.ann = { token = 'ann-token', can = ['read', 'decide'], person = ['ann@example.com', 'lee@example.com'] }
tokens.boss = { token = 'boss-token', can = 'overrule', person = 'boss@example.com' }
tokens.c = { token = 'c-token', can = ['decide', 'overrule'], person = ['cm', 'Clara.Meyer@example.com'] }
";

/// One refund, which Clara has asked for, with people asked through a webhook.
struct Refund {
    site: Site,
    chat: Endpoint,
    api: Api,
    _worker: Process,
}

impl Refund {
    async fn open(more_tokens: &str, steps: &str) -> Self {
        let (site, chat) = (
            Site::new(Cluster::mock(), 1).await,
            Endpoint::accepting().await,
        );
        site.configure(&format!(
            "{TOKENS}{more_tokens}{}\
             [[cases]]\ntype = '#'\nkey = 'refund'\n[[routes]]\ntype = '#'\nto = 'refunds'\n\
             [sinks.refunds]\nkind = 'approval'\nrequester = 'data.clerk'\nsteps = [{steps}]",
            webhook("chat", &chat, "")
        ));
        site.produce([(
            "",
            event(
                1,
                "requested",
                json!({ "clerk": "clara.meyer@example.com", "amount": 5 }),
            ),
        )])
        .await;
        let worker = site.worker();
        let refund = Self {
            api: Api::of(&worker).await,
            site,
            chat,
            _worker: worker,
        };
        refund
            .until(|approval| {
                approval["history"]
                    .as_array()
                    .is_some_and(|history| history.len() > 1)
            })
            .await;
        refund
    }

    async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("the approval", async || {
            Some(self.api.get("/api/approvals/refund").await.json()).filter(&holds)
        })
        .await
    }

    async fn approve(&self, name: &str, body: Value) -> Answered {
        let caller = self.api.with_token(&format!("{name}-token"));
        Answered::to(
            caller
                .request(Method::POST, "/api/approvals/refund/approve")
                .json(&body),
        )
        .await
    }

    /// Posts the form of the link that went to this address.
    async fn click(&self, address: &str, decision: &str) -> String {
        let asks = || {
            self.chat
                .accepted()
                .into_iter()
                .map(|request| request.json()["data"].take())
        };
        let ask = eventually("the ask", async || {
            asks().find(|ask| ask["recipient"]["email"] == address)
        })
        .await;
        let link = ask["callback_url"].as_str().unwrap();
        Answered::to(self.api.client.post(link).form(&[("decision", decision)]))
            .await
            .body
    }
}

fn ask(people: &str, rest: &str) -> String {
    format!("{{ ask = 'chat', people = \"{people}\" {rest} }},")
}

#[tokio::test]
async fn a_token_named_like_the_requester_or_like_nobody_skips_no_step() {
    for steps in [
        ask("['bob@example.com']", ""),
        "{ when = 'data.amount > 9', decide = 'approve' }".into(),
    ] {
        let refund = Refund::open("", &steps).await;
        refund
            .approve("clara", json!({}))
            .await
            .expect_error(403, "their own request");
        let refused = refund
            .site
            .run(&["approvals", "approve", "refund", "--token", "clara-token"])
            .await;
        assert_eq!(refused.code, Some(1));
    }
    let refund = Refund::open(PEOPLE, &ask("['bob@example.com']", "")).await;
    refund
        .approve("ann", json!({}))
        .await
        .expect_error(403, "not among those who are asked");
}

#[tokio::test]
async fn a_token_casts_its_own_persons_vote_and_each_person_counts_once() {
    let first = ask(
        "['Ann <ANN@example.com>', 'lee@example.com', 'bob@example.com']",
        ", need = 2",
    );
    let refund = Refund::open(
        PEOPLE,
        &(first + &ask("['bob@example.com', 'dan@example.com']", "")),
    )
    .await;
    assert_eq!(
        refund
            .api
            .with_token("ann-token")
            .get("/api/approvals/refund")
            .await
            .json()["waits_for_you"],
        true
    );
    assert_eq!(
        refund.approve("ann", json!({})).await.expect(200).json()["state"],
        "pending"
    );
    refund
        .approve("ann", json!({}))
        .await
        .expect_error(409, "already answered");

    refund.click("bob@example.com", "approve").await;
    assert_eq!(
        refund.until(|approval| approval["step"] == 2).await["waiting_for"],
        json!(["dan@example.com"])
    );
}

#[tokio::test]
async fn overruling_takes_its_own_right_and_a_reason_and_is_closed_to_the_requester() {
    let refund = Refund::open(PEOPLE, &ask("['bob@example.com']", "")).await;
    let with_reason = || json!({ "overrule": true, "reason": "Bob is away" });
    refund
        .approve("ann", with_reason())
        .await
        .expect_error(403, "lacks the right `overrule`");
    refund
        .approve("c", with_reason())
        .await
        .expect_error(403, "their own request");
    refund
        .approve("boss", json!({ "overrule": true, "reason": " " }))
        .await
        .expect_error(400, "takes a reason");

    let command = [
        "approvals",
        "reject",
        "refund",
        "--token",
        "boss-token",
        "--overrule",
        "--reason",
        "Paid twice",
    ];
    assert!(
        refund
            .site
            .run(&command)
            .await
            .succeeded()
            .stdout
            .starts_with("refund was rejected")
    );
    let overruled = eventually("the announcement", async || {
        refund.site.activity("eventfan.approval.overruled").pop()
    })
    .await;
    assert_eq!(
        [&overruled["data"]["actor"], &overruled["data"]["note"]],
        ["boss", "rejected: Paid twice"]
    );

    refund
        .site
        .configure("[server.tokens]\nboss = { token = 'boss-token', can = 'overrule' }");
    assert!(
        refund
            .site
            .run(&["check"])
            .await
            .stderr
            .contains("needs the key `person`")
    );
}

#[tokio::test]
async fn whoever_approved_a_request_that_was_rejected_is_told_of_the_rejection_first() {
    let refund = Refund::open(
        "",
        &ask("['ann@example.com', 'bob@example.com']", ", need = 2"),
    )
    .await;
    assert!(
        refund
            .click("ann@example.com", "approve")
            .await
            .contains("<h1>Waiting for a decision</h1>")
    );
    refund.click("bob@example.com", "reject").await;
    refund
        .until(|approval| approval["state"] == "applied")
        .await;

    let page = refund.click("ann@example.com", "approve").await;
    assert!(
        page.contains("<h1>Rejected</h1>") && page.contains("<p>The request was rejected"),
        "{page}"
    );
    assert!(
        page.contains("You approved it.") && !page.contains("applied"),
        "{page}"
    );
    refund
        .approve("clara", json!({}))
        .await
        .expect_error(409, "already rejected");
    assert!(
        refund
            .site
            .run(&["approvals", "list"])
            .await
            .stdout
            .contains("rejected, applied")
    );
}

#[tokio::test]
async fn a_request_that_matches_no_step_is_announced_and_can_be_decided() {
    let refund = Refund::open(PEOPLE, "{ when = 'data.amount > 9', decide = 'reject' }").await;
    let stalled = refund
        .site
        .json(&["approvals", "list", "--state", "stalled"])
        .await;
    assert!(
        stalled[0]["problem"]
            .as_str()
            .unwrap()
            .contains("no step applies")
    );
    eventually("the announcement", async || {
        refund.site.activity("eventfan.approval.stalled").pop()
    })
    .await;
    assert_eq!(
        refund.approve("ann", json!({})).await.expect(200).json()["deciders"],
        json!(["ann"])
    );
}

#[tokio::test]
async fn a_message_to_a_person_that_has_no_link_is_announced() {
    let text = ", with.text = '{{recipient.name}} <{{recipient.email}}>: {{data.amount}}?'";
    let refund = Refund::open("", &ask("['Ann <ann@example.com>']", text)).await;
    refund
        .until(|approval| approval["problem"].as_str().unwrap().contains("no link"))
        .await;
    assert_eq!(refund.chat.accepted()[0].body, "Ann <ann@example.com>: 5?");

    refund.site.write(
        "request.json",
        &event(1, "requested", json!({ "clerk": "c", "amount": 5 })).to_string(),
    );
    assert!(
        refund
            .site
            .run(&["explain", "request.json"])
            .await
            .stdout
            .contains("no link")
    );
}

#[tokio::test]
async fn a_vote_by_token_uses_up_the_links_of_all_its_persons_addresses() {
    let refund = Refund::open(
        PEOPLE,
        &ask("['ann@example.com', 'lee@example.com']", ", need = 2"),
    )
    .await;
    refund.approve("ann", json!({})).await.expect(200);
    assert!(
        refund
            .click("lee@example.com", "approve")
            .await
            .contains("already answered")
    );
    let approval = refund.until(|_| true).await;
    assert_eq!(
        [&approval["state"], &approval["problem"]],
        ["pending", "step 1 needs 2 to approve, and 1 can be asked"]
    );
}

#[tokio::test]
async fn the_last_voter_is_told_the_outcome_although_a_later_step_is_skipped() {
    let steps =
        ask("'ann@example.com'", "") + &ask("'boss@example.com'", ", when = 'data.amount > 100'");
    let refund = Refund::open(PEOPLE, &steps).await;
    assert_eq!(
        refund.approve("ann", json!({})).await.expect(200).json()["decision"],
        "approve"
    );
}
