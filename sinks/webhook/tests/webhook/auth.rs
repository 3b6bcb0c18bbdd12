//! Credentials: sent, renewed, and never shown.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Json;
use eventfan_core::{AnySink, FailureKind};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::receiver::{Receiver, refusing, status};
use crate::{Route, event};

/// Gives out `token-1`, `token-2` and so on.
async fn issuer(expires_in: Value) -> Receiver {
    let issued = AtomicU32::new(1);
    Receiver::start(move |_| {
        Json(json!({ "access_token": format!("token-{}", issued.fetch_add(1, SeqCst)), "expires_in": expires_in }))
    })
    .await
}

fn client_of(issuer: &Receiver) -> Value {
    json!({ "token_url": issuer.url, "client_id": "app", "client_secret": "client+secret" })
}

#[tokio::test]
async fn fixed_credentials_are_sent() {
    let receiver = Receiver::answering(200, "").await;
    for (config, expected) in [
        (
            json!({ "url": receiver.url, "auth": { "username": "a", "password": "p@ss" } }),
            "Basic YTpwQHNz",
        ),
        (
            json!({ "url": receiver.url.replace("//", "//a:p%40ss@") }),
            "Basic YTpwQHNz",
        ),
        (
            json!({ "url": receiver.url, "auth": { "token": "abc\n" } }),
            "Bearer abc",
        ),
    ] {
        Route::new(config, json!({})).send(json!({})).await.unwrap();
        assert_eq!(receiver.last().header("authorization"), expected);
    }
}

#[tokio::test]
async fn concurrent_deliveries_share_one_token_and_one_renewal_after_a_401() {
    let (issuer, valid) = (issuer(json!(300)).await, Arc::new(AtomicU32::new(0)));
    let accepted = valid.clone();
    let is_valid = move |header: &str| header == format!("Bearer token-{}", accepted.load(SeqCst));
    let api = Receiver::start(move |seen| {
        status(if is_valid(seen.header("authorization")) {
            200
        } else {
            401
        })
    })
    .await;
    let route = Route::new(
        json!({ "url": api.url, "auth": client_of(&issuer) }),
        json!({}),
    );
    for generation in 1..=2 {
        valid.store(generation, SeqCst);
        assert!(
            join_all((0..30).map(|n| route.send(json!(n))))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!(issuer.seen().len(), generation as usize);
    }
    assert_eq!(issuer.last().text(), "grant_type=client_credentials");
    assert_eq!(
        issuer.last().header("authorization"),
        "Basic YXBwOmNsaWVudCUyQnNlY3JldA=="
    );
}

#[tokio::test]
async fn the_password_grant_renews_a_token_that_has_run_out() {
    let (issuer, api) = (issuer(json!("0")).await, Receiver::answering(200, "").await);
    let auth = json!({ "token_url": issuer.url, "client_id": "app", "username": "ops", "password": "a&b", "scope": "x y" });
    let route = Route::new(json!({ "url": api.url, "auth": auth }), json!({}));
    for expected in ["Bearer token-1", "Bearer token-2"] {
        route.send(json!({})).await.unwrap();
        assert_eq!(api.last().header("authorization"), expected);
    }
    assert_eq!(
        issuer.last().text(),
        "grant_type=password&client_id=app&username=ops&password=a%26b&scope=x+y"
    );
}

#[tokio::test]
async fn a_refused_client_is_an_outage() {
    let issuer = Receiver::start(|seen| {
        (
            status(400),
            format!("invalid_client {}", seen.header("authorization")),
        )
    })
    .await;
    let route = Route::new(
        json!({ "url": issuer.url, "auth": client_of(&issuer) }),
        json!({}),
    );
    let failure = route.send(json!({})).await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Unavailable);
    assert_eq!(
        failure.cause,
        "the token endpoint: HTTP 400 Bad Request: invalid_client Basic [secret]"
    );
}

#[tokio::test]
async fn no_cause_or_preview_shows_a_credential() {
    let issuer = issuer(json!(300)).await;
    let echo = Receiver::start(|seen| {
        (
            status(400),
            format!("no_service {} {:?}", seen.uri, seen.headers),
        )
    })
    .await;
    let (_held, down) = refusing();
    for (origin, words) in [(&echo.url, "no_service"), (&down, "cannot connect")] {
        let url = format!("{origin}/services/T1/hunter2?sig=hunter3");
        let config =
            json!({ "url": url, "auth": client_of(&issuer), "headers": { "x-key": "hunter4" } });
        let route = Route::new(config, json!({ "headers": { "x-other": "{{id}}" } }));
        let preview = route
            .sink
            .show(&route.with, &event(json!({})))
            .await
            .unwrap();
        let shown = format!("{} {preview}", route.send(json!({})).await.unwrap_err());
        assert!(
            shown.contains(words) && !shown.contains("hunter") && !shown.contains("token-"),
            "{shown}"
        );
    }
}
