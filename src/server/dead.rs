//! The dead-letter API.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use eventfan_engine::{
    DeadLetter, Engine, Omitted, Recovered, Replayed, drop_letters, replay_letters,
};
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::listing::{Listing, Maskable, Page, Paging, require_known_sink};
use super::state::Shared;
use crate::config::Right;
use crate::dead::{DeadIndex, Order, Selection};

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/dead", get(list))
        .route("/api/dead/{id}", get(show).delete(drop_letter))
        .route("/api/dead/{id}/replay", post(replay))
}

/// The newest first, without their records.
async fn list(
    State(server): State<Shared>,
    caller: Caller,
    Listing { filter, paging }: Listing<Selection>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let sink = filter.sink.clone();
    let engine = server.masks_for(&caller).then(|| server.engine.clone());
    let question = move |index: &DeadIndex| {
        let page = match engine {
            Some(engine) => masked_page(index, &engine, filter, paging)?,
            None => page(index, &filter, paging, |row| index.summary(row))?,
        };
        Ok((page, index.count_by_sink()?))
    };
    let (page, counts) = server.dead.ask(question).await?;
    let sinks: BTreeMap<_, _> = counts
        .into_iter()
        .filter_map(|(sink, count)| Some((sink?, count)))
        .collect();
    require_known_sink(&server.engine, sink.as_deref(), &sinks)?;
    let summary = |letter: &DeadLetter<Omitted>| {
        let mut fields = json!(letter);
        fields.as_object_mut().map(|fields| fields.remove("record"));
        fields
    };
    let letters: Vec<_> = page.items.iter().map(summary).collect();
    Ok(Json(
        json!({ "dead": letters, "total": page.total, "sinks": sinks }),
    ))
}

fn page(
    index: &DeadIndex,
    selection: &Selection,
    paging: Paging,
    read: impl Fn(i64) -> anyhow::Result<DeadLetter<Omitted>>,
) -> anyhow::Result<Page<DeadLetter<Omitted>>> {
    let rows = index.find(selection, Order::NewestFirst, paging.skip, paging.limit)?;
    Ok(Page {
        items: rows.into_iter().map(read).collect::<Result<_, _>>()?,
        total: index.count(selection)?,
    })
}

/// As a token that may only read sees it.
fn masked_page(
    index: &DeadIndex,
    engine: &Engine,
    mut selection: Selection,
    paging: Paging,
) -> anyhow::Result<Page<DeadLetter<Omitted>>> {
    let masked = |row| {
        let letter = index
            .letter(row)?
            .masked(&engine.journal.masks, &engine.decoders);
        Ok(letter.without_record())
    };
    let maskable = Maskable {
        cause: selection.cause.take(),
        case: selection.case.take(),
        subject: selection.subject.take(),
    };
    if maskable.is_empty() {
        return page(index, &selection, paging, masked);
    }
    let rows = index.find(&selection, Order::NewestFirst, 0, usize::MAX)?;
    paging.sift(rows.into_iter().map(masked), |letter| {
        maskable.matches(&letter.cause, letter.delivery.as_ref())
    })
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
