//! eventfan's RabbitMQ sink.
