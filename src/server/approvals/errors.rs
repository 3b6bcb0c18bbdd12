//! The status of each way in which a request about an approval can fail.

use axum::http::StatusCode;
use eventfan_approval::{ApprovalError, Refusal};

use crate::server::error::ApiError;

pub fn status_of(error: &ApprovalError) -> StatusCode {
    match error {
        ApprovalError::NotFound => StatusCode::NOT_FOUND,
        ApprovalError::BadCursor
        | ApprovalError::Ambiguous(_)
        | ApprovalError::Refused(Refusal::LongReason | Refusal::NoReason) => {
            StatusCode::BAD_REQUEST
        }
        ApprovalError::Refused(Refusal::OwnRequest | Refusal::NotAsked(_)) => StatusCode::FORBIDDEN,
        ApprovalError::Refused(_) => StatusCode::CONFLICT,
        ApprovalError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<ApprovalError> for ApiError {
    fn from(error: ApprovalError) -> Self {
        Self::new(status_of(&error), error)
    }
}
