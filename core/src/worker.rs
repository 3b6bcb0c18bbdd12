//! What the worker does for a sink.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::delivery::Delivery;
use crate::event::Event;
use crate::mask::Masks;
use crate::scope::Lookups;
use crate::store::Store;
use crate::verdict::{Failure, Verdict};

/// A sink's view of the worker that runs it.
#[async_trait]
pub trait Worker: Send + Sync {
    /// The deployment's `name`.
    fn name(&self) -> &str;

    /// The base of links and callbacks, with no slash at its end.
    fn public_url(&self) -> String;

    /// The store that all workers share. It connects on first use.
    fn store(&self) -> &Arc<dyn Store>;

    /// What must be hidden in anything that the sink logs or shows.
    fn masks(&self) -> &Masks;

    /// The config's lookups, for a [`Scope`](crate::Scope) of the sink's own making.
    fn lookups(&self) -> Option<Arc<dyn Lookups>>;

    /// Makes one attempt through another sink, under that sink's time-out, and writes a receipt if it succeeds.
    ///
    /// `with` is a table as the config has it: its `${...}` references are resolved here, so it is safe to store.
    async fn call(&self, sink: &str, with: &Value, delivery: &Delivery) -> Verdict;

    /// The other sink's [preview](crate::Sink::preview) of a [`call`](Self::call); of several recipients, the first's.
    async fn preview(
        &self,
        sink: &str,
        with: &Value,
        delivery: &Delivery,
    ) -> Result<Value, Failure>;

    /// Adds an [activity](crate::activity) event to the stream, and returns when Kafka has it.
    ///
    /// `hops` are those of the delivery that caused it.
    async fn emit(&self, event: Event, hops: u32) -> Result<(), Failure>;
}
