//! HTTP/1 on the wire, against a server that writes exactly the bytes it is given.

use std::time::Duration;

use eventfan_core::{Delivery, FailureKind, Verdict};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::coop;

use crate::{Route, event};

const GET: &str = "GET";
const LAST: &str = "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nlast";

#[tokio::test]
async fn a_reply_may_come_in_any_framing_and_any_pieces() {
    for answer in [
        "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes",
        "HTTP/1.1 200\r\nContent-Length: 3, 3\r\ncontent-length:3\r\n\r\nyes",
        "HTTP/1.1 200 OK\ncontent-length: 3\n\nyes",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2;a=b\r\nye\r\n1\r\ns\r\n0\r\nx-sum: 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n3\r\nyes\r\n0\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\na: b\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes",
        "HTTP/1.1 200 OK\r\n\r\nyes",
        "HTTP/1.0 200 OK\r\n\r\nyes",
    ] {
        for piece in [1, usize::MAX] {
            assert_eq!(
                body(answered(answer, piece).await),
                "yes",
                "{answer:?} in pieces of {piece}"
            );
        }
    }
}

#[tokio::test]
async fn a_broken_answer_is_retried_and_its_server_named() {
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    for answer in [
        String::new(),
        "SSH-2.0-OpenSSH\r\n".into(),
        "HTTP/1.1 200 OK\r\ncontent-le".into(),
        "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nyes".into(),
        "HTTP/1.1 200 OK\r\ncontent-length: 3\r\ncontent-length: 2\r\n\r\nyes".into(),
        "HTTP/1.1 200 OK\r\ncontent-length: +3\r\n\r\nyes".into(),
        format!("{chunked}3\r\nyes\r\n"),
        format!("{chunked}2\r\nyes\r\n0\r\n\r\n"),
        format!("{chunked}yes\r\n"),
        format!("{chunked}3\r\nyes\r\n\r\n\r\n"),
        format!("{chunked}3;a\nyes\r\nnot\r\n0\r\n\r\n"),
        chunked.replace("1.1", "1.0"),
        format!("HTTP/1.1 200 OK\r\n{}\r\n", "a: b\r\n".repeat(101)),
        format!("HTTP/1.1 200 OK\r\na: {}", "b".repeat(1 << 20)),
    ] {
        let failure = answered(&answer, usize::MAX).await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Retry, "{failure}");
        assert!(
            failure.cause.starts_with("http://127.0.0.1:"),
            "{answer:.80}: {failure}"
        );
    }
}

#[tokio::test]
async fn a_connection_is_used_again_only_if_its_answer_allows_it() {
    for (method, answer, is_kept) in [
        (GET, "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes", true),
        (
            GET,
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nyes\r\n0\r\n\r\n",
            true,
        ),
        (GET, "HTTP/1.1 204 No Content\r\n\r\n", true),
        (
            GET,
            "HTTP/1.1 304 Not Modified\r\ncontent-length: 3\r\n\r\n",
            true,
        ),
        ("HEAD", "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n", true),
        (
            GET,
            "HTTP/1.0 204 No Content\r\nconnection: Keep-Alive\r\n\r\n",
            true,
        ),
        (GET, "HTTP/1.0 204 No Content\r\n\r\n", false),
        (GET, "HTTP/1.1 101 Switching Protocols\r\n\r\n", false),
        (
            GET,
            "HTTP/1.1 204 No Content\r\nconnection: x, close\r\n\r\n",
            false,
        ),
        (
            GET,
            "HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 500 For Nobody\r\n\r\n",
            false,
        ),
    ] {
        let (listener, route) = listening(json!({ "method": method })).await;
        let serve = async {
            let mut connection = next_request(&listener).await;
            connection.write_all(answer.as_bytes()).await.unwrap();
            let is_used_again = !head_on(&mut connection).await.is_empty();
            let mut connection = if is_used_again {
                connection
            } else {
                next_request(&listener).await
            };
            connection.write_all(LAST.as_bytes()).await.unwrap();
            is_used_again
        };
        let send_two = async {
            let _ = route.send(json!(1)).await;
            route.send(json!(2)).await.unwrap();
        };
        assert_eq!(tokio::join!(serve, send_two).0, is_kept, "{answer:?}");
    }
}

#[tokio::test]
async fn a_request_names_its_host_and_the_length_of_even_an_empty_body() {
    for (with, length) in [
        (json!({ "text": "" }), Some("0")),
        (json!({ "method": GET }), None),
    ] {
        let (listener, route) = listening(with).await;
        let serve =
            async { head_on(&mut BufReader::new(listener.accept().await.unwrap().0)).await };
        let head = tokio::join!(serve, route.send(json!({}))).0;
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        assert_eq!(
            header("host: "),
            Some(&*listener.local_addr().unwrap().to_string())
        );
        assert_eq!(header("content-length: "), length);
    }
}

#[tokio::test]
async fn a_connection_that_the_server_has_closed_is_not_used() {
    let (listener, route) = listening(json!({ "method": GET })).await;
    for _ in 0..3 {
        let serve = async {
            next_request(&listener)
                .await
                .write_all(LAST.as_bytes())
                .await
                .unwrap()
        };
        tokio::join!(route.send(json!({})), serve).0.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn the_answer_to_a_cancelled_request_is_nobody_elses() {
    let (listener, route) = listening(json!({ "method": GET })).await;
    let mut first = tokio::select! {
        verdict = route.send(json!({})) => panic!("{verdict:?}"),
        connection = next_request(&listener) => connection,
    };
    assert_eq!(head_on(&mut first).await, "", "the connection is closed");
    let (delivery, serve) = (asking(), async {
        next_request(&listener)
            .await
            .write_all(LAST.as_bytes())
            .await
    });
    assert_eq!(
        body(tokio::join!(route.deliver(&delivery), serve).0),
        "last"
    );
}

#[tokio::test]
async fn a_server_that_accepts_early_still_gets_the_whole_event() {
    let ((listener, route), delivery) = (
        listening(json!({})).await,
        event(json!("x".repeat(16 << 20))),
    );
    let serve = async {
        let (mut connection, mut body) = (next_request(&listener).await, Vec::new());
        connection
            .write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")
            .await
            .unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        connection.read_to_end(&mut body).await.unwrap();
        body
    };
    let (verdict, body) = tokio::join!(async { { route }.deliver(&delivery).await }, serve);
    verdict.unwrap();
    assert_eq!(body.len(), delivery.event().json().len());
}

#[tokio::test]
async fn an_upload_goes_on_while_the_server_echoes_it() {
    let ((listener, route), delivery) = (
        listening(json!({})).await,
        event(json!("x".repeat(32 << 20))),
    );
    let serve = async {
        let (mut connection, mut piece, mut length) =
            (next_request(&listener).await, vec![0; 1 << 16], 0);
        connection
            .write_all(b"HTTP/1.1 200 OK\r\n\r\n")
            .await
            .unwrap();
        while let Ok(count @ 1..) = connection.read(&mut piece).await {
            length += count;
            let _ = connection.write_all(&piece[..count]).await;
        }
        length
    };
    let (verdict, length) = tokio::join!(route.deliver(&delivery), serve);
    verdict.unwrap();
    // Closing a stream with an echo unread resets it, which drops what the two kernels still held.
    assert!(length > 20 << 20, "{length}");
}

#[tokio::test]
async fn a_server_that_never_stops_talking_can_be_timed_out() {
    let (listener, route) = listening(json!({ "method": GET })).await;
    let listener = listener.into_std().unwrap();
    listener.set_nonblocking(false).unwrap();
    let server = tokio::task::spawn_blocking(move || {
        let (mut connection, chatter) = (
            listener.accept().unwrap().0,
            "HTTP/1.1 102 Wait\r\n\r\n".repeat(10_000),
        );
        // Words before the request would be taken for a broken connection.
        assert!(std::io::Read::read(&mut connection, &mut [0; 64]).unwrap() > 0);
        while std::io::Write::write_all(&mut connection, chatter.as_bytes()).is_ok() {}
    });
    assert!(
        tokio::time::timeout(Duration::from_millis(100), route.send(json!({})))
            .await
            .is_err()
    );
    server.await.unwrap();
}

#[tokio::test]
async fn a_parting_word_is_no_answer_even_when_the_task_has_spent_its_budget() {
    let (listener, route) = listening(json!({ "method": GET })).await;
    let serve = async || {
        let mut connection = next_request(&listener).await;
        connection.write_all(LAST.as_bytes()).await.unwrap();
        connection
    };
    let mut idle = tokio::join!(route.send(json!(1)), serve()).1;
    idle.write_all(b"HTTP/1.1 400 Idle\r\ncontent-length: 0\r\n\r\n")
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    while coop::has_budget_remaining() {
        coop::consume_budget().await;
    }
    let answered = futures::future::try_join(route.send(json!(2)), async { Ok(serve().await) });
    answered.await.unwrap();
}

#[tokio::test]
async fn a_server_that_refuses_early_and_hangs_up_is_heard() {
    let ((listener, route), delivery) = (
        listening(json!({})).await,
        event(json!("x".repeat(16 << 20))),
    );
    let answer = b"HTTP/1.1 413 Payload Too Large\r\ncontent-length: 0\r\n\r\n";
    let serve = async {
        next_request(&listener)
            .await
            .write_all(answer)
            .await
            .unwrap()
    };
    let failure = tokio::join!(route.deliver(&delivery), serve).0.unwrap_err();
    assert_eq!(
        (failure.kind, &*failure.cause),
        (FailureKind::Reject, "HTTP 413 Payload Too Large")
    );
}

/// The verdict on an answer that comes in pieces of this size, before the server hangs up.
async fn answered(answer: &str, piece: usize) -> Verdict {
    let ((listener, route), delivery) = (listening(json!({ "method": GET })).await, asking());
    let serve = async {
        let mut connection = next_request(&listener).await;
        connection.get_ref().set_nodelay(true).unwrap();
        for piece in answer.as_bytes().chunks(piece) {
            // The sink may have seen enough.
            let _ = connection.write_all(piece).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::join!(route.deliver(&delivery), serve).0
}

fn asking() -> Delivery {
    Delivery {
        wants_reply: true,
        ..event(json!({}))
    }
}

fn body(verdict: Verdict) -> bytes::Bytes {
    verdict.unwrap().reply.unwrap().body
}

async fn listening(with: Value) -> (TcpListener, Route) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, Route::new(json!({ "url": url }), with))
}

/// A new connection, whose request's head has been read.
async fn next_request(listener: &TcpListener) -> BufReader<TcpStream> {
    let mut connection = BufReader::new(listener.accept().await.unwrap().0);
    head_on(&mut connection).await;
    connection
}

/// Empty if the connection is closed.
async fn head_on(connection: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while connection.read_line(&mut head).await.unwrap() > 2 {}
    head
}
