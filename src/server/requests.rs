//! What became of a request: each recipient's state, and the reply that its caller waits for.

use std::collections::HashMap;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use eventfan_core::mask::MASKED;
use eventfan_core::{DeliveryId, Failure};
use eventfan_engine::{Answer, Ending, Expected, Listener, Request};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::auth::Caller;
use super::error::ApiError;
use super::state::{Server, Shared};
use crate::config::Right;

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Another worker's outcomes are found by polling, less and less often.
const POLL: std::ops::Range<Duration> = Duration::from_millis(10)..Duration::from_millis(250);
const READS_AT_ONCE: usize = 16;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/events/{id}", get(status))
        .route("/events/{id}/reply", get(reply))
}

async fn status(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let (id, request) = find(&server, &id, |request| {
        request.caller == caller.name || caller.can(Right::Read)
    })
    .await?;
    let mut tracker = Tracker::new(&server, id, &request, &headers);
    tracker.load().await?;
    let viewer = if request.caller == caller.name {
        Viewer::Sender
    } else if server.masks_for(&caller) {
        Viewer::Reader
    } else {
        Viewer::Operator
    };
    Ok(tracker.status(StatusCode::OK, viewer))
}

async fn reply(
    State(server): State<Shared>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let (id, request) = find(&server, &id, |request| request.caller == caller.name).await?;
    let mut tracker = Tracker::new(&server, id, &request, &headers);
    tracker.load().await?;
    Ok(tracker
        .answer(patience(&headers)?.unwrap_or_default())
        .await)
}

async fn find(
    server: &Server,
    id: &str,
    may_see: impl Fn(&Request) -> bool,
) -> Result<(u128, Request), ApiError> {
    let unknown = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "this token has made no such request, or it has expired",
        )
    };
    let id = u128::from_str_radix(id, 16).map_err(|_| unknown())?;
    Ok((
        id,
        server
            .engine
            .requests
            .request(id)
            .await?
            .filter(may_see)
            .ok_or_else(unknown)?,
    ))
}

/// The `wait` of a `Prefer` header (RFC 7240).
pub fn patience(headers: &HeaderMap) -> Result<Option<Duration>, ApiError> {
    let values = headers
        .get_all("prefer")
        .iter()
        .filter_map(|value| value.to_str().ok());
    let mut preferences = values
        .flat_map(|value| value.split([',', ';']))
        .filter_map(|part| part.split_once('='));
    let Some((_, seconds)) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))
    else {
        return Ok(None);
    };
    match seconds.trim().trim_matches('"').parse() {
        Ok(seconds) => Ok(Some(LONGEST_WAIT.min(Duration::from_secs(seconds)))),
        Err(_) => Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "give the wait in whole seconds, as in `Prefer: wait=30`",
        )),
    }
}

/// Who asks for a request's status.
#[derive(Clone, Copy, PartialEq)]
pub enum Viewer {
    /// Sees everything.
    Sender,
    /// Sees no replies.
    Operator,
    /// Sees no recipients or causes either. The events are not kept with the status, so those cannot be masked in part.
    Reader,
}

/// Follows one request.
pub struct Tracker<'a> {
    server: &'a Server,
    id: u128,
    request: &'a Request,
    url: String,
    listener: Listener<'a>,
    endings: HashMap<DeliveryId, Ending>,
}

/// How the wait for a reply stands.
enum Wait<'a> {
    /// This delivery has to end first.
    For(DeliveryId),
    Replied(&'a Answer),
    Refused(&'a Expected, &'a str),
    NobodyReplied,
}

#[derive(Serialize)]
struct Status<'a> {
    id: String,
    status_url: &'a str,
    state: &'static str,
    expires: DateTime<Utc>,
    recipients: Vec<Recipient<'a>>,
}

#[derive(Serialize)]
struct Recipient<'a> {
    event: &'a str,
    sink: &'a str,
    route: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    recipient: Option<&'a str>,
    delivery: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    #[serde(flatten)]
    reply: Option<ShownReply<'a>>,
}

#[derive(Serialize)]
enum ShownReply<'a> {
    #[serde(rename = "reply")]
    Json(&'a RawValue),
    #[serde(rename = "reply")]
    Text(&'a str),
    #[serde(rename = "reply_base64")]
    Bytes(String),
}

impl<'a> Tracker<'a> {
    /// Hears of this worker's outcomes from now on.
    pub fn new(server: &'a Server, id: u128, request: &'a Request, headers: &HeaderMap) -> Self {
        let host = headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let base = match host.filter(|_| server.config.server.public_url.is_none()) {
            Some(host) => format!("http://{host}"),
            None => server.public_url.clone(),
        };
        let url = format!("{base}/events/{id:032x}");
        let listener = server.engine.requests.listen(id);
        Self {
            server,
            id,
            request,
            url,
            listener,
            endings: HashMap::new(),
        }
    }

    /// Reads what the store knows of every recipient.
    async fn load(&mut self) -> Result<(), Failure> {
        // The first round shows which deliveries were split, and the second reads their parts.
        for _ in 0..2 {
            let unknown: Vec<_> = self
                .recipients()
                .map(|(_, _, id)| id)
                .filter(|id| !self.endings.contains_key(id))
                .collect();
            let requests = &self.server.engine.requests;
            let request = self.id;
            let read = |id| async move {
                Ok::<_, Failure>(
                    requests
                        .ending(request, id)
                        .await?
                        .map(|ending| (id, ending)),
                )
            };
            let found: Vec<_> = stream::iter(unknown)
                .map(read)
                .buffer_unordered(READS_AT_ONCE)
                .try_collect()
                .await?;
            self.endings.extend(found.into_iter().flatten());
            if !self
                .endings
                .values()
                .any(|ending| matches!(ending, Ending::Split(_)))
            {
                break;
            }
        }
        Ok(())
    }

    /// Every delivery, with a split one's parts in its place.
    fn recipients(&self) -> impl Iterator<Item = (&Expected, Option<&str>, DeliveryId)> {
        self.request
            .deliveries
            .iter()
            .flat_map(|expected| match self.endings.get(&expected.id()) {
                Some(Ending::Split(parts)) => parts
                    .iter()
                    .map(|part| (expected, Some(&**part), expected.id().part(part)))
                    .collect(),
                _ => vec![(expected, None, expected.id())],
            })
    }

    pub fn status(&self, code: StatusCode, viewer: Viewer) -> Response {
        let recipients: Vec<_> = (self.recipients())
            .map(
                |(
                    Expected {
                        event, sink, route, ..
                    },
                    recipient,
                    id,
                )| {
                    let (state, cause, reply) = match self.endings.get(&id) {
                        Some(Ending::Done(reply)) => ("done", None, reply.as_ref()),
                        Some(Ending::Dead(cause, reply)) => {
                            ("dead", Some(cause.as_str()), reply.as_ref())
                        }
                        Some(Ending::Suppressed) => ("suppressed", None, None),
                        _ => ("pending", None, None),
                    };
                    let reply = reply
                        .filter(|_| viewer == Viewer::Sender)
                        .map(|reply| shown(&reply.body.0));
                    let [recipient, cause] = [recipient, cause].map(|text| {
                        text.map(|text| {
                            if viewer == Viewer::Reader {
                                MASKED
                            } else {
                                text
                            }
                        })
                    });
                    Recipient {
                        event,
                        sink,
                        route,
                        recipient,
                        delivery: id.to_string(),
                        state,
                        cause,
                        reply,
                    }
                },
            )
            .collect();
        let any = |state: &&str| recipients.iter().any(|recipient| recipient.state == *state);
        let state = ["pending", "dead"].into_iter().find(any).unwrap_or("done");
        let id = format!("{:032x}", self.id);
        let expires = self.request.expires;
        self.respond(
            code,
            Json(Status {
                id,
                status_url: &self.url,
                state,
                expires,
                recipients,
            }),
        )
    }

    /// The reply, or the status if there is none within `patience`.
    pub async fn answer(&mut self, patience: Duration) -> Response {
        let closing = self.server.closing.clone();
        let _ = tokio::time::timeout(patience, closing.run_until_cancelled(self.wait())).await;
        match self.standing() {
            Wait::For(_) | Wait::NobodyReplied => self.status(StatusCode::ACCEPTED, Viewer::Sender),
            Wait::Replied(Answer {
                status,
                content_type,
                body,
            }) => {
                let refusal = status
                    .and_then(|status| StatusCode::from_u16(status).ok())
                    .filter(|code| !code.is_success());
                let label = content_type
                    .as_deref()
                    .and_then(|label| HeaderValue::from_str(label).ok());
                let label = [(
                    header::CONTENT_TYPE,
                    label.unwrap_or(HeaderValue::from_static("application/json")),
                )];
                self.respond(refusal.unwrap_or(StatusCode::OK), (label, body.0.clone()))
            }
            Wait::Refused(Expected { sink, .. }, cause) => {
                let error = format!("the delivery to `{sink}` became a dead letter: {cause}");
                self.respond(
                    StatusCode::BAD_GATEWAY,
                    Json(serde_json::json!({ "error": error, "status_url": self.url })),
                )
            }
        }
    }

    async fn wait(&mut self) {
        let requests = &self.server.engine.requests;
        let request = self.id;
        let start = Instant::now();
        while let Wait::For(awaited) = self.standing() {
            let polled = async {
                tokio::time::sleep((start.elapsed() / 4).clamp(POLL.start, POLL.end)).await;
                Some((awaited, requests.ending(request, awaited).await.ok()??))
            };
            self.endings.extend(tokio::select! {
                heard = self.listener.next() => heard,
                found = polled => found,
            });
        }
    }

    /// The config's order decides who answers, not who is quickest. Routes that ask for a reply come first.
    fn standing(&self) -> Wait<'_> {
        let all = &self.request.deliveries;
        let candidates = all
            .iter()
            .filter(|expected| expected.asks)
            .chain(all.iter().filter(|expected| expected.may_reply));
        let mut outcome = Wait::NobodyReplied;
        for expected in candidates {
            match self.endings.get(&expected.id()) {
                None => return Wait::For(expected.id()),
                Some(Ending::Done(Some(reply))) if expected.asks || !reply.body.0.is_empty() => {
                    return Wait::Replied(reply);
                }
                Some(Ending::Dead(_, Some(reply)))
                    if reply.status.is_some_and(|status| status >= 400) =>
                {
                    return Wait::Replied(reply);
                }
                Some(Ending::Dead(cause, _)) if expected.asks => {
                    return Wait::Refused(expected, cause);
                }
                Some(Ending::Dead(cause, _)) => outcome = Wait::Refused(expected, cause),
                Some(_) => {}
            }
        }
        outcome
    }

    /// A reply is somebody else's content, so no browser may keep it or run it as a page of ours.
    fn respond(&self, code: StatusCode, body: impl IntoResponse) -> Response {
        let headers = [
            (header::LOCATION, self.url.as_str()),
            (header::CACHE_CONTROL, "no-store"),
            (header::CONTENT_SECURITY_POLICY, "sandbox"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        (code, headers, body).into_response()
    }
}

fn shown(body: &[u8]) -> ShownReply<'_> {
    match str::from_utf8(body) {
        Ok(text) => serde_json::from_str(text).map_or(ShownReply::Text(text), ShownReply::Json),
        Err(_) => ShownReply::Bytes(BASE64.encode(body)),
    }
}
