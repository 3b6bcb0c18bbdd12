//! A sink that lacks a variable. It delivers nothing, and shows only what does not depend on that variable.

use std::future::ready;
use std::sync::Arc;

use eventfan_core::{AnySink, AnyWith, CallSite, ConfigError, Delivery, Failure, Traits, Verdict};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::config::{SinkGap, UNSET_WITH};

pub struct BarredSink {
    /// `None` if it cannot be built without the variable.
    sink: Option<Arc<dyn AnySink>>,
    gap: SinkGap,
}

/// Stands in for a prepared `with` table that cannot be previewed, and holds the cause.
struct Unusable(String);

impl BarredSink {
    /// Takes the outcome of building the sink from what is left of its table.
    pub fn new(
        built: Result<Arc<dyn AnySink>, ConfigError>,
        gap: SinkGap,
    ) -> Result<Self, ConfigError> {
        let sink = match built {
            Err(error) if gap.can_preview => return Err(error),
            built => built.ok(),
        };
        Ok(Self { sink, gap })
    }

    /// The sink that prepared this table.
    fn previewer(&self, with: &AnyWith) -> Result<&dyn AnySink, Failure> {
        match (with.downcast_ref(), &self.sink) {
            (Some(Unusable(cause)), _) => Err(Failure::reject(cause)),
            (None, Some(sink)) => Ok(&**sink),
            (None, None) => Err(Failure::reject(&self.gap.cause)),
        }
    }
}

impl AnySink for BarredSink {
    fn with_schema(&self) -> Value {
        self.sink
            .as_ref()
            .map(|sink| sink.with_schema())
            .unwrap_or_default()
    }

    fn prepare_with(&self, with: &Value) -> Result<AnyWith, ConfigError> {
        match (with[UNSET_WITH].as_str(), &self.sink) {
            (Some(cause), _) => Ok(Arc::new(Unusable(cause.into()))),
            (None, Some(sink)) if self.gap.can_preview => sink.prepare_with(with),
            (None, _) => Ok(Arc::new(Unusable(self.gap.cause.clone()))),
        }
    }

    fn fits_route(&self, with: &AnyWith) -> Result<(), ConfigError> {
        self.previewer(with)
            .map_or(Ok(()), |sink| sink.fits_route(with))
    }

    fn route_awaits_reply(&self, with: &AnyWith) -> bool {
        self.previewer(with)
            .is_ok_and(|sink| sink.route_awaits_reply(with))
    }

    fn declared_traits(&self) -> Traits {
        self.sink
            .as_ref()
            .map(|sink| sink.declared_traits())
            .unwrap_or_default()
    }

    fn call_sites(&self) -> Vec<CallSite> {
        self.sink
            .iter()
            .flat_map(|sink| sink.call_sites())
            .collect()
    }

    fn split<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Option<Vec<String>>, Failure>> {
        async { self.previewer(with)?.split(with, delivery).await }.boxed()
    }

    fn show<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Value, Failure>> {
        async { self.previewer(with)?.show(with, delivery).await }.boxed()
    }

    fn attempt<'a>(
        &'a self,
        batch: &'a [(&'a AnyWith, &'a Delivery)],
    ) -> BoxFuture<'a, Vec<Verdict>> {
        ready(vec![
            Err(Failure::unavailable(&self.gap.cause));
            batch.len()
        ])
        .boxed()
    }

    fn check_live(&self) -> BoxFuture<'_, Result<String, Failure>> {
        ready(Err(Failure::unavailable(&self.gap.cause))).boxed()
    }

    fn run_background(&self, _: CancellationToken) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }

    fn background_is_idle(&self) -> BoxFuture<'_, bool> {
        ready(true).boxed()
    }
}
