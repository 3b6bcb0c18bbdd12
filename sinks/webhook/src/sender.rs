//! One attempt: names and signs a request, sends it, and gives the verdict on its response.

use eventfan_core::{Basis, Delivery, Done, Failure, HOPS_HEADER, Reply, Verdict};
use eventfan_http::Response;
use reqwest::header::{CONTENT_TYPE, HeaderName};

use crate::config::Overrides;
use crate::holds::Holds;
use crate::judge;
use crate::plan::With;
use crate::receiver::Receiver;
use crate::request::Request;
use crate::sign::Signer;

pub struct Sender {
    pub receiver: Receiver,
    pub signer: Signer,
    /// The sink's own `verdict`.
    pub overrides: Overrides,
    pub holds: Holds,
}

impl Sender {
    pub async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let request = with.plan().render(&delivery.scope).await?;
        self.send(with, request, delivery).await
    }

    pub async fn send(&self, with: &With, mut request: Request, delivery: &Delivery) -> Verdict {
        let target = request.target.clone();
        self.holds.check(&target)?;
        self.stamp(&mut request, delivery);
        let overrides = [&with.config.verdict, &self.overrides];
        let has_overrides = overrides.iter().any(|overrides| !overrides.is_empty());
        let wants_body = delivery.wants_reply || has_overrides;

        // Boxed, or each layer of the caller's future would be as large, and be moved as a whole.
        let mut answer = Box::pin(self.receiver.send(request, wants_body)).await?;
        let response = &mut answer.response;
        let is_success = response.status.is_success();
        if let Some(failure) = response.cut_short.take()
            && is_success
        {
            return Err(failure);
        }

        let mut judgement = judge::by_status(response.status, with.plan(), delivery.is_retry);
        let mut basis = judge::basis_of(response.status);
        if has_overrides
            && let Some(overruled) =
                Box::pin(judge::by_overrides(overrides, response, &delivery.scope)).await
        {
            judgement = overruled;
            // The config says outright that this answer is about the whole sink.
            basis = Basis::Outage;
        }
        let reply = delivery.wants_reply.then(|| reply_of(response));
        let Err(kind) = judgement else {
            return Ok(Done { reply });
        };

        if delivery.wants_reply && is_success {
            // It holds the data that was asked for, not an error.
            response.body.clear();
        }
        let failure = Failure {
            basis,
            retry_after: judge::retry_after(response),
            reply: reply.map(Box::new),
            ..Failure::new(kind, self.receiver.describe(&answer))
        };
        Err(self.holds.heed(target, failure))
    }

    fn stamp(&self, request: &mut Request, delivery: &Delivery) {
        for name in ["traceparent", "tracestate"] {
            if let Some(value) = delivery
                .event()
                .attribute(name)
                .and_then(|value| value.parse().ok())
            {
                request.headers.entry(name).or_insert(value);
            }
        }
        let hops = delivery.hops.saturating_add(1);
        request
            .headers
            .insert(const { HeaderName::from_static(HOPS_HEADER) }, hops.into());
        self.signer
            .stamp(&mut request.headers, delivery.id, &request.body);
    }
}

fn reply_of(response: &Response) -> Reply {
    let content_type = response
        .headers
        .get(CONTENT_TYPE)
        .and_then(|media| media.to_str().ok());
    Reply {
        status: Some(response.status.as_u16()),
        content_type: content_type.map(Into::into),
        body: response.body.clone(),
    }
}
