//! A delivery as the engine carries it, and one attempt at it.

use std::hash::BuildHasher;
use std::task::Poll;

use eventfan_core::{Delivery, DeliveryId, HOPS_HEADER, Position};
use eventfan_decode::{Decoded, Record};
use futures::FutureExt;
use futures::future::join_all;
use rustc_hash::FxBuildHasher;

use crate::client::{Expansion, SinkClient};
use crate::dead::{DeadLetter, EventName, Packed, Refused};
use crate::requests::RequestTag;
use crate::routing::{Planned, Router};
use crate::scheduler::{Attempted, Job};

#[derive(Clone)]
pub struct Task {
    pub planned: Planned,
    /// What a dead letter would need.
    pub original: Packed,
    /// The request that wants to know the outcome.
    pub request: Option<RequestTag>,
    /// See [`DeliveryId::by_time`].
    pub id_by_time: DeliveryId,
    key: Option<u64>,
    /// The event's place in its record, which tells apart twins in one batch.
    place: usize,
}

impl Task {
    /// The tasks that a record's events call for.
    pub fn all_of(
        record: &Record,
        position: &Position,
        decoded: Decoded,
        is_activity: bool,
        router: &mut Router,
    ) -> Vec<Self> {
        let mut tasks: Vec<Self> = Vec::with_capacity(decoded.events.len());
        for (place, event) in decoded.events.into_iter().enumerate() {
            for mut planned in router.plan(event, is_activity) {
                let request = RequestTag::of(record);
                planned.delivery.hops = hops_in(record.header(HOPS_HEADER));
                let key = planned
                    .delivery
                    .scope
                    .case
                    .as_deref()
                    .map(str::as_bytes)
                    .or(record.key);
                let sink = &router.sink;
                let key = key
                    .filter(|_| sink.traits.ordered)
                    .map(|key| FxBuildHasher.hash_one(key));
                let original = tasks.first().map_or_else(
                    || Packed::of(record, decoded.verbatim),
                    |first| first.original.clone(),
                );
                planned.delivery.position = Some(position.clone());
                planned.delivery.wants_reply = request.is_some_and(|request| request.waits);
                let id_by_time = DeliveryId::by_time(
                    planned.delivery.event(),
                    &sink.name,
                    &planned.route.with_text,
                );
                tasks.push(Self {
                    planned,
                    original,
                    request,
                    id_by_time,
                    key,
                    place,
                });
            }
        }
        tasks
    }

    pub fn delivery(&self) -> &Delivery {
        &self.planned.delivery
    }

    pub fn into_job(self) -> Job<Self> {
        Job {
            key: self.key,
            mark: (self.id_by_time.0 as u64).wrapping_add(self.place as u64),
            payload: self,
        }
    }

    /// The task of one recipient's part of this delivery.
    ///
    /// Each recipient has a lane of their own, so that one bad address holds up no other.
    pub fn part(&self, delivery: Delivery) -> Self {
        let recipient = delivery.recipient.as_deref().unwrap_or_default();
        Self {
            key: self.key.map(|key| FxBuildHasher.hash_one((key, recipient))),
            id_by_time: self.id_by_time.part(recipient),
            planned: Planned {
                delivery,
                route: self.planned.route.clone(),
                undecided: Vec::new(),
            },
            original: self.original.clone(),
            request: self.request,
            place: self.place,
        }
    }

    pub fn dead_letter(&self, sink: &str, cause: &str, attempts: u32) -> DeadLetter {
        let delivery = self.delivery();
        let refused = Refused {
            sink: sink.into(),
            route: self.planned.route.name.clone(),
            recipient: delivery.recipient.clone(),
            attempts,
            case: delivery.scope.case.as_deref().map(Into::into),
            event: EventName::of(delivery.event()),
        };
        DeadLetter::refused(
            delivery,
            &self.original.unpack(delivery.event()),
            refused,
            cause,
        )
    }

    /// What this task comes to, if the sink is not to be called with it as it is.
    async fn outcome_without_call(&self, sink: &SinkClient) -> Option<Attempted<Self>> {
        match self.planned.expand(sink).await {
            Ok(Expansion::Whole) => None,
            Ok(Expansion::Parts(parts)) => Some(Attempted::Replaced(
                parts
                    .into_iter()
                    .map(|part| self.part(part).into_job())
                    .collect(),
            )),
            Err(failure) => Some(Attempted::Verdict(Err(failure))),
        }
    }
}

/// Makes one attempt at each task, in one call to the sink.
pub async fn attempt(sink: &SinkClient, tasks: Vec<&Task>) -> Vec<Attempted<Task>> {
    // Nearly all know at once. Only those that wait for a lookup are worth running side by side.
    let mut decided = Vec::with_capacity(tasks.len());
    let mut waiting = Vec::new();
    for (place, task) in tasks.iter().enumerate() {
        let mut replacement = Box::pin(task.outcome_without_call(sink));
        decided.push(match futures::poll!(&mut replacement) {
            Poll::Ready(known) => known,
            Poll::Pending => {
                waiting.push(replacement.map(move |known| (place, known)));
                None
            }
        });
    }
    for (place, known) in join_all(waiting).await {
        decided[place] = known;
    }
    let undecided = tasks
        .into_iter()
        .zip(&decided)
        .filter(|(_, outcome)| outcome.is_none());
    let batch: Vec<_> = undecided
        .map(|(task, _)| (&task.planned.route.with, task.delivery()))
        .collect();
    let mut verdicts = if batch.is_empty() {
        Vec::new()
    } else {
        sink.attempt(&batch).await
    }
    .into_iter();
    decided
        .into_iter()
        .filter_map(|outcome| outcome.or_else(|| verdicts.next().map(Attempted::Verdict)))
        .collect()
}

/// The count in a [`HOPS_HEADER`].
pub fn hops_in(header: Option<&[u8]>) -> u32 {
    header
        .and_then(|count| str::from_utf8(count).ok()?.parse().ok())
        .unwrap_or(0)
}
