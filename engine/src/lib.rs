//! eventfan's engine: it turns records into deliveries, makes them, and writes down how they ended.
//!
//! It knows no Kafka client, no HTTP and no kind of sink. Records come in through a [`Dispatcher`], and
//! receipts, parked deliveries and dead letters go out through a [`Producer`]. It is no part of eventfan's public API.
#![allow(missing_docs)]

mod admission;
mod client;
mod config;
mod dead;
mod decoders;
mod dispatch;
mod engine;
mod journal;
mod pace;
mod parked;
mod partition;
mod past;
mod random;
mod replay;
mod requests;
mod routing;
mod scheduler;
pub mod scratch;
mod services;
mod sinks;
mod status;
mod waits;

pub use self::client::SinkClient;
pub use self::config::{
    CaseConfig, LookupConfig, Rate, RouteConfig, Rules, SinkSettings, Start, escape_references,
    is_credential, is_with_table, resolve_config,
};
pub use self::dead::{
    DeadLetter, EventName, KeyOnly, Marker, Omitted, Original, Refused, SharedCopies, is_piece_key,
};
pub use self::decoders::Decoders;
pub use self::dispatch::{Arrival, Dispatcher, Rider, Skipping, Task, hops_in};
pub use self::engine::Engine;
pub use self::journal::{Journal, Outgoing, Producer, SendError, Sending};
pub use self::pace::{Pace, Share};
pub use self::parked::{Loaded, Loading, Name, Order, OrderKind, Parked, RowKey};
pub use self::partition::{Offsets, Partition};
pub use self::past::Past;
pub use self::random::random_id;
pub use self::replay::{LetterReplay, Recovered, Replay, drop_letters, republish};
pub use self::requests::{Answer, Ending, Expected, Listener, Request, RequestTag, Requests};
pub use self::routing::{Planned, Route, Router, Routing};
pub use self::scheduler::{
    AssignmentId, Attempted, Call, Checkpoint, Chore, Job, Limits, Lot, PastStart, RecordInfo,
    Scheduler,
};
pub use self::services::SinkServices;
pub use self::sinks::{Sinks, UnknownSink};
pub use self::status::{RouteCounts, SinkStatus, State};
