//! The URLs that are their own credential: decision links, callbacks and status URLs.

use std::collections::HashMap;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use eventfan_approval::{Answer, ApprovalError, Refusal, Ticket};
use serde_json::{Value, json};

use super::errors::status_of;
use super::page;
use crate::server::body;
use crate::server::error::ApiError;
use crate::server::state::Shared;

const MAX_BODY: usize = 64 << 10;
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/approvals/{id}/decide/{token}", get(show).post(answer))
        .route("/approvals/{id}/status/{key}", get(status))
        .layer(middleware::map_response(keep_private))
}

async fn keep_private(response: Response) -> impl IntoResponse {
    let headers = [
        ("cache-control", "no-store"),
        ("referrer-policy", "no-referrer"),
        ("x-robots-tag", "noindex"),
        ("content-security-policy", POLICY),
    ];
    (headers, response)
}

async fn status(
    State(server): State<Shared>,
    Path((id, key)): Path<(String, String)>,
    headers: HeaderMap,
) -> Response {
    let wants_json = headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|media| media.contains("json"));
    match server.approvals().status(&id, &key).await {
        Ok(approval) if wants_json => {
            let mut shown = json!(approval);
            let is_public = |name: &str| {
                matches!(
                    name,
                    "id" | "case" | "state" | "decision" | "reason" | "opened" | "deadline"
                )
            };
            shown
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|name, _| is_public(name)));
            Json(shown).into_response()
        }
        Ok(approval) => page::status(&approval).into_response(),
        Err(error) => refuse(error, wants_json),
    }
}

/// Mail scanners follow links, so this decides nothing.
async fn show(State(server): State<Shared>, Path((id, token)): Path<(String, String)>) -> Response {
    match server.approvals().ticket(&id, &token).await {
        Ok(ticket) => page::ticket(&ticket, None).into_response(),
        Err(error) => refuse(error, false),
    }
}

/// A service posts JSON and gets JSON; the page posts its form and gets a page.
async fn answer(
    State(server): State<Shared>,
    Path((id, token)): Path<(String, String)>,
    body: Body,
) -> Response {
    let body = match body::read(body, MAX_BODY).await {
        Ok(body) => body,
        Err(error) => return error.into_response(),
    };
    let is_json = body.trim_ascii_start().starts_with(b"{");
    let read = if is_json {
        serde_json::from_slice(&body)
    } else {
        serde_json::from_value(json!(
            url::form_urlencoded::parse(&body).collect::<HashMap<_, _>>()
        ))
    };
    let Ok(Answer { decision, reason }) = read else {
        let advice = r#"send {"decision": "approve" | "reject", "reason": "..."}"#;
        return ApiError::new(StatusCode::BAD_REQUEST, advice).into_response();
    };
    let answer = Answer {
        decision,
        reason: reason.trim().replace("\r\n", "\n"),
    };
    let (ticket, refusal) = match server.approvals().vote(&id, &token, &answer).await {
        Ok((_, Err(Refusal::LongReason))) => return refuse(Refusal::LongReason.into(), is_json),
        Ok((ticket, result)) => (ticket, result.err()),
        Err(error) => return refuse(error, is_json),
    };
    let refusal = refusal.filter(|_| {
        ticket
            .answer
            .as_ref()
            .is_none_or(|first| first.decision != decision)
    });
    let status = if refusal.is_some() {
        StatusCode::CONFLICT
    } else {
        StatusCode::OK
    };
    if is_json {
        (status, Json(acknowledgement(&ticket, refusal))).into_response()
    } else {
        (status, page::ticket(&ticket, refusal)).into_response()
    }
}

fn acknowledgement(ticket: &Ticket, refusal: Option<Refusal>) -> Value {
    let approval = &ticket.approval.summary;
    let mut body = json!({ "answer": ticket.answer, "decision": approval.decision, "state": approval.state, "status_url": approval.status_url });
    if let Some(refusal) = refusal {
        body["error"] = refusal.to_string().into();
    }
    body
}

/// A stranger is not told why the store cannot be reached.
fn refuse(error: ApprovalError, as_json: bool) -> Response {
    let (title, message) = match &error {
        ApprovalError::Store(_) => (
            "Try again shortly",
            "Approvals cannot be reached just now.".into(),
        ),
        ApprovalError::Refused(refusal) => ("That was not taken", format!("Go back: {refusal}.")),
        _ => (
            "This link is not valid",
            "Check that the whole link was copied.".into(),
        ),
    };
    match (as_json, &error) {
        (true, ApprovalError::Store(_)) => {
            ApiError::new(status_of(&error), message).into_response()
        }
        (true, _) => ApiError::from(error).into_response(),
        (false, _) => (status_of(&error), page::notice(title, &message)).into_response(),
    }
}
