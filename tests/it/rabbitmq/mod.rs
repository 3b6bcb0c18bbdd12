//! The worker between real Kafka and real RabbitMQ.

mod crashes;
mod examples;
mod input;
#[path = "../../../sinks/amqp/tests/amqp/service.rs"]
mod service;
