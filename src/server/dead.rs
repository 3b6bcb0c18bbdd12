//! The dead-letter API.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use eventfan_engine::{
    DeadLetter, Engine, Omitted, Recovered, Replayed, drop_letters, replay_letters,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::config::Right;
use crate::dead::{DeadIndex, Order, Selection};

/// The most letters in one answer.
const MAX_LIMIT: usize = 1000;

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
    if limit > MAX_LIMIT {
        return Err(bad(format!(
            "limit: give at most {MAX_LIMIT}, and use `skip` for the rest"
        )));
    }
    if let Some(sink) = &selection.sink {
        server
            .engine
            .sinks()
            .named(sink)
            .map_err(|error| bad(error.to_string()))?;
    }
    let engine = server.masks_for(&caller).then(|| server.engine.clone());
    let page = move |index: &DeadIndex| match engine {
        Some(engine) => masked_page(index, &engine, selection, skip, limit),
        None => {
            let rows = index.find(&selection, Order::NewestFirst, skip, limit)?;
            let letters = rows.into_iter().map(|row| index.summary(row));
            Ok((
                letters.collect::<anyhow::Result<_>>()?,
                index.count(&selection)?,
            ))
        }
    };
    let (letters, total) = server.dead.ask(page).await?;
    let summary = |letter: &DeadLetter<Omitted>| {
        let mut fields = json!(letter);
        fields.as_object_mut().map(|fields| fields.remove("record"));
        fields
    };
    let page: Vec<_> = letters.iter().map(summary).collect();
    Ok(Json(json!({ "dead": page, "total": total })))
}

/// A page as a token that may only read sees it, and the count of all that match.
fn masked_page(
    index: &DeadIndex,
    engine: &Engine,
    mut selection: Selection,
    skip: usize,
    limit: usize,
) -> anyhow::Result<(Vec<DeadLetter<Omitted>>, usize)> {
    let masked = |row| {
        anyhow::Ok(
            index
                .letter(row)?
                .masked(&engine.journal.masks, &engine.decoders)
                .without_record(),
        )
    };
    let Some(cause) = selection.cause.take() else {
        let rows = index.find(&selection, Order::NewestFirst, skip, limit)?;
        return Ok((
            rows.into_iter()
                .map(masked)
                .collect::<anyhow::Result<_>>()?,
            index.count(&selection)?,
        ));
    };
    // They are searched after masking, or the search would tell what was masked.
    let cause = cause.to_lowercase();
    let mut page = Vec::new();
    let mut total = 0;
    for row in index.find(&selection, Order::NewestFirst, 0, usize::MAX)? {
        let letter = masked(row)?;
        if letter.cause.to_lowercase().contains(&cause) {
            page.extend((total >= skip && page.len() < limit).then_some(letter));
            total += 1;
        }
    }
    Ok((page, total))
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
        let mut replayed = Replayed::default();
        let outcome = replay_letters(
            &server.engine,
            &[letter],
            None,
            &caller.name,
            &|| (),
            &mut replayed,
        )
        .await;
        server.totals.dead_changed();
        outcome.map(|()| replayed)
    });
    let replayed = replaying.await.map_err(anyhow::Error::from)??;
    match replayed.problems.values().next() {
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
    let id = id.to_owned();
    let letter = server
        .dead
        .ask(move |index| index.letter_with_id(&id))
        .await?;
    letter.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no dead letter has this id"))
}
