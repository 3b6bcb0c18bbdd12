//! The one form in which a request fails.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use eventfan_core::{Failure, redact};

/// Answered as `{"error": "..."}`.
#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            message: redact(&format!("{message:#}")),
        }
    }
}

/// The store is away.
impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, failure)
    }
}

/// Kafka is away.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => {
                Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, HeaderValue::from_static("1"))])
            }
            _ => None,
        };
        (
            self.status,
            advice,
            Json(serde_json::json!({ "error": self.message })),
        )
            .into_response()
    }
}

/// Puts axum's own refusals, such as a malformed query or an unknown path, in the same form.
pub async fn as_json(response: Response) -> Response {
    const LONGEST: usize = 4096;
    let status = response.status();
    let label = response.headers().get(header::CONTENT_TYPE);
    let is_plain = label.is_none_or(|label| label == "text/plain; charset=utf-8");
    if !status.is_client_error() || !is_plain || response.headers().contains_key(header::LOCATION) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), LONGEST)
        .await
        .unwrap_or_default();
    match text.is_empty() {
        true => ApiError::new(
            status,
            status.canonical_reason().unwrap_or_default().to_lowercase(),
        ),
        false => ApiError::new(status, String::from_utf8_lossy(&text)),
    }
    .into_response()
}
