//! The engine's parts, which every consumer, replay and command shares.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use chrono::Utc;
use eventfan_core::{ConfigError, Event};
use eventfan_decode::Record;
use futures::future::join_all;
use tokio::sync::watch;

use crate::config::Rules;
use crate::dead::{DeadLetter, Omitted, Original};
use crate::decoders::Decoders;
use crate::journal::{Journal, Receipt};
use crate::parked::{self, Loaded, Parked};
use crate::requests::{Ending, RequestTag, Requests};
use crate::routing::Routing;
use crate::sinks::Sinks;

pub struct Engine {
    pub decoders: Decoders,
    pub journal: Arc<Journal>,
    pub requests: Requests,
    /// What [`apply`](Self::apply) last made of the rules.
    pub routing: watch::Sender<Arc<Routing>>,
}

impl Engine {
    /// Puts these rules and sinks into effect, at start-up or on a reload. After a fault, the old ones stay.
    pub fn apply(&self, rules: &Rules, sinks: &Sinks) -> Result<(), ConfigError> {
        sinks.check_calls()?;
        let routing = Routing::compile(rules, sinks)?;
        self.routing.send_replace(Arc::new(routing));
        Ok(())
    }

    /// The receipt of something that happened to a stored delivery, masked by the event in its record.
    pub(crate) fn receipt_of<R>(
        &self,
        outcome: &str,
        letter: &DeadLetter<R>,
        record: &Record,
        actor: Option<&str>,
    ) -> Option<Event> {
        let receipt = Receipt::of_letter(outcome, letter, actor)?;
        let events = self.decoders.for_topic(record.topic).decode(record).events;
        let about = events
            .iter()
            .find(|about| about.source() == receipt.event.source && about.id() == receipt.event.id);
        if let Some(about) = about {
            return Some(self.journal.masked(receipt, about));
        }
        // With no event to mask by, all that could echo it is left out.
        let bare = Receipt {
            case: None,
            recipient: None,
            cause: None,
            ..receipt
        };
        Some(bare.into_event(&self.journal.name))
    }

    /// Returns when Kafka has the dead letter and the receipt of a parked delivery that gets no further attempt.
    pub(crate) async fn abandon(
        &self,
        letter: DeadLetter<Omitted>,
        original: &Original,
        actor: Option<&str>,
    ) {
        let position = letter.position.clone();
        let record = original.as_record(&position.topic);
        let receipt = self.receipt_of("dead", &letter, &record, actor);
        let request = RequestTag::of(&record).zip(letter.id.parse().ok());
        let ending = Ending::Dead(letter.cause.clone(), None);
        let refused = letter
            .delivery
            .clone()
            .expect("a parked delivery has a sink");

        self.journal.write_refusal(letter, &record).await;
        if let Ok(sink) = self.sinks().named(&refused.sink) {
            sink.status.route(&refused.route).dead.fetch_add(1, Relaxed);
        }
        if let Some((request, delivery)) = request {
            self.requests
                .note(request.id, delivery, &position, ending)
                .await;
        }
        let is_activity = self.decoders.is_activity(&position.topic);
        if let Some(receipt) = receipt.filter(|_| Receipt::is_due(is_activity, &refused.event.ty)) {
            self.journal.emit_with_retries(&receipt, 0).await;
        }
    }

    /// Makes dead letters of what is parked for a sink that is gone, or that no longer reads the topic.
    pub async fn abandon_all(&self, mut loaded: Loaded) -> anyhow::Result<()> {
        const AT_ONCE: u32 = 16;
        let mut last = (-1, 0);
        loop {
            let slips = loaded.lot.slips_after(last, AT_ONCE)?;
            let Some(&end) = slips.last() else {
                return Ok(());
            };
            last = end;
            let mut letters = Vec::new();
            let mut tombstones = Vec::new();
            for (offset, mark) in slips {
                let row = Parked::read(&loaded.lot, offset, mark)?;
                let letter =
                    row.as_letter(Utc::now(), &row.cause_of_end("its sink or route is gone"));
                let original = parked::copy_of(&loaded.lot, &row)?;
                letters.extend(original.map(|original| (letter, original)));
                tombstones.extend(parked::clear(&mut loaded.lot, &row)?);
            }
            let abandoning = letters
                .iter()
                .map(|(letter, original)| self.abandon(letter.clone(), original, None));
            join_all(abandoning).await;
            self.journal.write_parked(&tombstones).await;
        }
    }

    /// The sinks as they are now.
    pub fn sinks(&self) -> Sinks {
        self.routing.borrow().sinks.clone()
    }

    /// The routes as they are now.
    pub fn routing(&self) -> Arc<Routing> {
        self.routing.borrow().clone()
    }
}
