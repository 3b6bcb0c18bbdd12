//! Submits, lists and cancels jobs, for the whole deployment.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use chrono::TimeDelta;
use eventfan_core::ConfigError;
use eventfan_engine::{Rate, UnknownSink};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::auth::Caller;
use super::error::ApiError;
use super::listing::bad_request;
use super::state::Shared;
use crate::config::Right;
use crate::control::Table;
use crate::dead::Selection;
use crate::jobs::{self, Cancelling, Job, View, Work};

/// How long a request waits for its job. A replay to a sink that is down gives up sooner, by default.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/api/jobs", get(list).post(submit))
        .route("/api/jobs/{id}", get(show))
        .route("/api/jobs/{id}/cancel", post(cancel))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submission {
    kind: String,
    #[serde(default)]
    filter: serde_json::Map<String, Value>,
    rate: Option<Rate>,
    /// A drop with no filter needs it.
    #[serde(default)]
    all: bool,
    #[serde(default)]
    dry_run: bool,
}

impl Submission {
    fn work(&self) -> Result<Work, ApiError> {
        // An empty value is most likely a variable that was not set. Leaving it out would widen the job.
        if let Some((name, _)) = self.filter.iter().find(|(_, value)| *value == "") {
            return Err(bad_request(format!("the filter `{name}` is empty")));
        }
        let work = json!({ "kind": self.kind, "filter": self.filter });
        let work = serde_json::from_value(work).map_err(bad_request)?;
        match &work {
            Work::DeadDrop(selection) if selection.is_everything() && !self.all => Err(
                bad_request("say in `filter` which dead letters to drop, or set `all`"),
            ),
            _ => Ok(work),
        }
    }
}

async fn list(State(server): State<Shared>, caller: Caller) -> Result<Json<Value>, ApiError> {
    caller.require(Right::Read)?;
    server.control.catch_up().await?;
    let jobs = View::all(&server.control.table()).into_iter();
    let jobs = Vec::from_iter(jobs.map(|job| as_seen_by(&caller, &server, job)));
    Ok(Json(json!({ "jobs": jobs })))
}

async fn show(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<View>, ApiError> {
    caller.require(Right::Read)?;
    server.control.catch_up().await?;
    Ok(Json(as_seen_by(&caller, &server, find(&server, &id)?)))
}

async fn submit(
    State(server): State<Shared>,
    caller: Caller,
    Json(submission): Json<Submission>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    caller.require(Right::Operate)?;
    let job = draft(&server, &caller, submission.work()?, submission.rate).await?;
    if submission.dry_run {
        let mut answer = json!({ "total": job.extent.total, "held": job.extent.held });
        // With this as its `until`, a filter takes no letter that comes after the count.
        if !matches!(job.work, Work::Replay(_)) {
            answer["until"] = json!(
                job.extent
                    .as_of
                    .checked_add_signed(TimeDelta::microseconds(1))
            );
        }
        return Ok((StatusCode::OK, Json(answer)));
    }
    let id = submit_draft(&server, caller, job).await?;
    Ok((StatusCode::ACCEPTED, Json(json!(find(&server, &id)?))))
}

async fn cancel(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<View>, ApiError> {
    caller.require(Right::Operate)?;
    // In a task of its own, so that a caller who hangs up does not leave an act out of the history.
    let cancelling = tokio::spawn(async move {
        match jobs::cancel(&server.operator(&caller), &id).await? {
            Cancelling::Begun | Cancelling::UnknownJob => find(&server, &id).map(Json),
            Cancelling::TooLate(job) => Err(ApiError::new(
                StatusCode::CONFLICT,
                format_args!("the job has already ended: {}", job.state.name()),
            )),
        }
    });
    cancelling.await.map_err(anyhow::Error::from)?
}

/// Submits a job, and gives it once it has ended.
pub async fn perform(server: &Shared, caller: Caller, work: Work) -> Result<View, ApiError> {
    let job = draft(server, &caller, work, None).await?;
    let id = submit_draft(server, caller, job).await?;
    let mut changes = server.control.changes();
    let has_ended = |table: &Table| Job::unfinished(table, &id).is_none();
    let ending = timeout(PATIENCE, changes.wait_for(has_ended));
    server.closing.run_until_cancelled(ending).await;
    server.totals.dead_changed();
    let job = find(server, &id)?;
    if !job.state.has_ended() {
        let news = format!("it has not ended yet, and goes on as the job {id}");
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, news));
    }
    Ok(job)
}

async fn draft(
    server: &Shared,
    caller: &Caller,
    work: Work,
    rate: Option<Rate>,
) -> Result<Job, ApiError> {
    let job = match jobs::draft(&server.operator(caller), &server.dead, work, rate).await {
        Err(error) if error.is::<UnknownSink>() || error.is::<ConfigError>() => {
            return Err(bad_request(error));
        }
        drafted => drafted?,
    };
    // The letters of a sink that has left the config are still found. With none, it may be a typo.
    if let Work::DeadReplay(Selection {
        sink: Some(sink), ..
    })
    | Work::DeadDrop(Selection {
        sink: Some(sink), ..
    }) = &job.work
        && job.extent.total == 0
    {
        server.engine.sinks().named(sink).map_err(bad_request)?;
    }
    Ok(job)
}

/// Gives its id. It has a task of its own, as a cancellation does.
async fn submit_draft(server: &Shared, caller: Caller, job: Job) -> anyhow::Result<String> {
    let server = server.clone();
    let submitting = tokio::spawn(async move {
        jobs::submit(&server.operator(&caller), &job).await?;
        Ok(job.id)
    });
    submitting.await?
}

fn find(server: &Shared, id: &str) -> Result<View, ApiError> {
    let job = View::find(&server.control.table(), id);
    job.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no job has this id"))
}

fn as_seen_by(caller: &Caller, server: &Shared, job: View) -> View {
    match server.masks_for(caller) {
        true => job.masked(),
        false => job,
    }
}
