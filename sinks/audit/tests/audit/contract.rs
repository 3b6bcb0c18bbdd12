use eventfan_audit::Audit;
use eventfan_core::Delivery;
use eventfan_core::testkit::contract;
use serde_json::json;

use crate::{history, worker};

#[tokio::test]
async fn keeps_the_sink_contract() {
    let worker = worker();
    let reader = worker.add::<Audit>("reader", &json!({})).unwrap();
    let arrived = async |delivery: &Delivery| {
        history(&reader)
            .await
            .iter()
            .any(|hit| hit.json.contains(delivery.event().id()))
    };
    contract::working::<Audit>(&worker, json!({}), json!({}), arrived).await;
}
