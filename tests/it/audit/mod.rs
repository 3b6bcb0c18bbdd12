//! The audit history from outside: on stand-in Kafka with SQLite, and on the real servers.

mod api;
mod commands;

use std::ops::Deref;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Cluster, Endpoint, Site, event};

const ENGINE: &str = "http://127.0.0.1:9200";

/// A site whose history holds a shop's story: two orders, of which the CRM refused one, and an unreadable record.
struct Shop {
    site: Site,
    _crm: Endpoint,
}

/// The second order, with text that a careless reader would change.
const ODD: &str = r#"{"specversion":"1.0", "id":"=2","source":"/test","type":"order.placed","time":"2025-03-02T10:00:00+01:00","subject":"a,\"b\"","data":{"order":2,"total":1.10,"name":"Bo \u001b[2J","email":"bo@example.com","card":"4111-2222"}}"#;

impl Shop {
    /// `audit` is the rest of the sink's table, and may go on with others.
    async fn new(cluster: Cluster, audit: &str) -> Self {
        let crm = Endpoint::start(|request| async move {
            match request.json()["data"]["email"].as_str() {
                Some(address @ "bo@example.com") => {
                    (StatusCode::BAD_REQUEST, format!("no account for {address}"))
                }
                _ => (StatusCode::OK, String::new()),
            }
        });
        let (site, crm) = (Site::new(cluster, 2).await, crm.await);
        let store = if site.cluster.is_mock() {
            String::new()
        } else {
            format!("[store]\nurl = '{ENGINE}'")
        };
        site.configure(&format!(
            "{store}
            [[cases]]\ntype = 'order.*'\nkey = 'order/{{{{data.order}}}}'
            [[routes]]\ntype = '#'\nto = 'audit'
            [[routes]]\ntype = 'order.placed'\nto = 'crm'
            [sinks.crm]\nkind = 'webhook'\nurl = '{}'
            [sinks.audit]\nkind = 'audit'\n{audit}",
            crm.url
        ));
        let mut first = event(
            1,
            "order.placed",
            json!({ "order": 1, "name": "José Müller", "email": "jose@example.com" }),
        );
        first["time"] = "2025-03-01T10:00:00Z".into();
        site.produce([
            ("1", first.to_string()),
            ("2", ODD.into()),
            ("1", first.to_string()),
            ("3", "{broken".into()),
        ])
        .await;
        site.drain().await;
        Self { site, _crm: crm }
    }

    /// The ids of the producers' events that a search finds.
    async fn search(&self, arguments: &[&str]) -> Vec<Value> {
        let found = self
            .json(&[&["audit", "search", "--activity", "false"], arguments].concat())
            .await;
        found.iter().map(|event| event["id"].clone()).collect()
    }
}

impl Deref for Shop {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let remove = async {
            for path in ["", "_index_template/"]
                .iter()
                .filter(|_| !self.cluster.is_mock())
            {
                let _ = reqwest::Client::new()
                    .delete(format!("{ENGINE}/{path}{}-*", self.name))
                    .send()
                    .await;
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(remove));
        });
    }
}
