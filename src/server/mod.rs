//! The HTTP server: probes, metrics, the API and the console.

mod approvals;
mod audit;
mod auth;
mod body;
mod connections;
mod console;
mod dead;
mod error;
mod events;
mod jobs;
mod listing;
mod mailbox;
mod metrics;
mod parked;
mod requests;
mod serving;
mod sinks;
mod state;
mod status;
mod totals;
mod waiting;

pub use self::auth::Tokens;

pub use self::serving::{Listening, Serving};
pub use self::state::Server;
pub use self::totals::Totals;
