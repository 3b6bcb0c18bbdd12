//! Why an answer or a retry was not taken.

use super::state::{MAX_REASON, State};

/// Why an answer or a retry was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The approval is no longer pending.
    #[error("the approval is already {0}")]
    Closed(State),
    /// The approval has gone on to a later step.
    #[error("this step of the approval is over")]
    StepOver,
    /// This person has answered, in this step or an earlier one.
    #[error("you have already answered")]
    Answered,
    /// The requester tried to approve or overrule.
    #[error("a requester cannot decide their own request")]
    OwnRequest,
    /// The step under way does not ask the person whom this token names.
    #[error(
        "`{0}` is not among those who are asked; give the token their address as `person`, or overrule the steps"
    )]
    NotAsked(String),
    /// Somebody tried to overrule without saying why.
    #[error("overruling takes a reason")]
    NoReason,
    /// The reason is over [`MAX_REASON`].
    #[error("the reason is longer than {MAX_REASON} characters")]
    LongReason,
    /// Nothing has failed.
    #[error("the approval is {0}, and has nothing to retry")]
    NothingFailed(State),
}
