//! Verdicts, and the life of connections.

use std::sync::Arc;

use eventfan_core::FailureKind::{Reject, Retry, Unavailable};
use eventfan_core::Sink;
use eventfan_core::testkit::{TestWorker, contract};
use eventfan_email::Email;
use futures::future::join_all;
use serde_json::json;

use crate::scripted::Scripted;
use crate::{FROM, Route, event, note_to, relay};

#[tokio::test]
async fn each_recipient_has_a_verdict_and_none_costs_the_connection() {
    let server = Scripted::start().await;
    let to = json!([
        "unknown@a.example",
        "full@a.example",
        "outside@a.example",
        "jürgen@a.example",
        "ok@a.example"
    ]);
    let verdicts = Route::new(relay(&server.url), note_to(to))
        .deliver(&event(json!({})))
        .await;

    assert_eq!(
        verdicts[0].as_ref().unwrap_err().cause,
        "SMTP 550 5.1.1 No such user"
    );
    let kinds: Vec<_> = verdicts
        .into_iter()
        .map(|verdict| verdict.err().map(|failure| failure.kind))
        .collect();
    assert_eq!(
        kinds,
        [
            Some(Reject),
            Some(Retry),
            Some(Unavailable),
            Some(Reject),
            None
        ]
    );
    assert_eq!(
        (server.mails.lock().len(), server.dialogues.lock().len()),
        (1, 1)
    );
}

#[tokio::test]
async fn many_mails_take_no_more_connections_than_the_concurrency() {
    let server = Scripted::start().await;
    let route = Route::new(relay(&server.url), note_to("ok@a.example"));
    assert!(
        join_all((0..200).map(|n| route.send(json!(n))))
            .await
            .iter()
            .all(Result::is_ok)
    );

    let dialogues = server.dialogues.lock();
    assert!(dialogues.len() <= Email::CONCURRENCY);
    assert_eq!(
        dialogues.concat().len(),
        dialogues.len() + 3 * 200,
        "one EHLO each, then MAIL, RCPT and DATA"
    );
}

#[tokio::test]
async fn a_connection_that_was_cancelled_or_closed_is_replaced() {
    let server = Scripted::start().await;
    let route = Route::new(relay(&server.url), note_to("{{data}}@a.example"));
    tokio::select! {
        verdict = route.send(json!("stall")) => panic!("{verdict:?}"),
        () = server.stalled.notified() => {}
    }
    route.send(json!("last")).await.unwrap();
    route.send(json!("ok")).await.unwrap();
    assert_eq!(
        (server.mails.lock().len(), server.dialogues.lock().len()),
        (2, 3)
    );
}

#[tokio::test]
async fn required_tls_is_never_skipped() {
    let server = Scripted::start().await;
    let auth = json!({ "username": "shop", "password": "correct horse" });
    let config = json!({ "url": server.url, "from": FROM, "starttls": "required", "auth": auth });
    assert_eq!(
        Route::new(config, note_to("ok@a.example"))
            .send(json!({}))
            .await
            .unwrap_err()
            .kind,
        Unavailable
    );
    assert!(
        server
            .dialogues
            .lock()
            .concat()
            .iter()
            .all(|command| command.starts_with("EHLO"))
    );

    let remote =
        json!({ "url": "smtp://mail.example.com", "from": FROM, "starttls": "off", "auth": auth });
    assert_eq!(
        Arc::new(TestWorker::default())
            .add::<Email>("mail", &remote)
            .err()
            .unwrap()
            .path,
        ["starttls"]
    );
}

#[tokio::test]
async fn an_outage_keeps_the_sink_contract() {
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = relay(&format!("smtp://{}", held.local_addr().unwrap()));
    contract::unreachable::<Email>(&Arc::default(), config, note_to("ok@a.example")).await;
}
