//! The mailbox of `eventfan dev`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::config::Right;

pub fn routes() -> Router<Shared> {
    Router::new().route("/api/mailbox", get(list))
}

async fn list(State(server): State<Shared>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    let absent = || ApiError::new(StatusCode::NOT_FOUND, "only `eventfan dev` has a mailbox");
    Ok(Json(
        json!({ "messages": server.mailbox.as_ref().ok_or_else(absent)?.messages() }),
    ))
}
