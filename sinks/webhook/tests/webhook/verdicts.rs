//! What responses mean.

use std::time::{Duration, SystemTime};

use eventfan_core::Delivery;
use eventfan_core::FailureKind::{Reject, Retry, Unavailable};
use serde_json::json;

use crate::receiver::{Receiver, status};
use crate::{Route, event};

fn asking() -> Delivery {
    Delivery {
        wants_reply: true,
        ..event(json!({}))
    }
}

#[tokio::test]
async fn the_status_decides() {
    let receiver = Receiver::start(|seen| {
        (
            status(seen.text().parse().unwrap()),
            [("location", "/moved")],
        )
    })
    .await;
    let fixed = Route::new(
        json!({ "url": receiver.url }),
        json!({ "text": "{{data}}" }),
    );
    let templated = Route::new(
        json!({ "url": receiver.url }),
        json!({ "text": "{{data}}", "path": "{{id}}" }),
    );
    for (codes, on_fixed, on_templated) in [
        (&[200, 202, 204][..], None, None),
        (&[400, 409, 413, 422], Some(Reject), Some(Reject)),
        (&[408, 500], Some(Retry), Some(Retry)),
        (
            &[401, 429, 502, 503, 504],
            Some(Unavailable),
            Some(Unavailable),
        ),
        (&[302, 307, 403, 404, 410], Some(Unavailable), Some(Retry)),
    ] {
        for code in codes {
            let kind = async |route: &Route| {
                route
                    .send(json!(code))
                    .await
                    .err()
                    .map(|failure| failure.kind)
            };
            assert_eq!(
                (kind(&fixed).await, kind(&templated).await),
                (on_fixed, on_templated),
                "{code}"
            );
        }
    }
    assert!(receiver.seen().iter().all(|seen| seen.uri != "/moved"));
}

#[tokio::test]
async fn retry_after_is_read_in_both_forms() {
    let receiver =
        Receiver::start(|seen| (status(429), [("retry-after", seen.text().to_owned())])).await;
    let route = Route::new(
        json!({ "url": receiver.url }),
        json!({ "text": "{{data}}" }),
    );
    let wait = async |value: &str| {
        route
            .send(json!(value))
            .await
            .unwrap_err()
            .retry_after
            .map(|wait| wait.as_secs())
    };
    assert_eq!(wait("120").await, Some(120));
    assert_eq!(wait("soon").await, None);
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!(matches!(wait(&in_an_hour).await, Some(3500..=3600)));
}

#[tokio::test]
async fn conditions_overrule_the_status_and_the_routes_come_first() {
    let receiver = Receiver::start(|seen| {
        (
            status(seen.header("code").parse().unwrap()),
            seen.body.clone(),
        )
    })
    .await;
    let config =
        json!({ "url": receiver.url, "verdict": { "reject": "response.body.ok == false" } });
    let with = json!({
        "headers": { "code": "{{data.code}}" }, "text": "{{data.body}}",
        "verdict": { "done": "response.status == 409 && 'date' in response.headers" },
    });
    let route = Route::new(config, with);
    for (code, body, expected) in [
        (200, r#"{"ok":true}"#, None),
        (200, r#"{"ok":false}"#, Some(Reject)),
        (409, r#"{"ok":false}"#, None),
        (503, "<html>", Some(Unavailable)),
    ] {
        let verdict = route.send(json!({ "code": code, "body": body })).await;
        assert_eq!(
            verdict.err().map(|failure| failure.kind),
            expected,
            "{code} {body}"
        );
    }
}

#[tokio::test]
async fn a_caller_gets_the_reply_of_a_failure_too() {
    let receiver = Receiver::answering(409, "already\ndecided").await;
    let failure = Route::new(json!({ "url": receiver.url }), json!({}))
        .deliver(&asking())
        .await
        .unwrap_err();
    assert_eq!(failure.cause, "HTTP 409 Conflict: already decided");
    let reply = failure.reply.unwrap();
    assert_eq!(
        (reply.status, &*reply.body),
        (Some(409), &b"already\ndecided"[..])
    );
}

#[tokio::test]
async fn a_reply_over_the_limit_fails_only_those_who_read_it() {
    let receiver = Receiver::answering(200, "12345").await;
    let route = |limit: usize| {
        Route::new(
            json!({ "url": receiver.url, "max_reply": limit }),
            json!({}),
        )
    };
    assert_eq!(
        route(5)
            .deliver(&asking())
            .await
            .unwrap()
            .reply
            .unwrap()
            .body,
        "12345"
    );
    assert_eq!(
        route(4).deliver(&asking()).await.unwrap_err().cause,
        "the reply is over `max_reply`, 4 bytes"
    );
    route(4).send(json!({})).await.unwrap();
}
