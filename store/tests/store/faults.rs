use std::path::Path;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use eventfan_core::store::{Entry, Fields, Query, Store};
use eventfan_core::{FailureKind, settings};
use serde_json::{Value, json};

use crate::proxy;
use crate::support::{Indices, append, dated, engine_url, entry, ids};

fn one() -> [Entry; 1] {
    [dated("a", "2025-03-01T00:00:00Z")]
}

fn open(
    config: Value,
    dir: &Path,
) -> Result<std::sync::Arc<dyn Store>, eventfan_core::ConfigError> {
    eventfan_store::open(&settings::read(&config)?, "test", dir)
}

async fn failures(store: &dyn Store, entries: &[Entry]) -> Vec<Option<FailureKind>> {
    store
        .append(entries, &Fields::default())
        .await
        .into_iter()
        .map(|outcome| Some(outcome.err()?.kind))
        .collect()
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_413_splits_the_batch_and_costs_only_an_event_that_is_too_large_alone() {
    let indices = Indices::new();
    let url = proxy::faulty(|_, _, body| {
        (body.len() > 5000).then(|| StatusCode::PAYLOAD_TOO_LARGE.into_response())
    })
    .await;
    let store = indices.store(json!({ "url": url }));
    let mut entries: Vec<_> = (0..40)
        .map(|id| entry(&id.to_string(), "t", r#""data":1"#))
        .collect();
    entries[17] = entry("huge", "t", &format!(r#""data":"{}""#, "x".repeat(6000)));
    let expected: Vec<_> = (0..40)
        .map(|place| (place == 17).then_some(FailureKind::Reject))
        .collect();
    assert_eq!(failures(&*store, &entries).await, expected);
    assert_eq!(
        store
            .fetch(&entries)
            .await
            .unwrap()
            .iter()
            .flatten()
            .count(),
        39
    );
}

#[tokio::test]
async fn each_item_has_its_own_verdict() {
    let items = [
        (201, "", None),
        (409, "version_conflict_engine_exception", None),
        (
            429,
            "es_rejected_execution_exception",
            Some(FailureKind::Unavailable),
        ),
        (403, "security_exception", Some(FailureKind::Unavailable)),
        (400, "validation_exception", Some(FailureKind::Unavailable)),
        (400, "document_parsing_exception", Some(FailureKind::Reject)),
        (400, "illegal_argument_exception", Some(FailureKind::Retry)),
    ];
    let reported = items
        .map(|(status, ty, _)| json!({ "create": { "status": status, "error": { "type": ty } } }));
    let url = proxy::faulty(move |_, _, _| {
        Some(Json(json!({ "errors": true, "items": reported })).into_response())
    })
    .await;
    let store = open(json!({ "url": url }), Path::new(".")).unwrap();
    let entries = items.map(|_| one()[0].clone());
    assert_eq!(
        failures(&*store, &entries).await,
        items.map(|(.., kind)| kind)
    );
    assert_eq!(
        failures(&*store, &entries[..2]).await,
        [Some(FailureKind::Unavailable); 2],
        "the items do not line up"
    );
}

#[tokio::test]
async fn a_refused_request_or_a_foreign_answer_holds_every_event() {
    for status in [
        StatusCode::TOO_MANY_REQUESTS,
        StatusCode::BAD_REQUEST,
        StatusCode::NOT_FOUND,
        StatusCode::OK,
    ] {
        let url = proxy::faulty(move |uri, _, _| {
            let status = if uri.path().contains("template") {
                StatusCode::OK
            } else {
                status
            };
            Some((status, [("retry-after", "7")], "<html>").into_response())
        });
        let store = open(json!({ "url": url.await }), Path::new(".")).unwrap();
        let failure = store
            .append(&one(), &Fields::default())
            .await
            .remove(0)
            .unwrap_err();
        assert_eq!(failure.kind, FailureKind::Unavailable);
        assert_eq!(
            failure.retry_after,
            (status != StatusCode::OK).then_some(Duration::from_secs(7))
        );
        assert!(store.get("things", "a").await.is_err());
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn fails_over_between_nodes() {
    let indices = Indices::new();
    let (dead, busy) = (
        proxy::dead().await,
        proxy::faulty(|_, _, _| Some(StatusCode::BAD_GATEWAY.into_response())).await,
    );
    let failure = indices
        .store(json!({ "url": [&dead, &busy] }))
        .check()
        .await
        .unwrap_err();
    assert!(
        failure.cause.contains(&dead) && failure.cause.contains("502"),
        "{failure}"
    );

    let store = indices.store(json!({ "url": [dead, busy, engine_url()] }));
    append(&*store, &one()).await;
    assert_eq!(ids(&*store, Query::default()).await, "a");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn logs_in() {
    let url = proxy::faulty(|_, headers, _| {
        let given = headers
            .get("authorization")
            .and_then(|value| value.to_str().ok());
        let is_known = matches!(given, Some("Basic YW5uOnBAc3N3b3Jk" | "ApiKey aWQ6a2V5"));
        (!is_known).then(|| StatusCode::UNAUTHORIZED.into_response())
    });
    let url = url.await;
    let check = async |config| open(config, Path::new(".")).unwrap().check().await;
    check(json!({ "url": url, "username": "ann", "password": "p@ssword" }))
        .await
        .unwrap();
    check(json!({ "url": url.replace("//", "//ann:p%40ssword@") }))
        .await
        .unwrap();
    check(json!({ "url": url, "api_key": "aWQ6a2V5" }))
        .await
        .unwrap();
    let failure = check(json!({ "url": url.replace("//", "//ann:wrong-one@") }))
        .await
        .unwrap_err();
    assert!(
        failure.cause.contains("401") && !failure.cause.contains("wrong-one"),
        "{failure}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn trusts_a_private_authority_only_when_told() {
    let (cert, key) = proxy::certificate().unwrap();
    let url = proxy::encrypted(&cert, &key).await;
    let check = async |tls| {
        open(json!({ "url": url, "tls": tls }), Path::new("."))
            .unwrap()
            .check()
            .await
    };
    assert!(
        check(json!({ "ca": cert, "cert": cert, "key": key }))
            .await
            .unwrap()
            .contains("cluster")
    );
    let failure = check(json!({})).await.unwrap_err();
    assert!(
        failure.cause.contains("certificate verify failed"),
        "{failure}"
    );
}

#[test]
fn a_bad_table_names_its_key() {
    let url = "http://127.0.0.1:9200";
    for (config, expected) in [
        (
            json!({ "url": "localhost:9200" }),
            "url: start the URL with",
        ),
        (json!({ "url": [] }), "url: name at least one"),
        (json!({ "url": url, "path": "a.db" }), "path: give `url`"),
        (
            json!({ "url": url, "username": "ann" }),
            "both `username` and `password`",
        ),
        (
            json!({ "url": url, "tls": { "ca": "ca.pem" } }),
            "tls.ca: expected certificates",
        ),
        (json!({ "api_key": "aWQ6a2V5" }), "add the key `url`"),
    ] {
        let error = open(config, Path::new(".")).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn sqlite_is_made_on_first_use_and_shared_with_other_openers() {
    let dir = tempfile::tempdir().unwrap();
    let [worker, command] = [(); 2].map(|()| open(json!({}), dir.path()).unwrap());
    assert!(!dir.path().join("test.db").exists());
    let entries = one();
    tokio::join!(append(&*worker, &entries), append(&*command, &entries));
    assert_eq!(ids(&*command, Query::default()).await, "a");

    rusqlite::Connection::open(dir.path().join("test.db"))
        .unwrap()
        .pragma_update(None, "user_version", 9)
        .unwrap();
    let failure = open(json!({}), dir.path())
        .unwrap()
        .check()
        .await
        .unwrap_err();
    assert!(
        failure.cause.contains("test.db: the file has format 9"),
        "{failure}"
    );
}
