//! The approvals API, for holders of a token.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use eventfan_approval::{Answer, Approvals, Decision, Details, Filter, Page};
use serde::Deserialize;

use crate::config::Right;
use crate::server::auth::Caller;
use crate::server::error::ApiError;
use crate::server::state::Shared;

const DEFAULT_LIMIT: usize = 50;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/approvals", get(list))
        .route("/api/approvals/{id}", get(show))
        .route("/api/approvals/{id}/retry", post(retry))
        .route("/api/approvals/{id}/{decision}", post(decide))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Listing {
    state: String,
    sink: String,
    after: String,
    limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ruling {
    reason: Option<String>,
    #[serde(default)]
    overrule: bool,
}

/// Whoever may decide or mend an approval needs to see what it is about.
fn approvals_for(server: &Shared, caller: &Caller) -> Approvals {
    let approvals = server.approvals();
    let approvals = if caller.can(Right::Decide) {
        approvals.for_voter(caller.actor())
    } else {
        approvals
    };
    let sees_originals = [Right::Decide, Right::Overrule, Right::Operate]
        .into_iter()
        .any(|right| caller.can(right));
    if sees_originals {
        approvals
    } else {
        approvals.masked()
    }
}

fn bad_request(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, error)
}

async fn list(
    State(server): State<Shared>,
    caller: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Page>, ApiError> {
    caller.require(Right::Read)?;
    let states = listing
        .state
        .split_terminator(',')
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_err(bad_request)?;
    let [sink, after] =
        [listing.sink, listing.after].map(|text| Some(text).filter(|text| !text.is_empty()));
    let filter = Filter {
        states,
        sink,
        after,
        limit: listing.limit.unwrap_or(DEFAULT_LIMIT),
    };
    Ok(Json(approvals_for(&server, &caller).list(&filter).await?))
}

async fn show(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Details>, ApiError> {
    caller.require(Right::Read)?;
    Ok(Json(approvals_for(&server, &caller).show(&id).await?))
}

async fn decide(
    State(server): State<Shared>,
    caller: Caller,
    Path((id, decision)): Path<(String, Decision)>,
    body: Bytes,
) -> Result<Json<Details>, ApiError> {
    let ruling = if body.is_empty() {
        Ruling::default()
    } else {
        serde_json::from_slice(&body).map_err(bad_request)?
    };
    let approvals = approvals_for(&server, &caller);
    let answer = Answer {
        decision,
        reason: ruling.reason.unwrap_or_default(),
    };
    if ruling.overrule {
        caller.require(Right::Overrule)?;
        return Ok(Json(
            approvals.overrule(&id, &caller.actor(), &answer).await?,
        ));
    }
    caller.require(Right::Decide)?;
    Ok(Json(
        approvals.answer_as(&id, &caller.actor(), &answer).await?,
    ))
}

async fn retry(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Details>, ApiError> {
    caller
        .require(Right::Operate)
        .or_else(|_| caller.require(Right::Decide))?;
    Ok(Json(
        approvals_for(&server, &caller)
            .retry(&id, &caller.name)
            .await?,
    ))
}
