//! Writes activity, dead letters and parked deliveries to their topics.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use eventfan_core::activity::{self, Activity};
use eventfan_core::mask::Masks;
use eventfan_core::{Backoff, Event, HOPS_HEADER, Throttle};
use eventfan_decode::Record;
use futures::future::try_join_all;
use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::producer::{Outgoing, Producer, SendError, Sending};
use super::receipt::Receipt;
use crate::dead::{DeadLetter, Marker, Omitted, Original, SharedCopies, Stored};
use crate::parked::Write;
use crate::random::random_id;

const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(250),
    longest: Duration::from_secs(1),
};

static FAILURES: Throttle = Throttle::new();
static DEAD_LETTERS: Throttle = Throttle::new();

pub struct Journal {
    /// The deployment's.
    pub name: String,
    pub activity_topic: String,
    pub dead_topic: String,
    pub parked_topic: String,
    pub shared_copies: SharedCopies,
    /// What must be hidden in receipts, the log and the API.
    pub masks: Masks,
    pub producer: Arc<dyn Producer>,
    /// Writes that no record waits for. A drain and a stop do.
    pub background: TaskTracker,
}

impl Journal {
    /// A receipt's event, without what is masked in the event that it is about.
    pub fn masked(&self, receipt: Receipt, about: &Event) -> Event {
        self.masks.conceal(receipt.into_event(&self.name), about)
    }

    /// Queues activity, keyed so that a case's stays in order. It has the hops of its cause, so that a loop ends.
    pub fn queue(&self, activity: &Event, hops: u32) -> Sending {
        // A receipt with no case is spared being read.
        let case = activity
            .json()
            .contains(r#""case""#)
            .then(|| activity.attribute("case"))
            .flatten();
        let count = (hops > 0).then(|| hops.to_string());
        let headers = [
            Outgoing::STRUCTURED,
            (HOPS_HEADER, count.as_deref().map(str::as_bytes)),
        ];
        self.producer.send(Outgoing {
            topic: &self.activity_topic,
            key: case.as_deref().map(str::as_bytes),
            headers: if hops > 0 { &headers } else { &headers[..1] },
            value: Some(activity.json().as_bytes()),
        })
    }

    /// Tries once to write activity, shortened if it is too large.
    pub async fn emit(&self, activity: &Event, hops: u32) -> Result<(), SendError> {
        match self.queue(activity, hops).await {
            Err(SendError::TooLarge) => {
                // Echoes go first: the history could not find those of a value that is left out.
                let concealed = self.masks.conceal(activity.clone(), activity);
                self.queue(&activity::shortened(&concealed), hops).await
            }
            sent => sent,
        }
    }

    /// Returns when Kafka has the activity, for what must be written before an offset is committed.
    pub async fn emit_with_retries(&self, activity: &Event, hops: u32) {
        retry(&self.activity_topic, || self.emit(activity, hops)).await;
    }

    /// An event of type `eventfan.<kind>` about this moment.
    pub fn activity(&self, kind: &str, data: Value) -> Event {
        let activity = Activity {
            kind,
            id: format!("{:032x}", fastrand::u128(..)),
            time: Utc::now(),
            case: None,
            data,
        };
        activity.into_event(&self.name)
    }

    /// Emits such an event in the background.
    pub fn announce(self: &Arc<Self>, kind: &str, data: Value) {
        let event = self.activity(kind, data);
        let journal = self.clone();
        self.background
            .spawn(async move { journal.emit_with_retries(&event, 0).await });
    }

    /// Returns when Kafka has the letter of a delivery. Those of a large event's recipients share one copy of it.
    pub async fn write_refusal(&self, letter: DeadLetter<Omitted>, record: &Record<'_>) {
        if let Some(suppressed) = DEAD_LETTERS.allow() {
            let sink = letter.delivery.as_ref().map(|refused| &refused.sink);
            tracing::warn!(
                sink,
                delivery = letter.id,
                suppressed,
                "a delivery is a dead letter now; see `eventfan dead list`"
            );
        }
        let Some(cell) = self.shared_copies.cell_for(&letter, record) else {
            return self
                .write_dead_letter(letter.with_record(Original::of(record)))
                .await;
        };
        let write_copy = || async {
            let id = format!("{:032x}", random_id());
            let pieces = Original::of(record).in_pieces(&id);
            self.write_to_dead_topic(&pieces).await;
            (id, pieces.len())
        };
        let (copy, pieces) = cell.get_or_init(write_copy).await.clone();
        self.write_to_dead_topic(&[letter.stored_beside(Some(copy), pieces, record.key)])
            .await;
    }

    /// Returns when Kafka has all of them. They are sent in order, but those that fail are sent again after the rest.
    pub async fn write_parked(&self, writes: &[Write]) {
        let sending: Vec<_> = writes.iter().map(|write| self.send_parked(write)).collect();
        let mut failed = Vec::new();
        for (write, sending) in writes.iter().zip(sending) {
            if sending.await.is_err() {
                failed.push(retry(&self.parked_topic, || self.send_parked(write)));
            }
        }
        futures::future::join_all(failed).await;
    }

    pub fn send_parked(&self, write: &Write) -> Sending {
        self.send_row(&self.parked_topic, &write.key, write.value.as_deref())
    }

    /// Returns when Kafka has the letter, in pieces if it is too large.
    pub async fn write_dead_letter(&self, letter: DeadLetter) {
        let whole = letter.stored();
        let fits = retry(&self.dead_topic, || async {
            match self
                .send_to_dead_topic(&whole.key, Some(&whole.value))
                .await
            {
                Err(SendError::TooLarge) => Ok(false),
                sent => sent.map(|()| true),
            }
        });
        if !fits.await {
            let mut stored = letter.record.in_pieces(&letter.id);
            let key = letter.as_record().key.map(<[u8]>::to_vec);
            let letter = letter.without_record();
            stored.push(letter.stored_beside(None, stored.len(), key.as_deref()));
            self.write_to_dead_topic(&stored).await;
        }
    }

    async fn write_to_dead_topic(&self, in_order: &[Stored]) {
        for Stored { key, value } in in_order {
            retry(&self.dead_topic, || {
                self.send_to_dead_topic(key, Some(value))
            })
            .await;
        }
    }

    /// Queues the tombstones of a letter and its pieces, after its marker if it needs one.
    pub fn clear_dead_letter<R>(&self, letter: &DeadLetter<R>) -> Sending {
        let mut writes = Vec::new();
        if let Some(Stored { key, value }) = Marker::of(letter) {
            writes.push(self.send_to_dead_topic(&key, Some(&value)));
        }
        writes.extend(letter.keys().map(|key| self.send_to_dead_topic(&key, None)));
        Box::pin(async { try_join_all(writes).await.map(drop) })
    }

    pub fn send_to_dead_topic(&self, key: &str, value: Option<&[u8]>) -> Sending {
        self.send_row(&self.dead_topic, key, value)
    }

    fn send_row(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Sending {
        self.producer.send(Outgoing {
            topic,
            key: Some(key.as_bytes()),
            value,
            headers: &[],
        })
    }
}

async fn retry<T, F: Future<Output = Result<T, SendError>>>(
    topic: &str,
    send: impl Fn() -> F,
) -> T {
    let mut failures = 0;
    loop {
        let error = match send().await {
            Ok(sent) => return sent,
            Err(error) => error,
        };
        if let Some(suppressed) = FAILURES.allow() {
            tracing::error!(
                suppressed,
                "cannot write to the topic {topic}, and will keep trying: {error}"
            );
        }
        failures += 1;
        tokio::time::sleep(RETRIES.after_failures(failures)).await;
    }
}
