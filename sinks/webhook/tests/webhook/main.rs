//! The webhook sink against HTTP servers on loopback.

mod auth;
mod http1;
mod receiver;
mod requests;
mod tls;
mod transport;
mod verdicts;

use std::sync::Arc;

use eventfan_core::testkit::{self, TestWorker, contract};
use eventfan_core::{AnySink, AnyWith, Delivery, Verdict};
use eventfan_webhook::Webhook;
use serde_json::{Value, json};

use self::receiver::Receiver;

/// A sink and one `with` table.
struct Route {
    sink: Arc<Webhook>,
    with: AnyWith,
}

impl Route {
    fn new(config: Value, with: Value) -> Self {
        let sink = Arc::new(TestWorker::default())
            .add::<Webhook>("hook", &config)
            .unwrap();
        Self {
            with: sink.prepare_with(&with).unwrap(),
            sink,
        }
    }

    async fn deliver(&self, delivery: &Delivery) -> Verdict {
        self.sink.attempt(&[(&self.with, delivery)]).await.remove(0)
    }

    async fn send(&self, data: Value) -> Verdict {
        self.deliver(&event(data)).await
    }
}

fn event(data: Value) -> Delivery {
    testkit::delivery(
        json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "order", "data": data }),
    )
}

#[tokio::test]
async fn keeps_the_sink_contract() {
    let worker = Arc::default();
    for format in ["structured", "batch"] {
        let receiver = Receiver::answering(200, "").await;
        let arrived = async |delivery: &Delivery| {
            receiver
                .seen()
                .iter()
                .any(|seen| seen.text().contains(delivery.event().json()))
        };
        contract::working::<Webhook>(
            &worker,
            json!({ "url": receiver.url, "format": format }),
            json!({}),
            arrived,
        )
        .await;
    }
    let (_held, url) = receiver::refusing();
    contract::unreachable::<Webhook>(&worker, json!({ "url": url }), json!({})).await;
}

#[test]
fn a_bad_config_names_its_key() {
    let worker = Arc::new(TestWorker::default());
    let url = "http://127.0.0.1";
    for (config, with, key) in [
        (
            json!({ "url": "example.com/private-path" }),
            json!({}),
            "url",
        ),
        (json!({ "url": "http://{{data.host}}/" }), json!({}), "url"),
        (
            json!({ "url": url, "secret": "not base64!" }),
            json!({}),
            "secret",
        ),
        (
            json!({ "url": url, "auth": { "username": "a" } }),
            json!({}),
            "auth",
        ),
        (
            json!({ "url": url, "tls": { "ca": "ca.pem" } }),
            json!({}),
            "tls.ca",
        ),
        (json!({ "url": url, "batch": 5 }), json!({}), "format"),
        (
            json!({ "url": url }),
            json!({ "method": "FETCH" }),
            "method",
        ),
        (
            json!({ "url": url }),
            json!({ "path": "https://example.com" }),
            "path",
        ),
        (
            json!({ "url": url }),
            json!({ "headers": { "Host": "{{data.host}}" } }),
            "headers.Host",
        ),
    ] {
        let error = worker
            .add::<Webhook>("hook", &config)
            .and_then(|sink| sink.prepare_with(&with))
            .unwrap_err();
        assert_eq!(error.path.join("."), key, "{error}");
        assert!(!error.message.contains("private-path"));
    }
}
