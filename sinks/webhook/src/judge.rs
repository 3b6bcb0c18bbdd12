//! What a response means for a delivery.

use std::time::{Duration, SystemTime};

use eventfan_core::FailureKind::{Reject, Retry, Unavailable};
use eventfan_core::{Basis, Condition, FailureKind, Scope, json_or_text};
use eventfan_http::Response;
use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;
use serde_json::{Map, Value, json};

use crate::config::{Format, Overrides};
use crate::plan::Plan;

/// Done, or the kind of failure.
pub type Judgement = Result<(), FailureKind>;

pub fn by_status(status: StatusCode, plan: &Plan, is_retry: bool) -> Judgement {
    Err(match status.as_u16() {
        200..=299 => return Ok(()),
        300..=399 | 403..=405 | 410 if plan.target_varies => Retry,
        // Under an `Idempotency-Key`, that says that the earlier request is still running.
        409 if is_retry => Retry,
        415 if plan.body.is(Format::Binary) => Reject,
        300..=399 | 401..=405 | 407 | 410 | 415 | 429 | 502..=504 => Unavailable,
        408 | 423 | 425 | 500.. => Retry,
        _ => Reject,
    })
}

/// What an unavailable verdict on this status rests on.
pub fn basis_of(status: StatusCode) -> Basis {
    match status.as_u16() {
        401 | 407 => Basis::Outage,
        429 => Basis::Throttling,
        _ => Basis::Answer,
    }
}

/// The first override that holds. One that cannot be evaluated does not: an outage's page has none of the usual fields.
pub async fn by_overrides(
    overrides: [&Overrides; 2],
    response: &Response,
    scope: &Scope,
) -> Option<Judgement> {
    let scope = scope.clone().with("response", to_value(response));
    for overrides in overrides {
        for (condition, judgement) in overrides.rules() {
            if condition.test(&scope).await.unwrap_or(false) {
                return Some(judgement);
            }
        }
    }
    None
}

impl Overrides {
    fn rules(&self) -> Vec<(&Condition, Judgement)> {
        let all = [
            (&self.done, Ok(())),
            (&self.unavailable, Err(Unavailable)),
            (&self.retry, Err(Retry)),
            (&self.reject, Err(Reject)),
        ];
        all.into_iter()
            .filter_map(|(condition, judgement)| Some((condition.as_ref()?, judgement)))
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules().is_empty()
    }
}

pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    value
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

fn to_value(response: &Response) -> Value {
    let headers: Map<_, _> = (response.headers.iter())
        .map(|(name, value)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into(),
            )
        })
        .collect();
    let text = String::from_utf8_lossy(&response.body);
    let body = json_or_text(&response.body);
    json!({ "status": response.status.as_u16(), "headers": headers, "body": body, "text": text })
}
