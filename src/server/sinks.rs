//! Pauses, resumes and skips a sink, for the whole deployment.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use eventfan_core::ConfigError;
use eventfan_core::time::parse_moment_or_ago;
use eventfan_engine::UnknownSink;
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::config::Right;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/sinks/{sink}/pause", post(set_paused::<true>))
        .route("/api/sinks/{sink}/resume", post(set_paused::<false>))
        .route("/api/sinks/{sink}/skip", post(skip))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SkipRequest {
    until: String,
    #[serde(default)]
    dry_run: bool,
}

async fn set_paused<const IS_PAUSED: bool>(
    State(server): State<Shared>,
    caller: Caller,
    Path(sink): Path<String>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Operate)?;
    to_its_end(async move {
        let has_changed = server
            .operator(&caller)
            .set_paused(&sink, IS_PAUSED)
            .await?;
        Ok(json!({ "sink": sink, "paused": IS_PAUSED, "changed": has_changed }))
    })
    .await
}

async fn skip(
    State(server): State<Shared>,
    caller: Caller,
    Path(sink): Path<String>,
    Json(request): Json<SkipRequest>,
) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Operate)?;
    to_its_end(async move {
        let until = parse_moment_or_ago(&request.until);
        let until = until.map_err(|error| ConfigError::new(error).at("until"))?;
        let operator = server.operator(&caller);
        Ok(json!(operator.skip(&sink, until, request.dry_run).await?))
    })
    .await
}

/// In a task of its own, so that a caller who hangs up does not leave an act out of the history.
async fn to_its_end(
    act: impl Future<Output = anyhow::Result<Value>> + Send + 'static,
) -> Result<Json<Value>, ApiError> {
    match tokio::spawn(act).await.map_err(anyhow::Error::from)? {
        Ok(answer) => Ok(Json(answer)),
        Err(error) if error.is::<UnknownSink>() => Err(ApiError::new(StatusCode::NOT_FOUND, error)),
        Err(error) if error.is::<ConfigError>() => {
            Err(ApiError::new(StatusCode::BAD_REQUEST, error))
        }
        Err(error) => Err(error.into()),
    }
}
