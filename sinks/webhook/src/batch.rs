//! Sends events together where their requests differ only in the event.

use std::time::{Duration, Instant};

use bytes::Bytes;
use eventfan_core::{Basis, Delivery, Failure, FailureKind, Period, Verdict};

use crate::config::Format;
use crate::plan::With;
use crate::request::Request;
use crate::sender::Sender;

/// A call begins no further request after this long. The engine spreads what is left over the sink's other slots.
const TURN: Duration = Duration::from_millis(250);

/// Deliveries that can share a request.
struct Group<'a> {
    with: &'a With,
    /// Without its body, if that is a list of the events.
    request: Request,
    is_list: bool,
    /// Their places in the batch.
    places: Vec<usize>,
}

/// Each request has `timeout` to itself, so one that hangs costs no other its verdict.
pub async fn deliver_together(
    sender: &Sender,
    batch: &[(&With, &Delivery)],
    timeout: Duration,
) -> Vec<Verdict> {
    let untried = Failure::unavailable("the call ended before its turn").based_on(Basis::Untried);
    let mut verdicts = vec![Err(untried); batch.len()];
    let groups = group(batch, &mut verdicts).await;

    let began = Instant::now();
    for group in groups {
        let mut parts = vec![&group.places[..]];
        while let Some(part) = parts.pop() {
            let deliveries: Vec<_> = part.iter().map(|&place| batch[place].1).collect();
            let sent = tokio::time::timeout(timeout, send(sender, &group, &deliveries)).await;
            let timed_out = || Failure::retry(format_args!("timed out after {}", Period(timeout)));
            match sent.unwrap_or_else(|_| Err(timed_out())) {
                // Halving finds the event at fault, and mends a body that is too large.
                Err(failure) if failure.kind == FailureKind::Reject && part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                verdict => {
                    for &place in part {
                        verdicts[place] = verdict.clone();
                    }
                    if began.elapsed() > TURN {
                        return verdicts;
                    }
                }
            }
        }
    }
    verdicts
}

/// A delivery whose request cannot be made gets its verdict here.
async fn group<'a>(batch: &[(&'a With, &Delivery)], verdicts: &mut [Verdict]) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    for (place, &(with, delivery)) in batch.iter().enumerate() {
        let mut request = match with.plan().render(&delivery.scope).await {
            Ok(request) => request,
            Err(failure) => {
                verdicts[place] = Err(failure);
                continue;
            }
        };
        let is_list =
            with.plan().body.is(Format::Batch) && !delivery.wants_reply && batch.len() > 1;
        if is_list {
            request.body = Bytes::new();
        }
        let can_share = |group: &&mut Group| {
            is_list && group.is_list && std::ptr::eq(group.with, with) && group.request == request
        };
        match groups.iter_mut().find(can_share) {
            Some(group) => group.places.push(place),
            None => groups.push(Group {
                with,
                request,
                is_list,
                places: vec![place],
            }),
        }
    }
    groups
}

async fn send(sender: &Sender, group: &Group<'_>, deliveries: &[&Delivery]) -> Verdict {
    let mut request = group.request.clone();
    if group.is_list {
        let events: Vec<_> = deliveries
            .iter()
            .map(|delivery| delivery.event().json())
            .collect();
        request.body = format!("[{}]", events.join(",")).into();
    }
    let id = deliveries
        .iter()
        .map(|delivery| delivery.id)
        .reduce(|id, next| id.part(&next.to_string()));
    let hops = deliveries
        .iter()
        .map(|delivery| delivery.hops)
        .max()
        .unwrap_or(0);
    let as_one = Delivery {
        id: id.expect("no part is empty"),
        hops,
        ..deliveries[0].clone()
    };
    sender.send(group.with, request, &as_one).await
}
