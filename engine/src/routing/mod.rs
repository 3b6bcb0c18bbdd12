//! Which deliveries an event causes.

mod lookups;
mod route;
mod router;
mod table;

pub use self::route::{Planned, Route};
pub use self::router::Router;
pub use self::table::Routing;
