//! Publishes on one channel with confirms pipelined.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, ChannelState, Confirmation};
use tokio::sync::{mpsc, oneshot};

use crate::message::Message;

/// The most messages that are published and not yet confirmed.
const WINDOW: usize = 4096;

/// What the broker did with a message.
pub enum PublishResult {
    Queued,
    Unroutable,
    Refused,
    Failed(lapin::Error),
}

struct Request {
    message: Arc<Message>,
    properties: BasicProperties,
    outcome: oneshot::Sender<PublishResult>,
}

/// A task owns the confirms, so a caller that is cancelled leaves nothing behind.
pub struct Publisher {
    channel: Channel,
    requests: mpsc::Sender<Request>,
}

impl Publisher {
    pub async fn start(channel: Channel, exchange: ShortString) -> lapin::Result<Self> {
        channel.confirm_select(<_>::default()).await?;
        let (requests, inbox) = mpsc::channel(WINDOW);
        tokio::spawn(publish_all(channel.clone(), exchange, inbox));
        Ok(Self { channel, requests })
    }

    pub fn is_open(&self) -> bool {
        self.channel.status().connected() && !self.requests.is_closed()
    }

    pub async fn publish(
        &self,
        message: Arc<Message>,
        properties: BasicProperties,
    ) -> PublishResult {
        let (outcome, answer) = oneshot::channel();
        // If the task has ended, the request is dropped, which the answer shows.
        _ = self
            .requests
            .send(Request {
                message,
                properties,
                outcome,
            })
            .await;
        let closed =
            || lapin::ErrorKind::InvalidChannelState(ChannelState::Closed, "basic.publish").into();
        answer
            .await
            .unwrap_or_else(|_| PublishResult::Failed(closed()))
    }
}

async fn publish_all(channel: Channel, exchange: ShortString, mut inbox: mpsc::Receiver<Request>) {
    let channel = &channel;
    let exchange = &exchange;
    let mut confirms = futures::stream::poll_fn(|context| inbox.poll_recv(context))
        .map(
            |Request {
                 message,
                 properties,
                 outcome,
             }| async move {
                let options = BasicPublishOptions {
                    mandatory: true,
                    immediate: false,
                };
                let key = message.routing_key.clone();
                let body = message.body();
                let confirmed = async {
                    channel
                        .basic_publish(exchange.clone(), key, options, &body, properties)
                        .await?
                        .await
                };
                (confirmed.await, message.clone(), outcome)
            },
        )
        .buffered(WINDOW);

    // lapin hands a returned message to the next confirm, which may be an earlier message's. So confirms are read in
    // the order of publishing, and returns are matched by message id.
    let mut returned = HashMap::<ShortString, usize>::new();
    while let Some((confirmed, message, outcome)) = confirms.next().await {
        let accepted = confirmed.as_ref().is_ok_and(Confirmation::is_ack);
        let judged = confirmed.map(|confirmation| {
            if let Some(id) = confirmation
                .take_message()
                .and_then(|back| back.properties.message_id().clone())
            {
                *returned.entry(id).or_default() += 1;
            }
            match returned.remove_entry(&message.id) {
                Some((id, count)) => {
                    if count > 1 {
                        returned.insert(id, count - 1);
                    }
                    PublishResult::Unroutable
                }
                None if accepted => PublishResult::Queued,
                None => PublishResult::Refused,
            }
        });
        _ = outcome.send(judged.unwrap_or_else(PublishResult::Failed));
    }
}
