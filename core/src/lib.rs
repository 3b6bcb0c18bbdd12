//! What an eventfan sink is written against: events, verdicts, templates and conditions.
//!
//! Start at [`Sink`].

pub mod activity;
mod any_sink;
mod condition;
mod delivery;
mod envelope;
mod event;
pub mod json;
mod login;
pub mod mask;
mod needs;
mod pattern;
mod scope;
mod secret;
pub mod settings;
mod sink;
pub mod store;
mod template;
pub mod testkit;
pub mod time;
mod verdict;
mod worker;

pub use any_sink::{AnySink, AnyWith, Kind};
pub use condition::Condition;
pub use delivery::{Delivery, DeliveryId, HOPS_HEADER, Position};
pub use event::{Data, Event, EventError, MAX_DEPTH, MAX_SIZE, is_json_type};
pub use login::{Login, ServerUrl};
pub use needs::with_known_lookups;
pub use pattern::Pattern;
pub use scope::{Lookups, Scope};
pub use secret::{LINK_TOKEN_PREFIX, Secret, redact};
pub use settings::{ConfigError, List, Period, Tls};
pub use sink::{CallSite, Setup, Sink, Traits};
pub use template::{Escape, JsonTemplate, Template, escape};
pub use verdict::{Done, Failure, FailureKind, Reply, Verdict, root_cause};
pub use worker::Worker;
