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
