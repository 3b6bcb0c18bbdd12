//! The sink on SQLite. The store's own suite shows that the search engine behaves the same.

mod contract;
mod keeping;
mod masking;
mod reading;

use std::path::Path;
use std::sync::Arc;

use eventfan_audit::Audit;
use eventfan_core::store::{Hit, Query};
use eventfan_core::testkit::{self, TestWorker};
use eventfan_core::{Delivery, Position};
use serde_json::{Value, json};

fn worker() -> Arc<TestWorker> {
    let config = eventfan_store::Config {
        path: Some(":memory:".into()),
        ..Default::default()
    };
    let store = eventfan_store::open(&config, "test", Path::new(".")).unwrap();
    Arc::new(TestWorker {
        store: Some(store),
        ..TestWorker::default()
    })
}

fn audit(config: Value) -> Arc<Audit> {
    worker().add("audit", &config).unwrap()
}

/// A delivery of an event with these members, and with the required ones where they are missing.
fn event(members: Value) -> Delivery {
    let mut event =
        json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "order.paid" });
    event
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    testkit::delivery(event)
}

fn activity(id: &str, kind: &str, time: &str, data: Value) -> Delivery {
    let members = json!({ "id": id, "source": "/eventfan/test", "type": format!("eventfan.{kind}"), "time": time, "data": data });
    Delivery {
        is_activity: true,
        ..event(members)
    }
}

fn in_case(mut delivery: Delivery, case: &str) -> Delivery {
    delivery.scope.case = Some(case.into());
    delivery
}

fn at(delivery: Delivery, offset: i64) -> Delivery {
    let position = Position {
        topic: "orders".into(),
        partition: 0,
        offset,
        timestamp: Some(chrono::Utc::now()),
    };
    Delivery {
        position: Some(position),
        ..delivery
    }
}

async fn keep(audit: &Audit, deliveries: &[Delivery]) {
    assert_eq!(
        audit
            .keep(deliveries)
            .await
            .into_iter()
            .map(Result::unwrap)
            .count(),
        deliveries.len()
    );
}

async fn history(audit: &Audit) -> Vec<Hit> {
    audit
        .reader()
        .search(&Query::default(), None, 1000)
        .await
        .unwrap()
}
