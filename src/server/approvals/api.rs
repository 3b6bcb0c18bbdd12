//! The approvals API, for holders of a token.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use eventfan_approval::{Answer, Decision, Details, Filter, Page};
use serde::Deserialize;

use crate::server::{ApiError, Caller, Right, Shared};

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
    let states = listing.state.split_terminator(',').map(str::parse).collect::<Result<_, _>>().map_err(bad_request)?;
    let [sink, after] = [listing.sink, listing.after].map(|text| Some(text).filter(|text| !text.is_empty()));
    let filter = Filter { states, sink, after, limit: listing.limit.unwrap_or(DEFAULT_LIMIT) };
    Ok(Json(server.app.desk().list(&filter).await?))
}

async fn show(State(server): State<Shared>, caller: Caller, Path(id): Path<String>) -> Result<Json<Details>, ApiError> {
    caller.require(Right::Read)?;
    Ok(Json(server.app.desk().show(&id).await?))
}

async fn decide(
    State(server): State<Shared>,
    caller: Caller,
    Path((id, decision)): Path<(String, Decision)>,
    body: Bytes,
) -> Result<Json<Details>, ApiError> {
    caller.require(Right::Decide)?;
    let ruling =
        if body.is_empty() { Ruling::default() } else { serde_json::from_slice(&body).map_err(bad_request)? };
    let answer = Answer { decision, reason: ruling.reason.unwrap_or_default() };
    Ok(Json(server.app.desk().decide(&id, &caller.name, &answer).await?))
}

async fn retry(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Details>, ApiError> {
    caller.require(Right::Operate).or_else(|_| caller.require(Right::Decide))?;
    Ok(Json(server.app.desk().retry(&id, &caller.name).await?))
}
