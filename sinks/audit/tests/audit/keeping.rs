use chrono::{TimeDelta, Utc};
use eventfan_audit::Audit;
use eventfan_audit::Finding::{Altered, Expired, Intact, Missing};
use eventfan_core::Sink;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{activity, at, audit, event, history, keep, worker};

#[tokio::test]
async fn a_repeat_adds_nothing_and_a_namesake_is_kept() {
    let audit = audit(json!({}));
    let time = "2025-03-01T10:00:00Z";
    let events = [
        event(json!({ "time": time, "data": 1 })),
        event(json!({ "time": time, "data": 2 })),
        event(json!({})),
    ];
    keep(&audit, &events.clone().map(|event| at(event, 1))).await;
    keep(&audit, &events.map(|event| at(event, 2))).await;
    assert_eq!(history(&audit).await.len(), 3);

    let receipts = [(time, 3), ("2025-03-01T10:00:09Z", 4)]
        .map(|(time, offset)| at(activity("r", "delivery.done", time, json!({})), offset));
    let mut forged = receipts[0].clone();
    forged.is_activity = false;
    keep(&audit, &[forged]).await;
    keep(&audit, &receipts).await;
    assert_eq!(
        history(&audit)
            .await
            .iter()
            .filter(|hit| hit.is_activity)
            .count(),
        1
    );
    assert_eq!(audit.verify(&receipts).await.unwrap(), [Intact, Intact]);
}

#[tokio::test]
async fn retention_goes_by_the_event_unless_its_clock_was_never_set() {
    let worker = worker();
    let days_ago = |days| event(json!({ "time": Utc::now() - TimeDelta::days(days) }));
    let events = [
        days_ago(400),
        days_ago(300),
        event(json!({ "time": "1970-01-01T00:00:00Z" })),
    ]
    .map(|event| at(event, 0));
    keep(&worker.add("audit", &json!({})).unwrap(), &events).await;

    let audit = worker
        .add::<Audit>("audit", &json!({ "retain": "1y" }))
        .unwrap();
    let stop = CancellationToken::new();
    tokio::join!(audit.run(stop.clone()), async {
        while !audit.is_idle().await {
            tokio::task::yield_now().await;
        }
        stop.cancel();
    });
    keep(&audit, &events).await;
    assert_eq!(
        audit.verify(&events).await.unwrap(),
        [Expired, Intact, Intact]
    );
}

#[tokio::test]
async fn verify_tells_missing_from_written_under_other_masks() {
    let worker = worker();
    let events = [(1, 1), (1, 2), (2, 3)].map(|(id, offset)| {
        at(
            event(json!({ "id": id.to_string(), "data": { "pin": 7, "n": offset } })),
            offset,
        )
    });
    let plain = worker.add::<Audit>("audit", &json!({})).unwrap();
    keep(&plain, &events[..1]).await;
    assert_eq!(
        plain.verify(&events).await.unwrap(),
        [Intact, Missing, Missing]
    );

    let masking = worker
        .add::<Audit>("audit", &json!({ "mask": { "drop": "data.pin" } }))
        .unwrap();
    keep(&masking, &events[2..]).await;
    assert_eq!(
        masking.verify(&events).await.unwrap(),
        [Altered, Missing, Intact]
    );
}

#[test]
fn a_bad_table_names_its_key() {
    for (config, expected) in [
        (json!({ "retain": "6m" }), "retain: keep history for a day"),
        (
            json!({ "mask": { "hash": "data.a" } }),
            "mask: add the key `key`",
        ),
        (
            json!({ "mask": { "hash": "data.a", "key": "short" } }),
            "mask.key: use at least 16",
        ),
        (
            json!({ "mask": { "drop": "id" } }),
            "mask.drop: `id` identifies",
        ),
        (
            json!({ "mask": { "drop": "user.email" } }),
            "did you mean `data.user.email`?",
        ),
        (
            json!({ "mask": { "drop": "data.cards[].pin" } }),
            "every item of a list",
        ),
        (
            json!({ "fields": { "numbers": "data.a" } }),
            "did you mean `number`?",
        ),
    ] {
        let error = worker()
            .add::<Audit>("audit", &config)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
}
