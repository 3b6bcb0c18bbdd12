//! Compares the history with the events that it should hold.

use std::collections::HashSet;

use eventfan_core::store::{EARLIEST_REAL_TIME, Entry, Hit, Query, Term};
use eventfan_core::{Delivery, Event, Failure};

use crate::sink::{Audit, is_expired};

/// Within the search engine's limit on the clauses of a query.
const IDS_AT_ONCE: usize = 200;

/// What the history has of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    /// Exactly what the sink would write.
    Intact,
    /// Nothing.
    Missing,
    /// Something else: it was changed, or written under other masks.
    Altered,
    /// Nothing, because it is older than `retain`.
    Expired,
}

impl Audit {
    /// A finding on each delivery. Call [`refresh`](eventfan_core::store::History::refresh) before the first batch.
    pub async fn verify(&self, deliveries: &[Delivery]) -> Result<Vec<Finding>, Failure> {
        let entries: Vec<_> = deliveries
            .iter()
            .map(|delivery| self.entry(delivery))
            .collect();
        let stored = self.store.fetch(&entries).await?;
        let absent: Vec<_> = entries
            .iter()
            .zip(&stored)
            .filter(|(_, hit)| hit.is_none())
            .map(|(entry, _)| entry)
            .collect();
        let variants = self.variants(&absent, &stored).await?;
        let cutoff = self.cutoff();
        let finding = |(entry, hit): (&Entry, &Option<Hit>)| {
            let recorded = entry
                .position
                .as_ref()
                .and_then(|position| position.timestamp);
            // An event with a wild time is removed by when it was stored, which is after Kafka got it.
            let is_wild = entry.time < EARLIEST_REAL_TIME
                || recorded.is_some_and(|recorded| entry.time > recorded);
            let age = recorded.filter(|_| is_wild).unwrap_or(entry.time);
            match hit {
                Some(hit) if is_intact(entry, hit) => Finding::Intact,
                Some(_) => Finding::Altered,
                None if variants.contains(&(position(entry), entry.event.id().into())) => {
                    Finding::Altered
                }
                None if is_expired(age, cutoff) => Finding::Expired,
                None => Finding::Missing,
            }
        };
        Ok(entries.iter().zip(&stored).map(finding).collect())
    }

    /// The position and event id of entries that no expected event accounts for, and that share an absent one's id.
    async fn variants(
        &self,
        absent: &[&Entry],
        stored: &[Option<Hit>],
    ) -> Result<HashSet<(Option<String>, String)>, Failure> {
        let accounted: HashSet<_> = stored.iter().flatten().map(|hit| &hit.key).collect();
        let mut variants = HashSet::new();
        for entries in absent.chunks(IDS_AT_ONCE) {
            let ids = entries
                .iter()
                .map(|entry| Term::value("id", entry.event.id()))
                .collect();
            let hits = self
                .store
                .search(
                    &Query {
                        terms: vec![ids],
                        ..Query::default()
                    },
                    None,
                    10_000,
                )
                .await?;
            let others = hits.into_iter().filter(|hit| !accounted.contains(&hit.key));
            variants.extend(
                others.filter_map(|hit| {
                    Some((hit.position, Event::parse(&hit.json).ok()?.id().into()))
                }),
            );
        }
        Ok(variants)
    }
}

fn is_intact(entry: &Entry, hit: &Hit) -> bool {
    let is_repeated_activity =
        entry.is_activity && hit.position.is_some() && hit.position != position(entry);
    let is_same = hit.json == entry.event.json()
        && (!entry.is_dated || hit.time.timestamp_millis() == entry.time.timestamp_millis());
    hit.is_activity == entry.is_activity && (is_same || is_repeated_activity)
}

fn position(entry: &Entry) -> Option<String> {
    entry.position.as_ref().map(ToString::to_string)
}
