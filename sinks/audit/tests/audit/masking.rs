use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_audit::Audit;
use eventfan_core::store::{Query, Term};
use eventfan_core::{Data, Event, testkit};
use serde_json::{Value, json};

use crate::{activity, audit, event, history, in_case, keep};

const TIME: &str = "2025-03-01T10:00:00Z";
/// HMAC-SHA256 of `ann@example.com` under the key below, from Python's `hmac`.
const ANN: &str = "hmac:9f70eb4f1d9f0194d58bc08c41ce2b3b";

fn masking() -> Arc<Audit> {
    audit(
        json!({ "mask": { "drop": ["data.card", "#.password"], "hash": "data.users.email", "key": "0123456789abcdef" } }),
    )
}

fn order() -> Value {
    json!({ "time": TIME, "data": { "card": { "number": "4111-1111" }, "users": [{ "email": "ann@example.com" }] } })
}

async fn count(audit: &Audit, term: Term) -> usize {
    audit
        .reader()
        .search(
            &Query {
                terms: vec![vec![term]],
                ..Query::default()
            },
            None,
            10,
        )
        .await
        .unwrap()
        .len()
}

#[tokio::test]
async fn changes_only_the_masked_paths() {
    let head = r#"{"specversion":"1.0","id":"1","source":"/s","type":"t","data":"#;
    for (data, expected) in [
        (
            r#"{"card":{"a":[1]},"z":1.10,"card":2}"#,
            r#"{"z":1.10}"#.to_owned(),
        ),
        (
            r#"{"a":[{"password":"x","b":"\u00e9"}],"c\u0061rd":1,"card.cvv":1}"#,
            r#"{"a":[{"b":"\u00e9"}]}"#.into(),
        ),
        (
            r#"{"users":[{"email":["ann\u0040example.com",null]}]}"#,
            format!(r#"{{"users":[{{"email":["{ANN}",null]}}]}}"#),
        ),
        (r#""{\"card\":1,\"a\":2}""#, r#""{\"a\":2}""#.into()),
        (r#"{ "cards" : 1e400 }"#, r#"{ "cards" : 1e400 }"#.into()),
    ] {
        let audit = masking();
        keep(&audit, &[testkit::delivery(format!("{head}{data}}}"))]).await;
        assert_eq!(history(&audit).await[0].json, format!("{head}{expected}}}"));
    }
}

#[tokio::test]
async fn reaches_into_base64() {
    let encoded = event(json!({ "data_base64": BASE64.encode(r#"{"card":1,"a":2}"#) }));
    for (mask, expected) in [
        ("data.card", Data::Bytes(br#"{"a":2}"#.into())),
        ("data", Data::None),
    ] {
        let audit = audit(json!({ "mask": { "drop": mask } }));
        keep(&audit, std::slice::from_ref(&encoded)).await;
        assert_eq!(
            Event::parse(&history(&audit).await[0].json).unwrap().data(),
            expected
        );
    }
}

#[tokio::test]
async fn the_key_of_an_entry_says_nothing_of_dropped_values() {
    let audit = masking();
    keep(
        &audit,
        &[1, 2].map(|card| event(json!({ "data": { "card": card } }))),
    )
    .await;
    assert_eq!(history(&audit).await.len(), 1);
}

#[tokio::test]
async fn no_activity_or_case_echoes_a_masked_value_and_all_is_still_found() {
    let (audit, case, original) = (masking(), "user/ann@example.com", event(order()));
    let approval = json!({ "approval": { "case": case, "reason": "card 4111-1111 is stolen" }, "event": original.event().to_value() });
    let approval = activity("a", "approval.rejected", TIME, approval);

    let mut deliveries = vec![
        in_case(original.clone(), case),
        in_case(approval.clone(), case),
    ];
    for (id, about) in [("r1", &original), ("r2", &approval)] {
        let data = json!({ "recipient": "Ann@example.com", "cause": "550 <ann@example.com> unknown; ask joann@example.com" });
        let receipt = event(json!({ "id": id, "case": case, "data": data }))
            .scope
            .event;
        let receipt = audit.masks().conceal(receipt, about.event());
        assert_eq!(
            receipt.to_value()["data"]["cause"],
            format!("550 <{ANN}> unknown; ask joann@example.com")
        );
        let delivery = in_case(
            testkit::delivery(receipt.json()),
            &receipt.attribute("case").unwrap(),
        );
        deliveries.push(eventfan_core::Delivery {
            is_activity: true,
            ..delivery
        });
    }
    keep(&audit, &deliveries).await;

    let stored = format!("{:?}", history(&audit).await)
        .to_lowercase()
        .replace("joann@", "");
    assert!(
        !stored.contains("ann@") && !stored.contains("4111-"),
        "{stored}"
    );
    assert!(stored.contains("card [masked] is stolen"), "{stored}");
    assert_eq!(
        count(&audit, Term::value("data.users.email", "ann@example.com")).await,
        1
    );
    assert_eq!(
        count(&audit, Term::value("data.recipient", "ann@example.com")).await,
        2
    );
    assert_eq!(count(&audit, Term::Word("ann@example.com".into())).await, 4);
    assert_eq!(
        audit
            .reader()
            .timeline(case, None)
            .await
            .unwrap()
            .steps
            .len(),
        4
    );
}

#[tokio::test]
async fn a_mask_on_all_data_spares_what_activity_says() {
    let audit = audit(json!({ "mask": { "drop": "data" } }));
    let data = json!({ "actor": "sam", "event": event(order()).event().to_value() });
    keep(&audit, &[activity("a", "approval.voted", TIME, data)]).await;
    let stored: Value = serde_json::from_str(&history(&audit).await[0].json).unwrap();
    assert_eq!(
        stored["data"],
        json!({ "actor": "sam", "event": event(json!({ "time": TIME })).event().to_value() })
    );
}

#[tokio::test]
async fn what_a_settling_event_masks_is_hidden_in_the_activity_that_quotes_it() {
    let (audit, settlement) = (masking(), event(order()).event().to_value());
    let data = json!({ "actor": "ann@example.com", "note": "4111-1111", "settlement": settlement });
    keep(&audit, &[activity("a", "approval.superseded", TIME, data)]).await;
    let stored = &history(&audit).await[0].json;
    assert!(
        stored.contains(ANN) && !stored.contains("ann@") && !stored.contains("4111-"),
        "{stored}"
    );
}

#[test]
fn a_value_that_is_masked_many_times_is_sought_once() {
    let about = event(json!({ "data": { "card": vec!["x"; 20_000] } }));
    let receipt = event(json!({ "data": { "cause": "x ".repeat(20_000) } }))
        .scope
        .event;
    assert_eq!(
        masking().masks().conceal(receipt, about.event()).to_value()["data"]["cause"],
        "[masked] ".repeat(20_000)
    );
}

#[tokio::test]
async fn what_has_too_long_a_path_is_dropped() {
    let (audit, key) = (masking(), "k".repeat(400));
    keep(
        &audit,
        &[event(
            json!({ "data": { &key: { &key: { &key: [1], "a": 2 } } } }),
        )],
    )
    .await;
    let stored: Value = serde_json::from_str(&history(&audit).await[0].json).unwrap();
    assert_eq!(stored["data"][&key][&key], json!({ "a": 2 }));
}
