//! The dead-letter API.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use eventfan_engine::{DeadLetter, Omitted, Recovered, drop_letters, replay_letters};
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::config::Right;
use crate::dead;
use crate::dead::Selection;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/dead", get(list))
        .route("/api/dead/{id}", get(show).delete(drop_letter))
        .route("/api/dead/{id}/replay", post(replay))
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default = "default_limit")]
    limit: usize,
    #[serde(default)]
    skip: usize,
}

fn default_limit() -> usize {
    100
}

/// The newest first, without their records.
async fn list(
    State(server): State<Shared>,
    caller: Caller,
    Query(Listing { limit, skip }): Query<Listing>,
    Query(mut filters): Query<serde_json::Map<String, Value>>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    filters.retain(|name, value| !matches!(name.as_str(), "limit" | "skip") && value != "");
    let bad = |error| ApiError::new(StatusCode::BAD_REQUEST, error);
    let selection: Selection =
        eventfan_core::settings::read(&filters.into()).map_err(|error| bad(error.to_string()))?;
    if let Some(sink) = &selection.sink {
        server
            .engine
            .sinks
            .named(sink)
            .map_err(|error| bad(error.to_string()))?;
    }
    let mut letters = if server.masks_for(&caller) {
        dead::find_masked(&server.kafka, &server.engine, &selection).await?
    } else {
        dead::find(&server.kafka, &selection).await?
    };
    letters.sort_by_key(|letter| std::cmp::Reverse(letter.time));
    let summary = |letter: &DeadLetter<Omitted>| {
        let mut fields = json!(letter);
        fields.as_object_mut().map(|fields| fields.remove("record"));
        fields
    };
    let page: Vec<_> = letters.iter().skip(skip).take(limit).map(summary).collect();
    Ok(Json(json!({ "dead": page, "total": letters.len() })))
}

async fn show(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<DeadLetter>, ApiError> {
    caller.require(Right::Read)?;
    let letter = find(&server, &id).await?;
    Ok(Json(if server.masks_for(&caller) {
        letter.masked(&server.engine.journal.masks, &server.engine.decoders)
    } else {
        letter
    }))
}

async fn replay(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Recovered>, ApiError> {
    caller.require(Right::Operate)?;
    let letter = find(&server, &id).await?;
    // A task of its own, so that a caller who hangs up does not leave a delivered letter standing.
    let replaying = tokio::spawn(async move {
        let recovered = replay_letters(&server.engine, &[letter], None, &caller.name, &|| ()).await;
        server.totals.dead_changed();
        recovered
    });
    let replayed = replaying.await.map_err(anyhow::Error::from)??;
    match replayed.problems.first() {
        Some(problem) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, problem)),
        None => Ok(Json(replayed.recovered)),
    }
}

async fn drop_letter(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Operate)?;
    drop_letters(
        &server.engine,
        &[find(&server, &id).await?],
        &caller.name,
        &|| (),
    )
    .await?;
    server.totals.dead_changed();
    Ok(Json(json!({ "dropped": 1 })))
}

async fn find(server: &Shared, id: &str) -> Result<DeadLetter, ApiError> {
    let letters = dead::find(
        &server.kafka,
        &Selection {
            ids: vec![id.into()],
            ..Selection::default()
        },
    )
    .await?;
    let letter = letters.into_iter().find(|letter| letter.id == id);
    letter.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no dead letter has this id"))
}
