//! Sends events together where their requests differ only in the event.

use bytes::Bytes;
use eventfan_core::{Delivery, FailureKind, Verdict};

use crate::config::Format;
use crate::plan::With;
use crate::request::Request;
use crate::sender::Sender;

/// Deliveries that can share a request.
struct Group<'a> {
    with: &'a With,
    /// Without its body.
    request: Request,
    /// Their places in the batch.
    places: Vec<usize>,
}

pub async fn deliver_together(sender: &Sender, batch: &[(&With, &Delivery)]) -> Vec<Verdict> {
    let mut verdicts = Vec::with_capacity(batch.len());
    let mut groups: Vec<Group> = Vec::new();
    for (place, &(with, delivery)) in batch.iter().enumerate() {
        if !with.plan().body.is(Format::Batch) || delivery.wants_reply {
            verdicts.push((place, sender.deliver(with, delivery).await));
            continue;
        }
        let request = match with.plan().render(&delivery.scope).await {
            Ok(request) => Request {
                body: Bytes::new(),
                ..request
            },
            Err(failure) => {
                verdicts.push((place, Err(failure)));
                continue;
            }
        };
        match groups
            .iter_mut()
            .find(|group| std::ptr::eq(group.with, with) && group.request == request)
        {
            Some(group) => group.places.push(place),
            None => groups.push(Group {
                with,
                request,
                places: vec![place],
            }),
        }
    }

    for group in groups {
        let mut parts = vec![&group.places[..]];
        while let Some(part) = parts.pop() {
            let deliveries: Vec<_> = part.iter().map(|&place| batch[place].1).collect();
            match send_array(sender, &group, &deliveries).await {
                // Halving finds the event at fault, and mends a body that is too large.
                Err(failure) if failure.kind == FailureKind::Reject && part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                verdict => verdicts.extend(part.iter().map(|&place| (place, verdict.clone()))),
            }
        }
    }
    verdicts.sort_by_key(|(place, _)| *place);
    verdicts.into_iter().map(|(_, verdict)| verdict).collect()
}

async fn send_array(sender: &Sender, group: &Group<'_>, deliveries: &[&Delivery]) -> Verdict {
    let events: Vec<_> = deliveries
        .iter()
        .map(|delivery| delivery.event().json())
        .collect();
    let request = Request {
        body: format!("[{}]", events.join(",")).into(),
        ..group.request.clone()
    };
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
