//! Reads a queue, and acknowledges messages only once they are safe elsewhere.

use std::time::Duration;

use eventfan_core::{Backoff, Failure};
use futures::StreamExt;
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::fields::Name;
use crate::incoming::Incoming;
use crate::stream;
use crate::stream::Bookmark;

const RECONNECTS: Backoff = Backoff {
    first: Duration::from_millis(100),
    longest: Duration::from_secs(5),
};
/// How long a queue must be quiet before it is asked whether it is empty.
const QUIET: Duration = Duration::from_millis(200);

/// A stream is never empty, so it counts as read once it has been quiet for this long.
const STREAM_QUIET: Duration = Duration::from_secs(1);

/// Reads one queue in order.
pub struct Consumer<'a> {
    /// Where the queue is.
    pub broker: &'a Broker,
    /// The queue.
    pub queue: &'a Name,
    /// The most messages that are taken and not yet acknowledged.
    pub prefetch: u16,
    /// Be the queue's only consumer, or wait until the other has gone, so that the queue's order holds.
    pub exclusive: bool,
    /// Return once the queue is empty.
    pub until_empty: bool,
    /// Is told why the queue is not being read, or `None` while it is.
    pub problem: &'a Mutex<Option<String>>,
    /// For a stream: where to go on, which is moved along as batches are kept.
    pub bookmark: Option<&'a Mutex<Option<Bookmark>>>,
}

impl Consumer<'_> {
    /// Whether the queue is a stream. It asks until the broker answers.
    pub async fn is_stream(&self) -> bool {
        let mut failures = 0;
        loop {
            match stream::is_stream(self.broker, self.queue).await {
                Ok(is_stream) => return is_stream,
                Err(failure) => self.report(&failure),
            }
            failures += 1;
            tokio::time::sleep(RECONNECTS.after_failures(failures)).await;
        }
    }

    /// Notes why the queue is not being read, and logs that if it is news.
    pub fn report(&self, failure: &Failure) {
        if self.problem.lock().replace(failure.cause.clone()).as_ref() != Some(&failure.cause) {
            tracing::warn!(
                queue = self.queue.as_str(),
                "cannot read the queue, and will keep trying: {failure}"
            );
        }
    }
    /// Hands batches to `keep`, one at a time, until `stop`. It connects again whenever it must.
    ///
    /// A batch is acknowledged when `keep` returns, so `keep` retries until the batch is safe. Handing messages back
    /// instead would use up a quorum queue's delivery limit.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        stop: &CancellationToken,
        keep: impl Fn(Vec<Incoming>) -> F,
    ) {
        let mut failures = 0;
        loop {
            let failure = match stop.run_until_cancelled(self.subscribe()).await {
                None => return,
                Some(Err(_)) if self.until_empty && self.is_empty().await => return,
                Some(Err(failure)) => failure,
                Some(Ok((channel, messages))) => {
                    tracing::info!(queue = self.queue.as_str(), "reading from {}", self.broker);
                    failures = 0;
                    *self.problem.lock() = None;
                    match self.read(&channel, messages, stop, &keep).await {
                        Ok(()) => return,
                        Err(failure) => failure,
                    }
                }
            };
            self.report(&failure);
            failures += 1;
            stop.run_until_cancelled(tokio::time::sleep(RECONNECTS.after_failures(failures)))
                .await;
        }
    }

    /// Tries the connection and looks for the queue, changing nothing, and says what it reached.
    pub async fn check(&self) -> Result<String, Failure> {
        let channel = self.broker.channel().await?;
        if !self.broker.topology.has_queue(self.queue) {
            self.backlog(&channel).await?;
        }
        Ok(format!(
            "the queue {} of {}",
            self.queue.as_str(),
            self.broker
        ))
    }

    async fn subscribe(&self) -> Result<(Channel, lapin::Consumer), Failure> {
        let channel = self.broker.declared_channel().await?;
        let arguments = match self.bookmark.map(|bookmark| bookmark.lock().clone()) {
            Some(bookmark) => stream::resume_after(self.broker, self.queue, bookmark).await?,
            None => FieldTable::default(),
        };
        let subscribed = async {
            channel.basic_qos(self.prefetch, <_>::default()).await?;
            let options = BasicConsumeOptions {
                exclusive: self.exclusive,
                ..Default::default()
            };
            channel
                .basic_consume(self.queue.short(), "".into(), options, arguments)
                .await
        };
        let messages = subscribed.await.map_err(|error| {
            if error.to_string().contains("in exclusive use") {
                Failure::unavailable(
                    "another consumer has the queue, so this worker stands by; see `shared`",
                )
            } else {
                self.broker.unavailable(error)
            }
        })?;
        Ok((channel, messages))
    }

    async fn read<F: Future<Output = ()>>(
        &self,
        channel: &Channel,
        messages: lapin::Consumer,
        stop: &CancellationToken,
        keep: impl Fn(Vec<Incoming>) -> F,
    ) -> Result<(), Failure> {
        let lost = |error| self.broker.unavailable(error);
        // Half the window, so that the broker sends the next batch while this one is being kept.
        let mut batches = messages.ready_chunks(usize::from(self.prefetch).div_ceil(2));
        loop {
            let batch = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                batch = batches.next() => batch,
                () = tokio::time::sleep(STREAM_QUIET), if self.until_empty && self.bookmark.is_some() => break,
                () = tokio::time::sleep(QUIET), if self.until_empty && self.bookmark.is_none() => match self.backlog(channel).await? {
                    0 => break,
                    _ => continue,
                },
            };
            let batch =
                batch.ok_or_else(|| self.broker.unavailable("it cancelled the subscription"))?;
            let batch: Vec<Delivery> = batch.into_iter().collect::<Result<_, _>>().map_err(lost)?;
            let last = batch.last().expect("a chunk is never empty").acker.clone();
            let batch: Vec<Incoming> = batch.into_iter().map(Incoming::from).collect();
            let reached = batch.last().and_then(Bookmark::of);
            keep(batch).await;
            if let Some(bookmark) = self.bookmark {
                *bookmark.lock() = reached;
            }
            last.ack(BasicAckOptions { multiple: true })
                .await
                .map_err(lost)?;
        }
        // The broker's answer shows that it has read every acknowledgement.
        channel.close(200, "OK".into()).await.map_err(lost)
    }

    async fn is_empty(&self) -> bool {
        matches!(
            async { self.backlog(&self.broker.channel().await?).await }.await,
            Ok(0)
        )
    }

    async fn backlog(&self, channel: &Channel) -> Result<u32, Failure> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let queue = channel
            .queue_declare(self.queue.short(), passive, <_>::default())
            .await;
        Ok(queue
            .map_err(|error| self.broker.unavailable(error))?
            .message_count())
    }
}
