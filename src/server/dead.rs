//! The dead-letter API.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use eventfan_engine::{DeadLetter, Engine, Omitted, Recovered};
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::jobs::perform;
use super::listing::{Listing, Maskable, Page, Paging, require_known_sink};
use super::state::Shared;
use crate::config::Right;
use crate::dead::{DeadIndex, Order, Selection};
use crate::jobs::{State as JobState, View, Work};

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
    let configured = server.engine.sinks();
    let filter = filter.under_all_names(&configured);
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
    let mut sinks = BTreeMap::new();
    for (name, count) in counts {
        let Some(name) = name else { continue };
        let name = configured
            .named(&name)
            .map_or(name, |sink| sink.name.clone());
        *sinks.entry(name).or_default() += count;
    }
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
    let job = act_on_one(&server, caller, &id, Work::DeadReplay).await?;
    Ok(Json(job.recovered))
}

async fn drop_letter(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let job = act_on_one(&server, caller, &id, Work::DeadDrop).await?;
    Ok(Json(json!({ "dropped": job.dropped })))
}

/// Gives the job only if it got as far as acting on the letter.
async fn act_on_one(
    server: &Shared,
    caller: Caller,
    id: &str,
    work: fn(Selection) -> Work,
) -> Result<View, ApiError> {
    caller.require(Right::Operate)?;
    let selection = Selection {
        ids: vec![find(server, id).await?.id],
        ..Selection::default()
    };
    let job = perform(server, caller, work(selection)).await?;
    let trouble = job.trouble().unwrap_or_default();
    if job.has_given_up {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, trouble));
    }
    if job.held > 0 || (job.handled == 0 && job.state == JobState::Cancelled) {
        return Err(ApiError::new(StatusCode::CONFLICT, trouble));
    }
    if job.handled == 0 {
        let gone = "this letter has been replayed or dropped meanwhile";
        let stands = find(server, id).await.is_ok();
        let status = if stands {
            StatusCode::CONFLICT
        } else {
            StatusCode::NOT_FOUND
        };
        return Err(ApiError::new(status, gone));
    }
    Ok(job)
}

async fn find(server: &Shared, id: &str) -> Result<DeadLetter, ApiError> {
    let id = id.to_owned();
    let letter = server
        .dead
        .ask(move |index| index.letter_with_id(&id))
        .await?;
    letter.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no dead letter has this id"))
}
