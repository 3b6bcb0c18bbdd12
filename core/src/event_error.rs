//! Why something is not a CloudEvent.

/// Why something is not a CloudEvent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EventError(pub String);

impl From<serde_json::Error> for EventError {
    fn from(error: serde_json::Error) -> Self {
        match error.is_data() {
            // serde's own words would quote the value.
            true => Self("the json is not an object, so it is no event".into()),
            false => Self(format!("invalid json: {error}")),
        }
    }
}
