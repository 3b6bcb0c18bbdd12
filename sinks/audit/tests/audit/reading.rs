use chrono::{DateTime, TimeDelta};
use eventfan_core::store::{Hit, Query};
use eventfan_core::{Delivery, Event, Failure};
use futures::TryStreamExt;
use serde_json::json;

use crate::{activity, audit, event, in_case, keep};

fn numbered(id: i64, second: i64) -> Delivery {
    event(
        json!({ "id": id.to_string(), "time": DateTime::UNIX_EPOCH + TimeDelta::seconds(1_700_000_000 + second) }),
    )
}

fn ids(hits: &[Hit]) -> Vec<i64> {
    hits.iter()
        .map(|hit| Event::parse(&hit.json).unwrap().id().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn an_export_crosses_crowds_and_gaps() {
    let audit = audit(json!({}));
    keep(
        &audit,
        &(0..400)
            .map(|id| numbered(id, id / 150 * 1_000_000))
            .collect::<Vec<_>>(),
    )
    .await;
    for limit in [0, 130, usize::MAX] {
        let hits = audit
            .reader()
            .pages(&Query::default(), limit)
            .try_concat()
            .await
            .unwrap();
        assert_eq!(ids(&hits), (0..400).rev().take(limit).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_histogram_suits_the_span() {
    for (last, interval) in [(5, 1), (3000, 60), (50 * 86_400, 86_400)] {
        let audit = audit(json!({}));
        keep(&audit, &[numbered(1, 0), numbered(2, 0), numbered(3, last)]).await;
        let histogram = audit
            .reader()
            .histogram(&Query::default(), None)
            .await
            .unwrap();
        assert_eq!(histogram.interval.as_secs(), interval);
        assert_eq!(
            histogram
                .counts
                .iter()
                .map(|(_, count)| *count)
                .collect::<Vec<_>>(),
            [2, 1]
        );
    }
}

#[tokio::test]
async fn following_shows_each_arrival_once_however_old_its_time() {
    let audit = audit(json!({}));
    keep(&audit, &[numbered(1, 10), numbered(2, 20), numbered(3, 30)]).await;
    let (reader, query) = (audit.reader(), Query::default());
    let (sender, mut shown) = tokio::sync::mpsc::unbounded_channel();
    let following = reader.follow(&query, 2, |hits| {
        ids(hits)
            .into_iter()
            .try_for_each(|id| sender.send(id).map_err(Failure::reject))
    });
    let watching = async {
        assert_eq!([shown.recv().await, shown.recv().await], [Some(2), Some(3)]);
        for (id, second) in [(4, 0), (5, 40)] {
            keep(&audit, &[numbered(id, second)]).await;
            assert_eq!(shown.recv().await, Some(id));
        }
    };
    tokio::select! {
        ended = following => panic!("{ended:?}"),
        () = watching => {}
    }
}

#[tokio::test]
async fn a_timeline_tells_who_decided_and_who_was_told_and_trusts_only_activity() {
    let audit = audit(json!({}));
    let time = |second| format!("2025-03-01T10:00:0{second}Z");
    let order = json!({ "source": "/shop", "id": "1", "type": "order.paid" });
    let approved =
        json!({ "source": "/eventfan/test", "id": "a", "type": "eventfan.approval.approved" });
    let approval = json!({ "sink": "refund", "deciders": ["priya", "sam"] });
    let ask =
        json!({ "source": "/eventfan/test", "id": "unseen", "type": "eventfan.approval.ask" });
    let mut approved_event = event(json!({
        "id": "a", "source": "/eventfan/test", "type": "eventfan.approval.approved", "time": time(4), "case": "order/1",
        "data": { "approval": approval, "note": "fine", "event": order },
    }));
    approved_event.is_activity = true;
    let story = [
        event(json!({ "time": time(0) })),
        activity(
            "d",
            "delivery.dead",
            &time(1),
            json!({ "sink": "hook", "event": order, "attempts": 3, "cause": "500" }),
        ),
        activity(
            "r",
            "delivery.done",
            &time(2),
            json!({ "sink": "hook", "event": order, "replay": true, "actor": "lee" }),
        ),
        activity(
            "q",
            "delivery.done",
            &time(3),
            json!({ "sink": "rules", "event": ask }),
        ),
        approved_event,
        activity(
            "m",
            "delivery.done",
            &time(5),
            json!({ "sink": "mail", "event": approved, "recipient": "ann@example.com" }),
        ),
    ];
    keep(&audit, &story.map(|delivery| in_case(delivery, "order/1"))).await;
    let forged = Delivery {
        is_activity: false,
        ..activity(
            "f",
            "approval.rejected",
            &time(5),
            json!({ "event": order }),
        )
    };
    keep(
        &audit,
        &[
            forged,
            event(json!({ "source": "/other", "time": time(6) })),
        ],
    )
    .await;

    let lines = async |name, source| {
        let steps = audit.reader().timeline(name, source).await.unwrap().steps;
        steps
            .iter()
            .map(|step| format!("{}: {}", step.what, step.detail))
            .collect::<Vec<_>>()
    };
    let expected = [
        "arrived: order.paid 1 from /shop",
        "dead: order.paid to hook, 3 attempts, cause: 500",
        "replayed: order.paid to hook, by lee",
        "delivered: approval.ask to rules",
        "approval approved: refund, by priya and sam, fine",
        "delivered: approval.approved to mail, for ann@example.com",
    ];
    assert_eq!(lines("order/1", None).await, expected);
    assert_eq!(lines("1", Some("/shop")).await, expected);
    assert_eq!(lines("1", None).await.len(), 7);
    assert_eq!(
        lines("f", None).await,
        ["arrived: eventfan.approval.rejected f from /eventfan/test"]
    );
    assert!(lines("nothing", None).await.is_empty());
}
