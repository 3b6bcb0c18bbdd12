//! Connections: kept alive, closed by either side, and proxied.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::receiver::{Receiver, refusing};
use crate::{Route, event};

#[tokio::test]
async fn connections_are_kept_alive() {
    let receiver = Receiver::answering(200, "a body that nobody wants").await;
    let route = Route::new(json!({ "url": receiver.url }), json!({}));
    join_all((0..16).map(async |_| {
        for n in 0..40 {
            route.send(json!(n)).await.unwrap();
        }
    }))
    .await;
    let peers: HashSet<_> = receiver.seen().iter().map(|seen| seen.peer).collect();
    assert!(peers.len() <= 16, "640 requests, 16 at a time, took {} connections", peers.len());
}

#[tokio::test]
async fn requests_go_through_the_proxy() {
    let (proxy, (_held, url)) = (Receiver::answering(200, "").await, refusing());
    let config = json!({ "url": format!("{url}/hook"), "proxy": proxy.url.replace("//", "//a:b@") });
    Route::new(config, json!({})).send(json!({})).await.unwrap();
    assert_eq!(proxy.last().uri.to_string(), format!("{url}/hook"));
    assert_eq!(proxy.last().header("proxy-authorization"), "Basic YTpi");
}

#[tokio::test]
async fn a_connection_that_the_server_has_closed_is_not_used() {
    let (listener, route) = listening().await;
    for answer in ["204 No Content", "200 OK\r\nconnection: close\r\ncontent-length: 0", "204 No Content"] {
        let serve = async { answer_with(&mut next_request(&listener).await, answer, "").await };
        tokio::join!(route.send(json!({})), serve).0.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn the_answer_to_a_cancelled_request_is_nobody_elses() {
    let (listener, route) = listening().await;
    let mut first = tokio::select! {
        verdict = route.send(json!({})) => panic!("{verdict:?}"),
        connection = next_request(&listener) => connection,
    };
    assert_eq!(first.read_line(&mut String::new()).await.unwrap(), 0, "the connection is closed");
    let serve = async { answer_with(&mut next_request(&listener).await, "400 Bad\r\ncontent-length: 3", "bad").await };
    assert_eq!(tokio::join!(route.send(json!({})), serve).0.unwrap_err().cause, "HTTP 400 Bad Request: bad");
}

#[tokio::test]
async fn a_reply_may_come_in_any_framing() {
    let (listener, route) = listening().await;
    let delivery = eventfan_core::Delivery { wants_reply: true, ..event(json!({})) };
    for (head, body) in [
        ("200 OK\r\ntransfer-encoding: chunked\r\nconnection: close", "2\r\nye\r\n1\r\ns\r\n0\r\nx-sum: 1\r\n\r\n"),
        ("103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 3", "yes"),
        ("200 OK", "yes"),
    ] {
        let serve = async { answer_with(&mut next_request(&listener).await, head, body).await };
        assert_eq!(tokio::join!(route.deliver(&delivery), serve).0.unwrap().reply.unwrap().body, "yes", "{head}");
    }
}

#[tokio::test]
async fn a_server_that_answers_early_still_gets_the_whole_event() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let route = Route::new(json!({ "url": format!("http://{}", listener.local_addr().unwrap()) }), json!({}));
    let delivery = event(json!("x".repeat(16 << 20)));
    let serve = async {
        let (mut connection, mut body) = (next_request(&listener).await, Vec::new());
        answer_with(&mut connection, "202 Accepted\r\ncontent-length: 0", "").await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        connection.read_to_end(&mut body).await.unwrap();
        body
    };
    let (verdict, body) = tokio::join!(async { { route }.deliver(&delivery).await }, serve);
    verdict.unwrap();
    assert_eq!(body.len(), delivery.event().json().len());
}

async fn listening() -> (TcpListener, Route) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, Route::new(json!({ "url": url }), json!({ "method": "GET" })))
}

/// A new connection, whose request has been read.
async fn next_request(listener: &TcpListener) -> BufReader<TcpStream> {
    let (mut connection, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
    while connection.read_line(&mut head).await.unwrap() > 2 {}
    connection
}

async fn answer_with(connection: &mut BufReader<TcpStream>, head: &str, body: &str) {
    connection.write_all(format!("HTTP/1.1 {head}\r\n\r\n{body}").as_bytes()).await.unwrap();
}
