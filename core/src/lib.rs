//! What an eventfan sink is written against: events, verdicts, templates and conditions.
//!
//! Start at [`Sink`].

pub mod activity;
mod any_sink;
mod backoff;
mod condition;
mod delivery;
mod envelope;
pub mod escape;
mod event;
mod event_error;
mod login;
pub mod mask;
mod needs;
mod pattern;
mod reply;
mod scope;
mod secret;
pub mod settings;
mod sink;
pub mod store;
mod template;
pub mod testkit;
mod throttle;
pub mod time;
mod tls;
mod verdict;
mod vocabulary;
mod worker;

pub use self::any_sink::{AnySink, AnyWith, Kind};
pub use self::backoff::Backoff;
pub use self::condition::Condition;
pub use self::delivery::{Delivery, DeliveryId, HOPS_HEADER, Position};
pub use self::escape::Escape;
pub use self::event::{Data, Event, MAX_DEPTH, MAX_SIZE, is_json_type};
pub use self::event_error::EventError;
pub use self::login::{Login, ServerUrl};
pub use self::pattern::Pattern;
pub use self::reply::{Reply, is_too_deep, json_or_text};
pub use self::scope::{Lookups, Scope};
pub use self::secret::{LINK_TOKEN_PREFIX, Secret, redact};
pub use self::settings::{ConfigError, List, Period};
pub use self::sink::{CallSite, Setup, Sink, Traits};
pub use self::template::{JsonTemplate, Template};
pub use self::throttle::Throttle;
pub use self::tls::Tls;
pub use self::verdict::{Basis, Done, Failure, FailureKind, Verdict, root_cause};
pub use self::vocabulary::Vocabulary;
pub use self::worker::Worker;
