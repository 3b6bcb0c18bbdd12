//! A delivery as the engine carries it, and one attempt at it.

use std::task::Poll;

use chrono::{DateTime, Utc};
use eventfan_core::{Basis, Delivery, DeliveryId, HOPS_HEADER, Position, Verdict};
use eventfan_decode::{Decoded, Record};
use futures::FutureExt;
use futures::future::join_all;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::client::{Expansion, SinkClient};
use crate::dead::{DeadLetter, EventName, Omitted, Packed, Refused};
use crate::journal::Receipt;
use crate::parked::{self, Parked};
use crate::requests::RequestTag;
use crate::routing::{Planned, Router};
use crate::scheduler::{Attempted, Job, Slip};

/// Marks a record that was unreadable and has been put back into its topic. It is no repeat of the first one.
pub const REPLAY_HEADER: &str = "eventfan-replay";

#[derive(Clone)]
pub struct Task {
    pub planned: Planned,
    /// The request that wants to know the outcome.
    pub request: Option<RequestTag>,
    /// When it was first parked, if it has been.
    pub parked_since: Option<DateTime<Utc>>,
    /// The event's place in its record, which tells apart twins in one batch.
    pub place: usize,
    /// What a dead letter or a parked delivery would need.
    original: Packed,
    /// See [`DeliveryId::by_time`].
    id_by_time: DeliveryId,
    key: Option<u64>,
    rank: u64,
}

impl Task {
    /// The tasks that a record's events call for, at the chosen sinks.
    pub fn all_of(
        record: &Record,
        position: &Position,
        decoded: Decoded,
        is_activity: bool,
        router: &mut Router,
        is_chosen: impl Fn(usize) -> bool,
    ) -> Vec<Self> {
        let mut tasks: Vec<Self> = Vec::with_capacity(decoded.events.len());
        for (place, event) in decoded.events.into_iter().enumerate() {
            let mut previous_sink = None;
            let mut route_rank = 0;
            for mut planned in router.plan_for(event, is_activity, &is_chosen) {
                let request = RequestTag::of(record);
                planned.delivery.hops = hops_in(record.header(HOPS_HEADER));
                let case = planned.delivery.scope.case.as_deref();
                let key = case.map(str::as_bytes).or(record.key);
                let sink = &router.sinks[planned.sink];
                let key = key.filter(|_| sink.traits.ordered).map(xxh3_64);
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
                // The rank is stored, so it must not depend on which other sinks are chosen.
                let is_same_sink = previous_sink.replace(planned.sink) == Some(planned.sink);
                route_rank = if is_same_sink { route_rank + 1 } else { 0 };
                tasks.push(Self {
                    planned,
                    request,
                    parked_since: None,
                    place,
                    original,
                    id_by_time,
                    key,
                    rank: (place as u64) << 32 | route_rank,
                });
            }
        }
        tasks
    }

    /// Among today's tasks for a stored delivery's record: the same delivery, or else the one of the route with that
    /// name, whose `with` may have been mended. It keeps the stored id.
    pub fn find(mut tasks: Vec<Self>, id: &str, stored: &Refused) -> Option<Self> {
        let id: DeliveryId = id.parse().ok()?;
        if let Some(recipient) = &stored.recipient {
            tasks = tasks
                .iter()
                .map(|task| task.part(task.delivery().to(recipient.clone())))
                .collect();
        }
        let same_id = tasks
            .iter()
            .position(|task| task.delivery().id == id || task.id_by_time == id);
        let same_route = || {
            tasks
                .iter()
                .position(|task| task.planned.route.name == stored.route)
        };
        let mut task = tasks.swap_remove(same_id.or_else(same_route)?);
        task.planned.delivery.id = id;
        Some(task)
    }

    pub fn position(&self) -> &Position {
        self.delivery()
            .position
            .as_ref()
            .expect("a task comes from a record")
    }

    /// Its record, as far as that is about its event.
    pub fn record(&self) -> Record<'_> {
        self.original.unpack(self.delivery().event())
    }

    /// The bytes that it takes on its own.
    pub fn size(&self) -> usize {
        self.original.size() + self.delivery().event().size()
    }

    pub fn mark(&self) -> u64 {
        (self.id_by_time.0 as u64).wrapping_add(self.place as u64)
    }

    /// A caller who waits for a reply needs the delivery made, and a receipt cannot get the receipt of a suppression.
    pub fn can_be_suppressed(&self) -> bool {
        let delivery = self.delivery();
        let needs_reply = self
            .request
            .is_some_and(|request| request.waits || self.planned.route.awaits_reply);
        !needs_reply && Receipt::is_due_for(delivery)
    }

    pub fn delivery(&self) -> &Delivery {
        &self.planned.delivery
    }

    pub fn into_job(self) -> Job<Self> {
        Job {
            key: self.key,
            mark: self.mark(),
            rank: self.rank,
            payload: self,
        }
    }

    /// The task of one recipient's part of this delivery.
    ///
    /// Each recipient has a lane of their own, so that one bad address holds up no other.
    pub fn part(&self, delivery: Delivery) -> Self {
        let recipient = delivery.recipient.as_deref().unwrap_or_default();
        Self {
            key: self
                .key
                .map(|key| xxh3_64_with_seed(recipient.as_bytes(), key)),
            id_by_time: self.id_by_time.part(recipient),
            planned: Planned {
                sink: self.planned.sink,
                delivery,
                route: self.planned.route.clone(),
                undecided: Vec::new(),
            },
            original: self.original.clone(),
            request: self.request,
            parked_since: None,
            place: self.place,
            rank: self.rank,
        }
    }

    pub fn dead_letter(&self, sink: &str, cause: &str, attempts: u32) -> DeadLetter<Omitted> {
        let id = self.delivery().id.to_string();
        DeadLetter::refused(
            id,
            Utc::now(),
            self.position().clone(),
            self.described(sink, attempts),
            cause,
        )
    }

    pub fn parked_row(&self, sink: &str, mut slip: Slip, cause: Option<String>) -> Parked {
        slip.tries.last_failure = None;
        let mut delivery = self.described(sink, slip.tries.attempts);
        delivery.shorten();
        Parked {
            version: parked::VERSION,
            id: self.delivery().id.to_string(),
            since: self.parked_since.unwrap_or_else(Utc::now),
            cause,
            delivery,
            position: self.position().clone(),
            copy: xxh3_64(self.delivery().event().as_ref()),
            slip,
        }
    }

    fn described(&self, sink: &str, attempts: u32) -> Refused {
        let delivery = self.delivery();
        Refused {
            sink: sink.into(),
            route: self.planned.route.name.clone(),
            recipient: delivery.recipient.clone(),
            attempts,
            case: delivery.scope.case.as_deref().map(Into::into),
            subject: delivery.event().attribute("subject").map(Into::into),
            event: EventName::of(delivery.event()),
        }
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
            Err(failure) => Some(outcome_of(Err(failure))),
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
        .filter_map(|outcome| outcome.or_else(|| verdicts.next().map(outcome_of)))
        .collect()
}

fn outcome_of(verdict: Verdict) -> Attempted<Task> {
    match verdict {
        Err(failure) if failure.basis == Basis::Untried => Attempted::Untried,
        verdict => Attempted::Verdict(verdict),
    }
}

/// The count in a [`HOPS_HEADER`].
pub fn hops_in(header: Option<&[u8]>) -> u32 {
    header
        .and_then(|count| str::from_utf8(count).ok()?.parse().ok())
        .unwrap_or(0)
}
