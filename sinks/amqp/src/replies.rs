//! A private queue that hands each reply to the request that it answers.

use std::collections::HashMap;
use std::sync::Arc;

use eventfan_core::Reply;
use futures::StreamExt;
use lapin::Channel;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::ShortString;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

/// Where a service sends its answer.
pub struct ReturnAddress {
    pub queue: ShortString,
    pub correlation_id: ShortString,
}

/// The requests by correlation id, or `None` once the queue is gone.
type Waiting = Mutex<Option<HashMap<ShortString, oneshot::Sender<Reply>>>>;

pub struct ReplyQueue {
    name: ShortString,
    waiting: Arc<Waiting>,
    _reader: AbortOnDropHandle<()>,
}

impl ReplyQueue {
    /// Declares the queue. If it is `for_one` request, a reply needs no correlation id.
    pub async fn open(channel: Channel, for_one: bool) -> lapin::Result<Self> {
        let private = QueueDeclareOptions {
            exclusive: true,
            auto_delete: true,
            ..Default::default()
        };
        let name = channel
            .queue_declare("".into(), private, <_>::default())
            .await?
            .name()
            .clone();
        let options = BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let mut replies = channel
            .basic_consume(name.clone(), "".into(), options, <_>::default())
            .await?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let closer = Closer(waiting.clone());
        let reader = tokio::spawn(async move {
            let _channel = channel;
            let closer = closer;
            while let Some(Ok(message)) = replies.next().await {
                let request = closer.0.lock().as_mut().and_then(|waiting| {
                    match message.properties.correlation_id() {
                        Some(id) => waiting.remove(id),
                        None if for_one => waiting.drain().next().map(|(_, request)| request),
                        None => None,
                    }
                });
                if let Some(request) = request {
                    let content_type = message
                        .properties
                        .content_type()
                        .as_ref()
                        .map(ShortString::to_string);
                    _ = request.send(Reply {
                        status: None,
                        content_type,
                        body: message.data.into(),
                    });
                }
            }
        });
        Ok(Self {
            name,
            waiting,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    pub fn is_open(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Starts to wait. Each attempt has a new correlation id, so a late reply answers nothing.
    pub fn expect(self: Arc<Self>) -> Expected {
        let correlation_id = ShortString::from(format!("{:032x}", fastrand::u128(..)));
        let (request, reply) = oneshot::channel();
        if let Some(waiting) = self.waiting.lock().as_mut() {
            waiting.insert(correlation_id.clone(), request);
        }
        Expected {
            address: ReturnAddress {
                queue: self.name.clone(),
                correlation_id,
            },
            reply,
            queue: self,
        }
    }
}

/// Ends every wait when the reader ends, however it does.
struct Closer(Arc<Waiting>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

pub struct Expected {
    pub address: ReturnAddress,
    reply: oneshot::Receiver<Reply>,
    queue: Arc<ReplyQueue>,
}

impl Expected {
    /// The reply, or `None` if the queue was lost first.
    pub async fn reply(&mut self) -> Option<Reply> {
        (&mut self.reply).await.ok()
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        if let Some(waiting) = self.queue.waiting.lock().as_mut() {
            waiting.remove(&self.address.correlation_id);
        }
    }
}
