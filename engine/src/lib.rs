//! eventfan's engine: it turns records into deliveries, makes them, and writes down how they ended.
//!
//! It knows no Kafka client, no HTTP and no kind of sink. Records come in through a [`Dispatcher`]'s [`Scheduler`], and
//! receipts and dead letters go out through a [`Producer`]. It is no part of eventfan's public API.
#![allow(missing_docs)]

mod client;
mod config;
mod dead;
mod decoders;
mod dispatch;
mod engine;
mod journal;
mod pace;
mod partition;
mod random;
mod replay;
mod requests;
mod routing;
mod scheduler;
mod services;
mod sinks;
mod status;

pub use self::client::SinkClient;
pub use self::config::{
    CaseConfig, LookupConfig, Rate, RouteConfig, Rules, SinkSettings, Start, resolve_config,
};
pub use self::dead::{DeadLetter, Kept, Omitted, StandingLetters};
pub use self::decoders::Decoders;
pub use self::dispatch::{Dispatcher, Task, hops_in};
pub use self::engine::Engine;
pub use self::journal::{Journal, Outgoing, Producer, SendError, Sending};
pub use self::partition::{Offsets, Partition};
pub use self::random::random_id;
pub use self::replay::{Recovered, Replay, Replayed, Tally, drop_letters, replay_letters};
pub use self::requests::{Answer, Ending, Expected, Listener, Request, RequestTag, Requests};
pub use self::routing::{Planned, Route, Router, Routing};
pub use self::scheduler::{
    AssignmentId, Attempted, Call, Checkpoint, Job, Limits, RecordInfo, Scheduler,
};
pub use self::services::SinkServices;
pub use self::sinks::{Sinks, UnknownSink};
pub use self::status::{RouteCounts, SinkStatus, State};
