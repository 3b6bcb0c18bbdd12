//! The API of parked deliveries.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use eventfan_engine::{Engine, OrderKind};
use serde_json::{Map, Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::listing::{Listing, Maskable, Page, Paging, bad_request, require_known_sink};
use super::state::Shared;
use crate::config::Right;
use crate::parked::{Filter, ParkedIndex, Shown, give_orders};

pub fn routes() -> Router<Shared> {
    let for_matches =
        |kind| post(move |server, caller, query| order_matches(server, caller, query, kind));
    Router::new()
        .route("/api/parked", get(list))
        .route("/api/parked/retry", for_matches(OrderKind::Retry))
        .route("/api/parked/give-up", for_matches(OrderKind::GiveUp))
        .route("/api/parked/{id}", get(show))
        .route("/api/parked/{id}/{order}", post(order_one))
}

/// By sink and then in their records' order, without those records.
async fn list(
    State(server): State<Shared>,
    caller: Caller,
    Listing { filter, paging }: Listing<Filter>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let sink = filter.sink.clone();
    let engine = server.masks_for(&caller).then(|| server.engine.clone());
    let question = move |index: &ParkedIndex| {
        let page = match engine {
            Some(engine) => masked_page(index, &engine, filter, paging)?,
            None => page(index, &filter, paging, |row| index.summary(row))?,
        };
        Ok((page, index.count_by_sink()?))
    };
    let (page, sinks) = server.parked.ask(question).await?;
    require_known_sink(&server.engine, sink.as_deref(), &sinks)?;
    Ok(Json(
        json!({ "parked": page.items, "total": page.total, "sinks": sinks }),
    ))
}

fn page(
    index: &ParkedIndex,
    filter: &Filter,
    paging: Paging,
    read: impl Fn(i64) -> anyhow::Result<Shown>,
) -> anyhow::Result<Page<Shown>> {
    let rows = index.find(filter, paging.skip, paging.limit)?;
    Ok(Page {
        items: rows.into_iter().map(read).collect::<Result<_, _>>()?,
        total: index.count(filter)?,
    })
}

/// As a token that may only read sees it.
fn masked_page(
    index: &ParkedIndex,
    engine: &Engine,
    mut filter: Filter,
    paging: Paging,
) -> anyhow::Result<Page<Shown>> {
    let masked = |row| Ok(index.whole(row)?.masked(engine).without_record());
    let maskable = Maskable {
        cause: filter.cause.take(),
        case: filter.case.take(),
        subject: filter.subject.take(),
    };
    if maskable.is_empty() {
        return page(index, &filter, paging, masked);
    }
    let all = index.find_all(&filter)?.into_iter().map(masked);
    paging.sift(all, |shown| {
        maskable.matches(&shown.cause, Some(&shown.delivery))
    })
}

async fn show(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Shown>, ApiError> {
    caller.require(Right::Read)?;
    let first = move |index: &ParkedIndex| {
        index
            .with_id(&id)?
            .first()
            .map(|row| index.whole(*row))
            .transpose()
    };
    let shown = server.parked.ask(first).await?.ok_or_else(not_found)?;
    Ok(Json(if server.masks_for(&caller) {
        shown.masked(&server.engine)
    } else {
        shown
    }))
}

async fn order_one(
    State(server): State<Shared>,
    caller: Caller,
    Path((id, kind)): Path<(String, OrderKind)>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Operate)?;
    order(server, caller, kind, move |index| {
        let rows = index.with_id(&id)?;
        if rows.is_empty() {
            Err(not_found())
        } else {
            Ok(rows)
        }
    })
    .await
}

async fn order_matches(
    State(server): State<Shared>,
    caller: Caller,
    Query(mut query): Query<Map<String, Value>>,
    kind: OrderKind,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Operate)?;
    // Unlike a list, this does not pass over an empty filter: a script's unset variable would widen the act.
    if let Some((name, _)) = query.iter().find(|(_, value)| *value == "") {
        return Err(bad_request(format!(
            "{name}: give a value, or leave the filter out"
        )));
    }
    let means_all = query.remove("all").is_some_and(|all| all == "true");
    let filter: Filter = eventfan_core::settings::read(&query.into()).map_err(bad_request)?;
    if kind == OrderKind::GiveUp && filter.is_everything() && !means_all {
        return Err(bad_request(
            "say which deliveries to give up, or pass all=true",
        ));
    }
    let engine = server.engine.clone();
    order(server, caller, kind, move |index| {
        require_known_sink(&engine, filter.sink.as_deref(), &index.count_by_sink()?)?;
        Ok(index.find_all(&filter)?)
    })
    .await
}

async fn order(
    server: Shared,
    caller: Caller,
    kind: OrderKind,
    select: impl FnOnce(&ParkedIndex) -> Result<Vec<i64>, ApiError> + Send + 'static,
) -> Result<Json<Value>, ApiError> {
    // A task of its own, so that a caller who hangs up does not leave the act half done.
    let ordering = tokio::spawn(async move {
        let mut index = server.parked.hold().await?;
        let rows = select(&index)?;
        let asked = give_orders(&server.engine, &mut index, &rows, kind, &caller.name).await?;
        Ok(Json(json!({ "asked": asked })))
    });
    ordering.await.map_err(anyhow::Error::from)?
}

fn not_found() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "no parked delivery has this id; it may just have ended",
    )
}
