//! `POST /events`: CloudEvents in structured, binary or batch mode.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::post;
use eventfan_core::{Event, HOPS_HEADER, MAX_SIZE};
use eventfan_decode::Record;
use eventfan_engine::{Request, RequestTag, SendError, hops_in};
use percent_encoding::percent_decode;
use regex::bytes::Regex;

use super::auth::Caller;
use super::body;
use super::error::ApiError;
use super::requests::{Tracker, Viewer, patience};
use super::state::Shared;
use crate::config::Right;
use crate::inputs;
use crate::inputs::Entrance;

const MAX_BATCH: usize = 10_000;

pub fn routes() -> Router<Shared> {
    Router::new().route("/events", post(publish))
}

async fn publish(
    State(server): State<Shared>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    caller.require(Right::Publish)?;
    let patience = patience(&headers)?;
    let hops = hops_in(headers.get(HOPS_HEADER).map(|value| value.as_bytes()));
    inputs::check_hops(hops)
        .map_err(|error| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error))?;
    let events = decode(&headers, &body::read(body, MAX_SIZE).await?)?;
    if patience.is_some() && events.len() > 1 {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "`Prefer: wait` is for one event, not a batch",
        ));
    }
    server.require_ready()?;

    let engine = &server.engine;
    let tag = RequestTag::new(patience.is_some());
    let request = Request::plan(
        &engine.routing(),
        &caller.name,
        &events,
        engine.requests.retention,
    );
    let mut tracker = Tracker::new(&server, tag.id, &request, &headers);
    let mut entrance = Entrance::new(
        engine,
        server
            .config
            .kafka
            .topic_or_first(server.config.server.topic.as_ref()),
    );
    entrance.hops = hops;
    entrance.request = Some(tag);
    let sent = futures::future::try_join_all(events.iter().map(|event| entrance.send(event)));
    tokio::try_join!(sent, async {
        engine.requests.keep(tag.id, &request).await;
        Ok(())
    })
    .map_err(|error| refusal(&error))?;
    server
        .engine
        .requests
        .events
        .fetch_add(events.len() as u64, Relaxed);
    match patience {
        Some(patience) => Ok(tracker.answer(patience).await),
        None => Ok(tracker.status(StatusCode::ACCEPTED, Viewer::Sender)),
    }
}

/// All of the request's events, or none.
fn decode(headers: &HeaderMap, body: &[u8]) -> Result<Vec<Event>, ApiError> {
    if headers
        .get("content-encoding")
        .is_some_and(|encoding| encoding != "identity")
    {
        return Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the body without a `Content-Encoding`",
        ));
    }
    let mut values: Vec<(&str, Vec<u8>)> = Vec::new();
    for (name, value) in headers {
        if name == "content-type" {
            values.push((name.as_str(), value.as_bytes().into()));
        } else if name.as_str().starts_with("ce-") {
            // The HTTP binding unquotes first, so `%22` stays a quotation mark.
            values.push((
                name.as_str(),
                percent_decode(&unquote(value.as_bytes())).collect(),
            ));
        }
    }
    let headers = values
        .iter()
        .map(|(name, value)| (*name, Some(&**value)))
        .collect();
    let record = Record {
        headers,
        value: Some(body).filter(|body| !body.is_empty()),
        ..Record::default()
    };
    match inputs::events_in(&record) {
        Ok(events) if events.len() <= MAX_BATCH => Ok(events),
        Ok(_) => Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("a batch may hold {MAX_BATCH} events"),
        )),
        Err(error) => Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            error.0.replace("`ce_", "`ce-"),
        )),
    }
}

/// The content of a quoted string (RFC 9110, 5.6.4). Any other value stays as it is.
fn unquote(value: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s-u)\\(.)").expect("the pattern is valid"));
    match value {
        [b'"', content @ .., b'"'] => ESCAPE.replace_all(content, b"$1"),
        _ => value.into(),
    }
}

fn refusal(error: &SendError) -> ApiError {
    match error {
        SendError::TooLarge => ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error),
        SendError::Failed(_) => ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format_args!("cannot write to Kafka: {error}"),
        ),
    }
}
