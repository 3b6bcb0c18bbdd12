//! TLS: with our certificate, over HTTP/2, and through a proxy's tunnel.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use eventfan_core::testkit::TestWorker;
use eventfan_core::{AnySink, FailureKind, Setup, Sink};
use eventfan_webhook::Webhook;
use futures::future::join_all;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper::{Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use openssl::ssl::{self, AlpnError, Ssl, SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;

use crate::{Route, event};

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn mutual_tls_needs_the_authority_and_our_certificate() {
    let server = Server::speaking(b"\x08http/1.1").await;
    for (lacking, expected) in [
        (&[][..], None),
        (&["ca"], Some(FailureKind::Unavailable)),
        (&["cert", "key"], Some(FailureKind::Unavailable)),
    ] {
        let mut tls = credentials();
        tls.as_object_mut()
            .unwrap()
            .retain(|key, _| !lacking.contains(&key.as_str()));
        let route = Route::new(
            json!({ "url": server.url, "tls": tls }),
            json!({ "method": "GET" }),
        );
        let verdict = route.send(json!({})).await;
        assert_eq!(
            verdict.as_ref().err().map(|failure| failure.kind),
            expected,
            "{verdict:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn requests_share_one_http2_connection() {
    let server = Server::speaking(b"\x02h2").await;
    let route = Route::new(
        json!({ "url": format!("{}/hook?a=1", server.url), "tls": credentials() }),
        json!({}),
    );
    route.send(json!({})).await.unwrap();
    assert!(
        join_all((0..50).map(|n| route.send(json!(n))))
            .await
            .iter()
            .all(Result::is_ok)
    );
    let seen = server.seen.lock();
    assert_eq!(seen.len(), 51);
    assert_eq!(seen.iter().collect::<HashSet<_>>().len(), 1, "{seen:?}");
    assert_eq!(
        (seen[0].1, &seen[0].2),
        (Version::HTTP_2, &format!("{}/hook?a=1", server.url))
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_declined_http2_request_is_sent_again_a_few_times() {
    let server = Server::speaking(b"\x02h2").await;
    let route = Route::new(
        json!({ "url": server.url, "tls": credentials() }),
        json!({ "path": "/decline/{{data}}" }),
    );
    route.send(json!(2)).await.unwrap();
    assert_eq!(server.seen.lock().len(), 3);
    assert_eq!(
        route.send(json!(100)).await.unwrap_err().kind,
        FailureKind::Retry
    );
    assert_eq!(server.seen.lock().len(), 3 + 4);
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_proxy_gets_its_login_and_sees_nothing_of_the_request() {
    let (server, proxy) = (
        Server::speaking(b"\x08http/1.1").await,
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let (address, host) = (
        proxy.local_addr().unwrap(),
        server.url.trim_start_matches("https://"),
    );
    let config = json!({ "url": format!("{}/hook", server.url), "tls": credentials(), "proxy": format!("http://a:b@{address}") });
    let route = Route::new(config, json!({}));
    let tunnel = async {
        let (mut client, mut head) = (
            BufReader::new(proxy.accept().await.unwrap().0),
            String::new(),
        );
        while client.read_line(&mut head).await.unwrap() > 2 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut target = TcpStream::connect(host).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut target).await });
        head
    };
    let (verdict, head) = tokio::join!(route.send(json!({})), tunnel);
    verdict.unwrap();
    assert!(
        head.starts_with(&format!("CONNECT {host} ")) && head.contains("Basic YTpi"),
        "{head}"
    );
    assert_eq!(server.seen.lock()[0].2, "/hook");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_secure_server_that_answers_early_still_gets_the_whole_event() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let route = Route::new(json!({ "url": url, "tls": credentials() }), json!({}));
    let delivery = event(json!((0..2_000_000).collect::<Vec<_>>()));
    let serve = async {
        let ssl = Ssl::new(acceptor(b"\x08http/1.1").context()).unwrap();
        let mut stream = SslStream::new(ssl, listener.accept().await.unwrap().0).unwrap();
        Pin::new(&mut stream).accept().await.unwrap();
        let (mut connection, mut body) = (BufReader::new(stream), Vec::new());
        while connection.read_line(&mut String::new()).await.unwrap() > 2 {}
        connection
            .write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")
            .await
            .unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        // The client leaves without a closing alert.
        let _ = connection.read_to_end(&mut body).await;
        body
    };
    let (verdict, body) = tokio::join!(async { { route }.deliver(&delivery).await }, serve);
    verdict.unwrap();
    assert!(
        body == delivery.event().json().as_bytes(),
        "{} bytes arrived",
        body.len()
    );
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn an_http2_connection_that_answers_nothing_is_replaced() {
    let (server, timeout) = (Server::speaking(b"\x02h2").await, Duration::from_secs(2));
    let setup = Setup {
        timeout,
        ..Arc::new(TestWorker::default()).setup::<Webhook>("hook")
    };
    let config =
        eventfan_core::settings::read(&json!({ "url": server.url, "tls": credentials() })).unwrap();
    let sink = Arc::new(Webhook::build(config, &setup).unwrap());
    let route = Route {
        with: sink.prepare_with(&json!({ "path": "/{{data}}" })).unwrap(),
        sink,
    };

    route.send(json!("first")).await.unwrap();
    assert!(
        tokio::time::timeout(timeout, route.send(json!("hang")))
            .await
            .is_err()
    );
    route.send(json!("next")).await.unwrap();
    let peers: Vec<_> = server.seen.lock().iter().map(|seen| seen.0).collect();
    assert!(peers[0] == peers[1] && peers[1] != peers[2], "{peers:?}");
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn slow_handshakes_leave_few_spare_connections_behind() {
    let server = Server::speaking(b"\x08http/1.1").await;
    let route = Route::new(
        json!({ "url": server.url, "tls": credentials() }),
        json!({}),
    );
    join_all((0..32).map(async |_| {
        for n in 0..200 {
            route.send(json!(n)).await.unwrap();
        }
    }))
    .await;
    tokio::time::sleep(200 * HANDSHAKE).await;
    let accepted = *server.accepted.lock();
    assert!(
        accepted <= 2 * 32 + 16,
        "32 requests at a time opened {accepted} connections"
    );
}

const HANDSHAKE: Duration = Duration::from_millis(10);

fn acceptor(protocol: &'static [u8]) -> SslAcceptor {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor
        .set_certificate_chain_file(certificate("server.pem"))
        .unwrap();
    acceptor
        .set_private_key_file(certificate("server.key"), SslFiletype::PEM)
        .unwrap();
    acceptor.set_ca_file(certificate("ca.pem")).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    acceptor.set_alpn_select_callback(|_, offer| {
        ssl::select_next_proto(protocol, offer).ok_or(AlpnError::NOACK)
    });
    acceptor.build()
}

/// It demands a client's certificate, and refuses a request that carries the proxy's login. It declines `/decline/N`
/// until it has seen more than N requests, and never answers `/hang`.
struct Server {
    url: String,
    accepted: Arc<Mutex<usize>>,
    seen: Arc<Mutex<Vec<(SocketAddr, Version, String)>>>,
}

impl Server {
    /// `protocol` is in the form of ALPN.
    async fn speaking(protocol: &'static [u8]) -> Self {
        let (acceptor, listener) = (
            acceptor(protocol),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let server = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
            accepted: Arc::default(),
        };
        let (seen, accepted) = (server.seen.clone(), server.accepted.clone());
        tokio::spawn(async move {
            // Closing a socket with unread data would reset it, and the client might not see the alert.
            let mut refused = Vec::new();
            while let Ok((socket, peer)) = listener.accept().await {
                *accepted.lock() += 1;
                tokio::time::sleep(HANDSHAKE).await;
                let mut stream =
                    SslStream::new(Ssl::new(acceptor.context()).unwrap(), socket).unwrap();
                if Pin::new(&mut stream).accept().await.is_err() {
                    refused.push(stream);
                    continue;
                }
                let seen = seen.clone();
                let answer = service_fn(move |request| {
                    seen.lock()
                        .push((peer, request.version(), request.uri().to_string()));
                    let status = if request.headers().contains_key("proxy-authorization") {
                        400
                    } else {
                        200
                    };
                    let declines = request
                        .uri()
                        .path()
                        .strip_prefix("/decline/")
                        .map_or(0, |n| n.parse().unwrap());
                    let (hangs, is_taken) = (
                        request.uri().path() == "/hang",
                        seen.lock().len() > declines,
                    );
                    async move {
                        if hangs {
                            std::future::pending::<()>().await;
                        }
                        if !is_taken {
                            return Err(h2::Error::from(h2::Reason::REFUSED_STREAM));
                        }
                        Ok(Response::builder()
                            .status(status)
                            .body(Full::new(&b"thanks"[..]))
                            .unwrap())
                    }
                });
                let http = auto::Builder::new(TokioExecutor::new());
                tokio::spawn(
                    http.serve_connection(TokioIo::new(stream), answer)
                        .into_owned(),
                );
            }
        });
        server
    }
}

fn credentials() -> Value {
    let read = |file| std::fs::read_to_string(certificate(file)).unwrap();
    json!({ "ca": read("ca.pem"), "cert": read("client.pem"), "key": read("client.key") })
}

fn certificate(file: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/services");
    let folder =
        String::from_utf8(Command::new(script).arg("certs").output().unwrap().stdout).unwrap();
    PathBuf::from(folder.trim()).join(file)
}
