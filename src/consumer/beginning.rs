//! Decides where a sink begins on partitions for which it has no position.

use chrono::{DateTime, Utc};
use eventfan_engine::Start;

use crate::control::{Generation, Known, Outline};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beginning {
    Given(Start),
    /// At the earliest record, unless that is so old that nobody may want it.
    EarliestIfFresh,
    /// When the sink's config first ran.
    Since(DateTime<Utc>),
    /// Nowhere, until somebody says. It had a position, and any guess would repeat or lose events.
    Lost,
}

/// A sink that lacks a position on some partitions of a topic.
pub struct Unplaced<'a> {
    pub sink: &'a Outline,
    pub topic: &'a str,
    pub topic_id: &'a str,
    pub is_activity: bool,
    /// The lowest of those partitions.
    pub partition: i32,
    pub known: Option<&'a Known>,
    /// The topics on which it does have a position somewhere.
    pub placed_on: Vec<&'a str>,
}

impl Unplaced<'_> {
    /// `generations` are all that have run, the oldest first.
    pub fn beginning(&self, generations: &[Generation]) -> Beginning {
        let earliest = Beginning::Given(Start::Earliest);
        let configured = self.sink.start.map(Beginning::Given);
        if let Some(known) = self.known {
            let was_created_later =
                known.topic_id != self.topic_id || self.partition >= known.partitions;
            return match configured {
                _ if was_created_later => earliest,
                _ if self.sink.starts_at_earliest => configured.unwrap_or(earliest),
                Some(answer) if self.sink.start != known.start => answer,
                _ => Beginning::Lost,
            };
        }
        match configured {
            Some(configured) => configured,
            None if self.sink.starts_at_earliest => earliest,
            None => self.unasked_beginning(generations),
        }
    }

    fn unasked_beginning(&self, generations: &[Generation]) -> Beginning {
        let routes_it = |generation: &Generation| {
            let sink = generation.sink(&self.sink.id);
            sink.is_some_and(|sink| sink.reads(self.topic))
        };
        let Some(place) = generations.iter().position(routes_it) else {
            return Beginning::EarliestIfFresh;
        };
        let (earlier, first) = (&generations[..place], &generations[place]);
        let mut earlier_sinks = earlier.iter().flat_map(|generation| &generation.sinks);

        let is_old_sink =
            !self.placed_on.is_empty() || earlier_sinks.clone().any(|sink| sink.id == self.sink.id);
        let is_new_input = !self.is_activity && !earlier_sinks.any(|sink| sink.reads(self.topic));
        let has_begun_topic = self.placed_on.contains(&self.topic);
        // In each of these cases, the records that wait were most likely written for this sink.
        if first.is_first || has_begun_topic || (is_old_sink && is_new_input) {
            return Beginning::EarliestIfFresh;
        }
        Beginning::Since(first.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sink(id: &str, topics: &[&str]) -> Outline {
        Outline {
            name: id.into(),
            id: id.into(),
            kind: "webhook".into(),
            group: "default".into(),
            topics: topics.iter().map(|topic| topic.to_string()).collect(),
            is_called: false,
            is_paused: false,
            start: None,
            starts_at_earliest: false,
        }
    }

    fn day(number: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(number * 86_400, 0).unwrap()
    }

    fn unplaced<'a>(sink: &'a Outline, topic: &'a str) -> Unplaced<'a> {
        Unplaced {
            sink,
            topic,
            topic_id: "1",
            is_activity: topic == "activity",
            partition: 0,
            known: None,
            placed_on: Vec::new(),
        }
    }

    #[test]
    fn only_what_is_added_to_a_running_deployment_starts_from_then() {
        let crm = sink("crm", &["orders", "refunds", "activity"]);
        let mail = sink("mail", &["orders", "refunds"]);
        let configs = [
            vec![sink("crm", &["orders"])],
            vec![crm.clone(), mail.clone()],
            vec![crm.clone(), mail.clone()],
        ];
        let generations: Vec<_> = (0..)
            .zip(configs)
            .map(|(number, sinks)| Generation {
                id: number.to_string(),
                number: number as u64,
                since: day(number),
                is_first: number == 0,
                sinks,
            })
            .collect();
        for (sink, topic, expected) in [
            (&crm, "orders", Beginning::EarliestIfFresh),
            (&crm, "refunds", Beginning::EarliestIfFresh),
            (&crm, "activity", Beginning::Since(day(1))),
            (&mail, "orders", Beginning::Since(day(1))),
            (&mail, "refunds", Beginning::Since(day(1))),
        ] {
            let found = unplaced(sink, topic).beginning(&generations);
            assert_eq!(found, expected, "{} on {topic}", sink.id);
        }
    }

    #[test]
    fn a_start_that_was_left_in_the_config_does_not_place_a_known_sink() {
        let earliest = Some(Start::Earliest);
        let later = Some(Start::At(day(5)));
        for (start, topic_id, partition, expected) in [
            (earliest, "1", 0, Beginning::Lost),
            (None, "1", 0, Beginning::Lost),
            (later, "1", 0, Beginning::Given(Start::At(day(5)))),
            (later, "1", 4, Beginning::Given(Start::Earliest)),
            (later, "recreated", 0, Beginning::Given(Start::Earliest)),
        ] {
            let crm = Outline {
                start,
                ..sink("crm", &["orders"])
            };
            let known = Known {
                topic_id: "1".into(),
                partitions: 4,
                start: earliest,
            };
            let case = Unplaced {
                topic_id,
                partition,
                known: Some(&known),
                ..unplaced(&crm, "orders")
            };
            assert_eq!(case.beginning(&[]), expected);
        }
    }
}
