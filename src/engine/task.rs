//! A delivery as the engine carries it, and one attempt at it.

use std::hash::BuildHasher;
use std::task::Poll;

use eventfan_core::{Delivery, DeliveryId, Failure, HOPS_HEADER, Position};
use futures::FutureExt;
use futures::future::join_all;
use rustc_hash::FxBuildHasher;

use super::scheduler::{Job, Outcome};
use crate::dead::Packed;
use crate::decode::{Decoded, Record};
use crate::inputs::{RequestTag, hops_in};
use crate::routes::{Planned, Router};
use crate::sink_handle::SinkHandle;

#[derive(Clone)]
pub struct Task {
    pub planned: Planned,
    /// What a dead letter would need.
    pub original: Packed,
    /// The HTTP request that wants to know the outcome.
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
        sink: &SinkHandle,
    ) -> Vec<Self> {
        let mut tasks: Vec<Self> = Vec::with_capacity(decoded.events.len());
        for (place, event) in decoded.events.into_iter().enumerate() {
            for mut planned in router.plan(event, is_activity) {
                let request = RequestTag::of(record);
                planned.delivery.hops = hops_in(record.header(HOPS_HEADER));
                let key = planned.delivery.scope.case.as_deref().map(str::as_bytes).or(record.key);
                let key = key.filter(|_| sink.traits.ordered).map(|key| FxBuildHasher.hash_one(key));
                let original =
                    tasks.first().map_or_else(|| Packed::of(record, decoded.verbatim), |first| first.original.clone());
                planned.delivery.position = Some(position.clone());
                planned.delivery.wants_reply = request.is_some_and(|request| request.waits);
                let id_by_time = DeliveryId::by_time(planned.delivery.event(), &sink.name, &planned.route.with_text);
                tasks.push(Self { planned, original, request, id_by_time, key, place });
            }
        }
        tasks
    }

    pub fn delivery(&self) -> &Delivery {
        &self.planned.delivery
    }

    pub fn into_job(self) -> Job<Self> {
        Job { key: self.key, mark: (self.id_by_time.0 as u64).wrapping_add(self.place as u64), payload: self }
    }

    /// Each recipient has a lane of their own, so that one bad address holds up no other.
    pub fn to(&self, recipient: String) -> Self {
        let key = self.key.map(|key| FxBuildHasher.hash_one((key, &recipient)));
        let id_by_time = self.id_by_time.part(&recipient);
        let planned = Planned {
            delivery: self.delivery().to(recipient),
            route: self.planned.route.clone(),
            undecided: Vec::new(),
        };
        Self { planned, original: self.original.clone(), request: self.request, id_by_time, key, place: self.place }
    }

    /// What this task comes to, if the sink is not to be called with it.
    async fn outcome_without_call(&self, sink: &SinkHandle) -> Option<Outcome<Self>> {
        match sink.guard(self.replacement(sink)).await {
            Ok(jobs) => jobs.map(Outcome::Replaced),
            Err(failure) => Some(Outcome::Verdict(Err(failure))),
        }
    }

    /// The jobs that take this task's place, if it is not to be delivered as it is.
    async fn replacement(&self, sink: &SinkHandle) -> Result<Option<Vec<Job<Self>>>, Failure> {
        if !self.planned.holds().await? {
            return Ok(Some(Vec::new()));
        }
        if self.delivery().recipient.is_some() {
            return Ok(None);
        }
        let recipients = sink.sink.split(&self.planned.route.with, self.delivery()).await?;
        Ok(recipients.map(|all| all.into_iter().map(|recipient| self.to(recipient).into_job()).collect()))
    }
}

/// Makes one attempt at each task, in one call to the sink.
pub async fn attempt(sink: &SinkHandle, tasks: Vec<&Task>) -> Vec<Outcome<Task>> {
    // Nearly all know at once. Only those that wait for a lookup are worth running side by side.
    let (mut decided, mut waiting) = (Vec::with_capacity(tasks.len()), Vec::new());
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
    let undecided = tasks.into_iter().zip(&decided).filter(|(_, outcome)| outcome.is_none());
    let batch: Vec<_> = undecided.map(|(task, _)| (&task.planned.route.with, task.delivery())).collect();
    let mut verdicts = if batch.is_empty() { Vec::new() } else { sink.attempt(&batch).await }.into_iter();
    decided.into_iter().filter_map(|outcome| outcome.or_else(|| verdicts.next().map(Outcome::Verdict))).collect()
}
