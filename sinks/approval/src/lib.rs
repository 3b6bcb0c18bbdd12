//! Approval workflows: rules, services and people decide on an event, and a management API is told.
//!
//! An approval is one document in the store. The `workflow` module changes it without any I/O, and writes into it
//! what is still to do. The `driver` leases those tasks, and `perform` carries them out through other sinks.
//! People and services answer through [`Approvals`].

mod approvals;
mod ask;
mod config;
mod driver;
mod expressions;
mod ids;
mod links;
mod perform;
mod preview;
mod sink;
mod storage;
mod view;
mod workflow;

pub use self::approvals::{ApprovalError, Approvals, Filter, Page, Ticket};
pub use self::config::{Call, Config, Escalation, ReadBack, Step, Tell, With};
pub use self::sink::Approval;
pub use self::view::Details;
pub use self::workflow::{
    Actor, Answer, Change, Decision, MAX_REASON, OnDeadline, Refusal, Standing, State, Summary,
    Vote,
};
