//! Reads a request's body, within a size and a time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::StreamExt;

use super::error::ApiError;

/// A caller who never finishes a body would otherwise hold a connection for good.
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn read(body: Body, limit: usize) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the body is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let collect = async {
        let mut bytes = Vec::new();
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    let late = |_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            format_args!("the body did not arrive within {TIMEOUT:?}"),
        )
    };
    tokio::time::timeout(TIMEOUT, collect).await.map_err(late)?
}
