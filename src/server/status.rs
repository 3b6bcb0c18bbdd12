//! Probes, and how this worker and its sinks stand.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use chrono::Utc;
use eventfan_engine::{Route, RouteCounts, Routing, SinkClient};
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::config::Right;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/status", get(status))
}

/// No sink has a say in this, since restarting the worker would not mend one.
async fn readiness(State(server): State<Shared>) -> Result<&'static str, ApiError> {
    server.require_ready().map(|()| "ok\n")
}

async fn status(State(server): State<Shared>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let routing = server.engine.routing();
    let (dead, approvals) = server.totals().await;
    let dead_of = |sink: Option<&String>| {
        dead.as_ref()
            .map(|dead| dead.get(&sink.cloned()).copied().unwrap_or(0))
    };
    let sinks: Vec<_> = server
        .engine
        .sinks
        .iter()
        .map(|sink| describe(sink, &routing, dead_of(Some(&sink.name))))
        .collect();
    let queues = server.inputs.iter().flat_map(|input| &input.queues).map(|queue| {
        let accepted = queue.accepted.load(Relaxed);
let dead = queue.dead.load(Relaxed);
        let problem = queue.problem.lock().clone();
        json!({ "name": queue.input, "queue": queue.name.as_str(), "problem": problem, "accepted": accepted, "dead": dead })
    });
    Ok(Json(json!({
        "name": server.config.name,
        "version": env!("CARGO_PKG_VERSION"),
        "time": Utc::now(),
        "not_ready": server.health.not_ready.lock().clone(),
        "topics": server.config.kafka.topics,
        "inputs": queues.collect::<Vec<_>>(),
        "sinks": sinks,
        "unreadable": dead_of(None),
        "approvals": approvals,
    })))
}

fn describe(sink: &SinkClient, routing: &Routing, dead: Option<usize>) -> Value {
    let now = sink.status.now.lock().clone();
    let all_counts: Vec<_> = sink.status.routes.lock().values().cloned().collect();
    let route = |route: &Route| {
        json!({
            "name": route.name,
            "index": route.index,
            "types": route.types.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "when": route.when.as_ref().map(|when| eventfan_core::redact(when.source())),
            "counts": sum(std::slice::from_ref(&route.counts)),
        })
    };
    json!({
        "name": sink.name,
        "kind": sink.settings.kind,
        "state": now.state,
        "last_error": now.last_error,
        "last_error_at": now.last_error_at,
        "lag": now.lag,
        "lag_seconds": now.lag_seconds(),
        "parked": now.parked,
        "detached": now.detached,
        "dead": dead,
        "counts": sum(&all_counts),
        "routes": routing.routes_to(&sink.name).iter().map(|each| route(each)).collect::<Vec<_>>(),
        "calls": sink.call_sites().into_iter().map(|site| site.sink).collect::<std::collections::BTreeSet<_>>(),
    })
}

fn sum(routes: &[std::sync::Arc<RouteCounts>]) -> Value {
    let of = |pick: fn(&RouteCounts) -> &AtomicU64| {
        routes
            .iter()
            .map(|counts| pick(counts).load(Relaxed))
            .sum::<u64>()
    };
    json!({
        "done": of(|counts| &counts.done),
        "unavailable": of(|counts| &counts.unavailable),
        "retry": of(|counts| &counts.retry),
        "reject": of(|counts| &counts.reject),
        "dead": of(|counts| &counts.dead),
        "suppressed": of(|counts| &counts.suppressed),
    })
}
