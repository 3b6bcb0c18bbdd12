//! Connections: kept alive, proxied, and under mutual TLS.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use eventfan_core::FailureKind;
use futures::future::join_all;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use serde_json::json;

use crate::Route;
use crate::receiver::{Receiver, refusing};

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
    // A request may start to connect just before another connection comes free.
    assert!(peers.len() <= 64, "640 requests took {} connections", peers.len());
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
#[ignore = "needs scripts/services"]
async fn mutual_tls_needs_the_authority_and_our_certificate() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/services");
    let certs = String::from_utf8(Command::new(script).arg("certs").output().unwrap().stdout).unwrap();
    let certs = Path::new(certs.trim());
    let url = serve_mutual_tls(certs);
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|file| std::fs::read_to_string(certs.join(file)).unwrap());
    for (tls, expected) in [
        (json!({ "ca": ca, "cert": cert, "key": key }), None),
        (json!({ "cert": cert, "key": key }), Some(FailureKind::Unavailable)),
        (json!({ "ca": ca }), Some(FailureKind::Unavailable)),
    ] {
        let verdict = Route::new(json!({ "url": url, "tls": tls }), json!({ "method": "GET" })).send(json!({})).await;
        assert_eq!(verdict.as_ref().err().map(|failure| failure.kind), expected, "{verdict:?}");
    }
}

fn serve_mutual_tls(certs: &Path) -> String {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate_chain_file(certs.join("server.pem")).unwrap();
    acceptor.set_private_key_file(certs.join("server.key"), SslFiletype::PEM).unwrap();
    acceptor.set_ca_file(certs.join("ca.pem")).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        // Closing a socket with unread data would reset it, and the client might not see the alert.
        let mut open = Vec::new();
        for socket in listener.incoming().flatten() {
            open.push(socket.try_clone().unwrap());
            if let Ok(mut stream) = acceptor.accept(socket) {
                BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
            }
        }
    });
    url
}
