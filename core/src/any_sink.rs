//! Sinks with their types erased, which is how the engine holds them.

use std::any::Any;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::delivery::Delivery;
use crate::settings;
use crate::settings::ConfigError;
use crate::sink::{CallSite, Setup, Sink, Traits};
use crate::verdict::{Failure, Verdict};

/// A prepared `with` table. Only the sink that prepared it can use it.
pub type AnyWith = Arc<dyn Any + Send + Sync>;

type Build = fn(&Value, &Setup) -> Result<Arc<dyn AnySink>, ConfigError>;

/// A kind of sink, before it has a config.
#[derive(Clone, Copy)]
pub struct Kind {
    /// See [`Sink::CONCURRENCY`].
    pub concurrency: usize,
    /// See [`Sink::VARIABLES`].
    pub variables: &'static [&'static str],
    /// Reads the sink's table and builds the sink.
    pub build: Build,
    /// The schema of [`Sink::Config`].
    pub config_schema: fn(&mut SchemaGenerator) -> Schema,
    /// The schema of [`Sink::With`].
    pub with_schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Kind {
    /// The kind that `S` implements.
    pub fn of<S: Sink>() -> Self {
        Self {
            concurrency: S::CONCURRENCY,
            variables: S::VARIABLES,
            build: |config, setup| Ok(Arc::new(S::build(settings::read(config)?, setup)?)),
            config_schema: <S::Config as schemars::JsonSchema>::json_schema,
            with_schema: <S::With as schemars::JsonSchema>::json_schema,
        }
    }
}

/// Every [`Sink`], with the same methods.
#[allow(missing_docs)]
pub trait AnySink: Any + Send + Sync {
    fn with_schema(&self) -> Value;
    fn prepare_with(&self, with: &Value) -> Result<AnyWith, ConfigError>;
    fn fits_route(&self, with: &AnyWith) -> Result<(), ConfigError>;
    fn route_awaits_reply(&self, with: &AnyWith) -> bool;
    fn declared_traits(&self) -> Traits;
    fn call_sites(&self) -> Vec<CallSite>;
    fn split<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Option<Vec<String>>, Failure>>;
    fn attempt<'a>(
        &'a self,
        batch: &'a [(&'a AnyWith, &'a Delivery)],
    ) -> BoxFuture<'a, Vec<Verdict>>;
    fn show<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Value, Failure>>;
    fn check_live(&self) -> BoxFuture<'_, Result<String, Failure>>;
    fn run_background(&self, stop: CancellationToken) -> BoxFuture<'_, ()>;
    fn background_is_idle(&self) -> BoxFuture<'_, bool>;
}

impl<S: Sink> AnySink for S {
    fn with_schema(&self) -> Value {
        settings::schema(<S::With as schemars::JsonSchema>::json_schema)
    }

    fn prepare_with(&self, with: &Value) -> Result<AnyWith, ConfigError> {
        let mut with: S::With = settings::read(with)?;
        self.prepare(&mut with)?;
        Ok(Arc::new(with))
    }

    fn fits_route(&self, with: &AnyWith) -> Result<(), ConfigError> {
        self.check_route(own::<S>(with))
    }

    fn route_awaits_reply(&self, with: &AnyWith) -> bool {
        self.awaits_reply(own::<S>(with))
    }

    fn declared_traits(&self) -> Traits {
        self.traits()
    }

    fn call_sites(&self) -> Vec<CallSite> {
        self.calls()
    }

    fn split<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Option<Vec<String>>, Failure>> {
        self.recipients(own::<S>(with), delivery).boxed()
    }

    fn attempt<'a>(
        &'a self,
        batch: &'a [(&'a AnyWith, &'a Delivery)],
    ) -> BoxFuture<'a, Vec<Verdict>> {
        let batch: Vec<_> = batch
            .iter()
            .map(|(with, delivery)| (own::<S>(with), *delivery))
            .collect();
        async move { self.deliver_batch(&batch).await }.boxed()
    }

    fn show<'a>(
        &'a self,
        with: &'a AnyWith,
        delivery: &'a Delivery,
    ) -> BoxFuture<'a, Result<Value, Failure>> {
        self.preview(own::<S>(with), delivery).boxed()
    }

    fn check_live(&self) -> BoxFuture<'_, Result<String, Failure>> {
        self.check().boxed()
    }

    fn run_background(&self, stop: CancellationToken) -> BoxFuture<'_, ()> {
        self.run(stop).boxed()
    }

    fn background_is_idle(&self) -> BoxFuture<'_, bool> {
        self.is_idle().boxed()
    }
}

fn own<S: Sink>(with: &AnyWith) -> &S::With {
    with.downcast_ref()
        .expect("a `with` goes only to the sink that prepared it")
}
