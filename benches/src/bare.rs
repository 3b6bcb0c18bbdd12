//! The limit for each job: a consume loop and a client library, with no parsing, retries, order or commits.

use std::env::var;

use anyhow::{Error, Result, ensure};
use futures::{StreamExt, TryStreamExt, future};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use lettre::address::Envelope;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::extension::ClientId;
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::consumer::{Consumer, StreamConsumer};
use standardwebhooks::Webhook;

use crate::events::CLOSED;
use crate::job::Job;
use crate::kafka;
use crate::receivers::SECRET;

pub async fn run(job: Job) -> Result<()> {
    let topic = var("TOPIC")?;
    let concurrency = var("CONCURRENCY")?.parse::<usize>()?;
    let consumer: StreamConsumer = kafka::client()
        .set("group.id", &topic)
        .set("auto.offset.reset", "earliest")
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    consumer.subscribe(&[&topic])?;
    let events = consumer
        .stream()
        .try_filter(|record| {
            future::ready(
                job != Job::Skip
                    || record
                        .key()
                        .is_some_and(|key| key.starts_with(CLOSED.as_bytes())),
            )
        })
        .map_ok(|record| record.payload().unwrap_or_default().to_vec())
        .err_into::<Error>();
    let http = &reqwest::Client::builder().no_proxy().build()?;

    match job {
        Job::Webhook | Job::Skip => {
            let url = &var("WEBHOOK")?.parse::<reqwest::Url>()?;
            let signer = &Webhook::new(SECRET)?;
            let post = |event: Vec<u8>| async move {
                let now = chrono::Utc::now().timestamp();
                let signature = signer.sign("id", now, &event)?;
                let request = http
                    .post(url.clone())
                    .header("webhook-id", "id")
                    .header("webhook-timestamp", now);
                request
                    .header("webhook-signature", signature)
                    .body(event)
                    .send()
                    .await?
                    .error_for_status()?;
                Ok(())
            };
            events.try_for_each_concurrent(concurrency, post).await
        }
        Job::Audit => {
            let url = &format!("{}/{}-bare/_bulk", var("STORE")?, var("NAME")?);
            let post = |batch: Vec<Result<Vec<u8>>>| async move {
                let mut body = Vec::new();
                for event in batch {
                    [b"{\"create\":{}}\n", &event?[..], b"\n"]
                        .iter()
                        .for_each(|part| body.extend_from_slice(part));
                }
                http.post(url)
                    .body(body)
                    .send()
                    .await?
                    .error_for_status()?
                    .bytes()
                    .await?;
                Ok(())
            };
            events
                .ready_chunks(1000)
                .map(post)
                .buffer_unordered(4)
                .try_collect()
                .await
        }
        Job::Email => {
            let server = &var("SMTP")?.replace("smtp://", "");
            let envelope = &Envelope::new(
                Some("shop@example.com".parse()?),
                vec!["mira@example.com".parse()?],
            )?;
            let idle = &Mutex::new(Vec::new());
            let send = |event: Vec<u8>| async move {
                let reused = idle.lock().pop();
                let mut connection = match reused {
                    Some(connection) => connection,
                    None => {
                        AsyncSmtpConnection::connect_tokio1(
                            server,
                            None,
                            &ClientId::default(),
                            None,
                            None,
                        )
                        .await?
                    }
                };
                connection.send(envelope, &event).await?;
                idle.lock().push(connection);
                Ok(())
            };
            events.try_for_each_concurrent(concurrency, send).await
        }
        Job::Amqp => {
            let connection =
                Connection::connect(&var("AMQP")?, ConnectionProperties::default()).await?;
            let channel = &connection.create_channel().await?;
            let queue = topic.as_str();
            channel
                .confirm_select(ConfirmSelectOptions::default())
                .await?;
            let publish = |event: Vec<u8>| async move {
                let options = BasicPublishOptions {
                    mandatory: true,
                    ..Default::default()
                };
                let confirm = channel
                    .basic_publish("".into(), queue.into(), options, &event, properties())
                    .await?;
                ensure!(confirm.await?.is_ack(), "the broker refused a message");
                Ok(())
            };
            events.try_for_each_concurrent(concurrency, publish).await
        }
        Job::FanOut => Err(Error::msg("fan-out has no bare loop")),
    }
}

/// Those that eventfan sends, so that the broker has the same work.
fn properties() -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("eventfan-hops".into(), AMQPValue::LongLongInt(1));
    BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(format!("{:032x}", fastrand::u128(..)).into())
        .with_content_type("application/cloudevents+json".into())
        .with_headers(headers)
}
