//! What a sink says about a delivery.

use std::fmt;
use std::time::Duration;

use crate::reply::Reply;
use crate::secret::redact;

/// Enough for a receiver's error page, and small enough for a log line.
const MAX_CAUSE: usize = 2000;

/// The outcome of one attempt.
pub type Verdict = Result<Done, Failure>;

/// The receiver has the event.
#[derive(Debug, Clone, Default)]
pub struct Done {
    /// Its answer, which the sink must give if the delivery [wants one](crate::Delivery::wants_reply).
    pub reply: Option<Reply>,
}

/// What the engine does about a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// It seems that no event would get through. The failure's [`Basis`] says how sure that is.
    Unavailable,
    /// This event may get through later. It is retried until its budget ends.
    Retry,
    /// This event will never get through. It becomes a dead letter.
    Reject,
}

/// What an [`Unavailable`](FailureKind::Unavailable) verdict rests on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// The receiver cannot be reached or logged in to. The whole sink waits, and nothing becomes a dead letter.
    #[default]
    Outage,
    /// An answer such as 502, which may be about this delivery alone. It becomes a dead letter only if others succeed.
    Answer,
    /// The receiver asks for fewer calls. The delivery never becomes a dead letter for that.
    Throttling,
    /// The receiver was not called, since something else is in the way. The delivery is retried as for `Throttling`.
    NotSent,
    /// The call ended before it came to this delivery of its batch. That goes again at once, and no attempt is counted.
    Untried,
}

/// The receiver does not have the event, or may not have it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    /// What happens next.
    pub kind: FailureKind,
    /// It counts only if the kind is `Unavailable`.
    pub basis: Basis,
    /// What went wrong, in the receiver's own words where it gave any.
    pub cause: String,
    /// How long the receiver asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The receiver's answer, for a caller that [wants one](crate::Delivery::wants_reply).
    pub reply: Option<Box<Reply>>,
}

impl Failure {
    /// A failure whose cause is cut to length and holds no [`Secret`](crate::Secret).
    pub fn new(kind: FailureKind, cause: impl fmt::Display) -> Self {
        let mut cause = redact(&cause.to_string());
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE));
        Self {
            kind,
            basis: Basis::default(),
            cause,
            retry_after: None,
            reply: None,
        }
    }

    /// See [`FailureKind::Unavailable`].
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Unavailable, cause)
    }

    /// See [`FailureKind::Retry`].
    pub fn retry(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Retry, cause)
    }

    /// See [`FailureKind::Reject`].
    pub fn reject(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Reject, cause)
    }

    /// The same failure, on another basis.
    pub fn based_on(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }

    /// The same failure, with `place` said before its cause.
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self {
            cause: format!("{place}: {}", self.cause),
            ..self
        }
    }
}

/// The words of the innermost error, which says what happened. Those around it only say in which layer.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
