//! The audit history's API.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{self, FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::get;
use axum::{Json, Router};
use clap::ValueEnum;
use eventfan_audit::Histogram;
use eventfan_core::store::{Group, Query};
use serde::Serialize;

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use super::waiting::Waiting;
use crate::config::Right;
use crate::history::{Absence, CountBy, Filter, Shown};

const USUAL_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/audit/search", get(search))
        .route("/api/audit/counts", get(counts))
        .route("/api/audit/histogram", get(histogram))
        .route("/api/audit/timeline", get(timeline))
}

#[derive(Serialize)]
struct Page {
    hits: Vec<Shown>,
    next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    absence: Option<Absence>,
}

async fn search(
    State(server): State<Shared>,
    mut question: Question,
) -> Result<Json<Page>, ApiError> {
    let limit = question.take("limit")?.unwrap_or(USUAL_LIMIT);
    let after = question.take("after")?;
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(bad("limit", format!("expected 1 to {MAX_LIMIT}")));
    }
    let query = question.into_query()?;
    let mut hits = server.history.search(&query, after, limit + 1).await?;
    let finds_nothing = hits.is_empty() && after.is_none();
    let absence = Absence::of(&query, &server.engine).filter(|_| finds_nothing);
    let next = (hits.len() > limit).then(|| hits[limit - 1].cursor.to_string());
    hits.truncate(limit);
    Ok(Json(Page {
        hits: hits.into_iter().map(Shown::from).collect(),
        next,
        absence,
    }))
}

#[derive(Serialize)]
struct Counts {
    #[serde(skip_serializing_if = "Option::is_none")]
    interval_seconds: Option<u64>,
    total: u64,
    counts: Vec<Count>,
}

#[derive(Serialize)]
struct Count {
    key: Group,
    count: u64,
}

impl Counts {
    fn new(counts: Vec<(Group, u64)>, interval: Option<Duration>) -> Json<Self> {
        Json(Self {
            interval_seconds: interval.map(|interval| interval.as_secs()),
            total: counts.iter().map(|(_, count)| count).sum(),
            counts: counts
                .into_iter()
                .map(|(key, count)| Count { key, count })
                .collect(),
        })
    }
}

async fn counts(
    State(server): State<Shared>,
    mut question: Question,
) -> Result<Json<Counts>, ApiError> {
    let by = question
        .take::<String>("by")?
        .map_or(Ok(CountBy::Type), |by| CountBy::from_str(&by, false));
    let by = by.map_err(|_| bad("by", "expected `type` or `day`"))?;
    Ok(Counts::new(
        server
            .history
            .count(&question.into_query()?, by.into())
            .await?,
        None,
    ))
}

async fn histogram(
    State(server): State<Shared>,
    mut question: Question,
) -> Result<Json<Counts>, ApiError> {
    let interval = question
        .take::<humantime::Duration>("interval")?
        .map(|interval| Duration::from_secs(interval.as_secs()));
    if interval.is_some_and(|interval| !(1..=u32::MAX.into()).contains(&interval.as_secs())) {
        return Err(bad("interval", "expected 1s to 100y"));
    }
    let Histogram { interval, counts } = server
        .history
        .histogram(&question.into_query()?, interval)
        .await?;
    Ok(Counts::new(counts, Some(interval)))
}

#[derive(Serialize)]
struct Steps {
    steps: Vec<Shown>,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<Waiting>,
}

async fn timeline(
    State(server): State<Shared>,
    caller: Caller,
    mut question: Question,
) -> Result<Json<Steps>, ApiError> {
    let name: String = question
        .take("of")?
        .ok_or_else(|| bad("of", "give a case or an event's id"))?;
    let source: Option<String> = question.take("source")?;
    let wants_waiting = question.take("waiting")?.unwrap_or(false);
    let timeline = server.history.timeline(&name, source.as_deref()).await?;
    if timeline.steps.is_empty() {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "the history has no such case or event",
        ));
    }
    let mut waiting = None;
    if wants_waiting {
        waiting = Some(Waiting::in_timeline(&timeline, &server, &caller).await?);
    }
    Ok(Json(Steps {
        steps: timeline.steps.into_iter().map(Shown::from).collect(),
        truncated: timeline.truncated,
        waiting,
    }))
}

/// The query parameters of a caller who may read. An empty one is absent, as a form sends it.
struct Question(Vec<(String, String)>);

impl FromRequestParts<Shared> for Question {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Shared) -> Result<Self, ApiError> {
        Caller::from_request_parts(parts, server)
            .await?
            .require(Right::Read)?;
        let parameters = extract::Query::<Vec<(String, String)>>::try_from_uri(&parts.uri);
        let parameters = parameters.map_err(|error| bad("query", error))?.0;
        Ok(Self(
            parameters
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        ))
    }
}

impl Question {
    fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let given = self.0.extract_if(.., |(key, _)| key == name).last();
        given
            .map(|(_, value)| value.parse().map_err(|error| bad(name, error)))
            .transpose()
    }

    /// What has not been taken must be filters.
    fn into_query(self) -> Result<Query, ApiError> {
        let mut filter = Filter::default();
        for (name, value) in self.0 {
            filter
                .set(&name, value)
                .map_err(|problem| bad(&name, problem))?;
        }
        filter
            .into_query()
            .map_err(|problem| ApiError::new(StatusCode::BAD_REQUEST, problem))
    }
}

fn bad(parameter: &str, problem: impl Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("{parameter}: {problem}"))
}
