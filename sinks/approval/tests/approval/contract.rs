use eventfan_approval::Approval;
use eventfan_core::Delivery;
use eventfan_core::testkit::contract;
use serde_json::json;

use crate::bench::Bench;

#[tokio::test]
async fn keeps_the_sink_contract() {
    let bench = Bench::new(json!({}));
    let opened = async |delivery: &Delivery| {
        format!("{:?}", bench.worker.emitted.lock()).contains(delivery.event().id())
    };
    contract::working::<Approval>(&bench.worker, json!({}), json!({}), opened).await;
}
