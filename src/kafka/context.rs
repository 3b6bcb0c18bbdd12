//! What librdkafka calls back into: logs, tokens and rebalances.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;

use eventfan_core::{Throttle, redact};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::oauth::Tokens;

/// All clients fail alike when the broker is gone, so they share one allowance of log lines.
static ERRORS: Throttle = Throttle::new();

pub struct Context {
    oauth: Option<Arc<Tokens>>,
    last_error: Mutex<Option<String>>,
    /// Rebalances that await an answer. `None` answers them at once, for a consumer that is closing.
    rebalances: Mutex<Option<VecDeque<Rebalance>>>,
}

/// A change of assignment. The group waits until it is [accepted](Self::accept).
pub enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

impl Rebalance {
    /// The consumer fetches nothing of what it is assigned. Other clients read that.
    pub fn accept(&self, consumer: &BaseConsumer<Context>) -> KafkaResult<()> {
        let is_cooperative = matches!(
            consumer.rebalance_protocol(),
            RebalanceProtocol::Cooperative
        );
        match self {
            Self::Assign(partitions) => {
                let mut partitions = partitions.clone();
                partitions.set_all_offsets(Offset::End)?;
                if is_cooperative {
                    consumer.incremental_assign(&partitions)?;
                } else {
                    consumer.assign(&partitions)?;
                }
                consumer.pause(&partitions)
            }
            Self::Revoke(partitions) if is_cooperative => consumer.incremental_unassign(partitions),
            Self::Revoke(_) => consumer.unassign(),
        }
    }
}

impl Context {
    pub(super) fn new(oauth: Option<Arc<Tokens>>) -> Self {
        Self {
            oauth,
            last_error: Mutex::default(),
            rebalances: Mutex::new(Some(VecDeque::new())),
        }
    }

    pub fn next_rebalance(&self) -> Option<Rebalance> {
        self.rebalances.lock().as_mut()?.pop_front()
    }

    /// Accepts every rebalance from now on, as closing needs.
    pub fn stop_deferring(consumer: &BaseConsumer<Self>) {
        let waiting = consumer.context().rebalances.lock().take();
        for rebalance in waiting.into_iter().flatten() {
            let _ = rebalance.accept(consumer);
        }
    }

    /// The cause behind a mere time-out, such as a refused login.
    pub(super) fn take_error(&self) -> Option<String> {
        self.last_error.lock().take()
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility} {}", redact(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use rdkafka::error::RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, PartitionEOF};
        if matches!(
            error.rdkafka_error_code(),
            Some(AllBrokersDown | AutoOffsetReset | PartitionEOF)
        ) {
            return;
        }
        let reason = redact(reason);
        if let Some(suppressed) = ERRORS.allow() {
            tracing::warn!(suppressed, "Kafka: {reason}");
        }
        *self.last_error.lock() = Some(reason);
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let tokens = self
            .oauth
            .as_ref()
            .ok_or("OAUTHBEARER needs `oauth` under [kafka]")?;
        Ok(tokens.current()?)
    }
}

impl ConsumerContext for Context {
    /// Leaves the answer to the consumer's owner, which can drain without blocking its other partitions.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                Rebalance::Assign(partitions.clone())
            }
            _ => Rebalance::Revoke(partitions.clone()),
        };
        match &mut *self.rebalances.lock() {
            Some(waiting) => waiting.push_back(rebalance),
            None => {
                let _ = rebalance.accept(consumer);
            }
        }
    }
}
