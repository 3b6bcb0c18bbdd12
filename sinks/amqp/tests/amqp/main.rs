//! The sink and the consumer, against real RabbitMQ.

mod consuming;
mod contract;
mod publishing;
mod replying;
mod service;

use std::sync::Arc;
use std::time::Duration;

use eventfan_amqp::Amqp;
use eventfan_core::testkit::{self, TestWorker};
use eventfan_core::{ConfigError, Delivery, Setup, Sink, Verdict, settings};
use serde_json::{Value, json};

fn build(mut config: Value, timeout: Duration) -> Result<Amqp, ConfigError> {
    config
        .as_object_mut()
        .unwrap()
        .entry("url")
        .or_insert(service::url(service::port()).into());
    let setup = Setup {
        timeout,
        ..Arc::new(TestWorker::default()).setup::<Amqp>("bus")
    };
    Amqp::build(settings::read(&config)?, &setup)
}

fn sink(config: Value) -> Amqp {
    build(config, service::DEADLINE).unwrap()
}

fn order(id: impl ToString, data: Value) -> Delivery {
    let id = id.to_string();
    testkit::delivery(
        json!({ "specversion": "1.0", "id": id, "source": "/shop", "type": "order.placed", "data": data }),
    )
}

async fn deliver(sink: &Amqp, with: Value, delivery: &Delivery) -> Verdict {
    sink.deliver(&settings::read(&with).unwrap(), delivery)
        .await
}
