//! Connections: kept alive, and proxied.

use std::collections::HashSet;

use futures::future::join_all;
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
    assert!(
        peers.len() <= 16,
        "640 requests, 16 at a time, took {} connections",
        peers.len()
    );
}

#[tokio::test]
async fn requests_go_through_the_proxy() {
    let (proxy, (_held, url)) = (Receiver::answering(200, "").await, refusing());
    let config =
        json!({ "url": format!("{url}/hook"), "proxy": proxy.url.replace("//", "//a:b@") });
    Route::new(config, json!({})).send(json!({})).await.unwrap();
    assert_eq!(proxy.last().uri.to_string(), format!("{url}/hook"));
    assert_eq!(proxy.last().header("proxy-authorization"), "Basic YTpi");
}

#[tokio::test]
async fn a_gzipped_reply_is_read_up_to_the_limit() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, "a".repeat(5000).as_bytes()).unwrap();
    let zipped = encoder.finish().unwrap();
    let receiver = Receiver::start(move |_| ([("content-encoding", "gzip")], zipped.clone())).await;
    let asking = eventfan_core::Delivery {
        wants_reply: true,
        ..crate::event(json!({}))
    };
    let ask = async |limit| {
        Route::new(
            json!({ "url": receiver.url, "max_reply": limit }),
            json!({}),
        )
        .deliver(&asking)
        .await
    };

    assert_eq!(
        ask(5000).await.unwrap().reply.unwrap().body,
        "a".repeat(5000)
    );
    assert!(ask(4999).await.unwrap_err().cause.contains("max_reply"));
}
