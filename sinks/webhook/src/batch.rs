//! Sends events together where their requests differ only in the event.

use eventfan_core::{Delivery, FailureKind, Sink, Verdict};

use crate::config::Format;
use crate::plan::Request;
use crate::{Webhook, With};

impl Webhook {
    pub(crate) async fn deliver_together(&self, batch: &[(&With, &Delivery)]) -> Vec<Verdict> {
        let mut verdicts = Vec::with_capacity(batch.len());
        let mut groups: Vec<(&With, Request, Vec<usize>)> = Vec::new();
        for (place, &(with, delivery)) in batch.iter().enumerate() {
            if !with.plan().body.is(Format::Batch) || delivery.wants_reply {
                verdicts.push((place, self.deliver(with, delivery).await));
                continue;
            }
            match with
                .plan()
                .render(&delivery.scope)
                .await
                .map(|request| Request { body: Default::default(), ..request })
            {
                Err(failure) => verdicts.push((place, Err(failure))),
                Ok(request) => {
                    match groups.iter_mut().find(|group| std::ptr::eq(group.0, with) && group.1 == request) {
                        Some((.., places)) => places.push(place),
                        None => groups.push((with, request, vec![place])),
                    }
                }
            }
        }
        for (with, request, places) in groups {
            let mut parts = vec![&places[..]];
            while let Some(part) = parts.pop() {
                let deliveries: Vec<_> = part.iter().map(|&place| batch[place].1).collect();
                match self.send_array(with, request.clone(), &deliveries).await {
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

    async fn send_array(&self, with: &With, mut request: Request, deliveries: &[&Delivery]) -> Verdict {
        let events: Vec<_> = deliveries.iter().map(|delivery| delivery.event().json()).collect();
        request.body = format!("[{}]", events.join(",")).into();
        let id = deliveries.iter().map(|delivery| delivery.id).reduce(|id, next| id.part(&next.to_string()));
        let hops = deliveries.iter().map(|delivery| delivery.hops).max().unwrap_or(0);
        self.send(with, request.into(), &Delivery { id: id.expect("no part is empty"), hops, ..deliveries[0].clone() })
            .await
    }
}
