//! Probes, and how the deployment stands.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use chrono::Utc;
use eventfan_engine::{Route, Routing};
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::{Server, Shared};
use crate::config::Right;
use crate::control::Generation;
use crate::deployment::{Overview, SinkOverview, last_hour};

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/status", get(status))
        .route("/api/trend", get(trend))
}

/// No sink has a say in this, since restarting the worker would not mend one.
async fn readiness(State(server): State<Shared>) -> Result<&'static str, ApiError> {
    server.require_ready().map(|()| "ok\n")
}

async fn status(State(server): State<Shared>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let routing = server.engine.routing();
    let generation = known_generation(&server, &routing);
    let (kafka, control) = (server.kafka.clone(), server.control.clone());
    let backlogs = server.totals.backlogs(kafka, control, generation.clone());
    let (backlogs, (dead, approvals)) = tokio::join!(backlogs, server.totals());
    let backlogs = backlogs.unwrap_or_default();
    let overview = Overview::new(
        &server.control.table(),
        &generation,
        &backlogs,
        dead.as_ref(),
    );

    let sinks = overview.sinks.iter().map(|sink| describe(sink, &routing));
    let queues = server.inputs.iter().flat_map(|input| &input.queues);
    let queues = queues.map(|queue| {
        json!({
            "name": queue.input,
            "queue": queue.name.as_str(),
            "problem": *queue.problem.lock(),
            "accepted": queue.accepted.load(Relaxed),
            "dead": queue.dead.load(Relaxed),
        })
    });
    Ok(Json(json!({
        "name": server.config.name,
        "version": env!("CARGO_PKG_VERSION"),
        "time": Utc::now(),
        "not_ready": server.health.not_ready.lock().clone(),
        "generation": generation.id,
        "own_generation": routing.generation,
        "workers": overview.workers,
        "topics": server.config.kafka.topics,
        "inputs": Vec::from_iter(queues),
        "sinks": Vec::from_iter(sinks),
        "unreadable": dead.map(|dead| dead.get(&None).copied().unwrap_or(0)),
        "dead_of_former_sinks": overview.dead_of_former_sinks,
        "approvals": approvals,
    })))
}

async fn trend(State(server): State<Shared>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let generation = known_generation(&server, &server.engine.routing());
    let points = last_hour(&server.control.table(), &generation);
    Ok(Json(json!({ "points": points })))
}

/// It asks Kafka nothing, so that a worker that cannot reach it still answers.
fn known_generation(server: &Server, routing: &Routing) -> Generation {
    let current = server.control.table().current();
    current.unwrap_or_else(|| Generation::of(&server.kafka, routing, 0, false))
}

/// The routes and calls are those of this worker's own config.
fn describe(sink: &SinkOverview, routing: &Routing) -> Value {
    let route = |route: &Route| {
        json!({
            "name": route.name,
            "index": route.index,
            "types": route.types.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "when": route.when.as_ref().map(|when| eventfan_core::redact(when.source())),
            "counts": sink.route_counts.get(&route.name).copied().unwrap_or_default(),
        })
    };
    let routes = routing.routes_to(&sink.name).iter().map(|each| route(each));
    let call_sites = routing
        .sinks
        .named(&sink.name)
        .map_or_default(|own| own.call_sites());
    let calls: BTreeSet<_> = call_sites.into_iter().map(|site| site.sink).collect();

    let mut fields = json!(sink);
    fields["routes"] = routes.collect();
    fields["calls"] = json!(calls);
    fields
}
