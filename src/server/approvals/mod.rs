//! Approvals over HTTP: links and callbacks, status URLs, and the API.

mod api;
mod links;
mod page;

use axum::Router;
use axum::http::StatusCode;
use eventfan_approval::{DeskError, Refusal};

use crate::server::Shared;
use crate::server::error::ApiError;

pub fn routes() -> Router<Shared> {
    api::routes().merge(links::routes())
}

fn status_of(error: &DeskError) -> StatusCode {
    match error {
        DeskError::NotFound => StatusCode::NOT_FOUND,
        DeskError::BadCursor
        | DeskError::Ambiguous(_)
        | DeskError::Refused(Refusal::LongReason | Refusal::NoReason) => StatusCode::BAD_REQUEST,
        DeskError::Refused(Refusal::OwnRequest | Refusal::NotAsked(_)) => StatusCode::FORBIDDEN,
        DeskError::Refused(_) => StatusCode::CONFLICT,
        DeskError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<DeskError> for ApiError {
    fn from(error: DeskError) -> Self {
        Self::new(status_of(&error), error)
    }
}
