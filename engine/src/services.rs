//! What the engine does for a sink that asks: it calls other sinks, and emits activity.

use std::sync::Arc;

use async_trait::async_trait;
use eventfan_core::mask::Masks;
use eventfan_core::store::Store;
use eventfan_core::{Delivery, Done, Event, Failure, Lookups, Verdict, Worker};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::client::SinkClient;
use crate::journal::{Journal, Receipt};
use crate::routing::Routing;

/// The [`Worker`] that sinks are built with. It finds other sinks as routes do, in the routing that is in effect.
pub struct SinkServices {
    pub store: Arc<dyn Store>,
    pub journal: Arc<Journal>,
    pub routing: watch::Receiver<Arc<Routing>>,
    /// It changes once if the server gets another port than the config's.
    pub public_url: watch::Receiver<String>,
}

impl SinkServices {
    fn routing(&self) -> Arc<Routing> {
        self.routing.borrow().clone()
    }

    async fn report(&self, sink: &SinkClient, delivery: &Delivery, verdict: &Verdict) {
        let about = delivery.scope.about();
        match verdict {
            Err(failure) => sink
                .status
                .set_error(&self.masks().hide(&failure.cause, about)),
            Ok(_) if sink.traits.writes_receipts => {
                let receipt = self
                    .journal
                    .masked(Receipt::new("done", &sink.name, delivery), about);
                self.journal
                    .emit_with_retries(&receipt, delivery.hops)
                    .await;
            }
            Ok(_) => {}
        }
    }
}

#[async_trait]
impl Worker for SinkServices {
    fn name(&self) -> &str {
        &self.journal.name
    }

    fn public_url(&self) -> String {
        self.public_url.borrow().clone()
    }

    fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    fn masks(&self) -> &Masks {
        &self.journal.masks
    }

    fn lookups(&self) -> Option<Arc<dyn Lookups>> {
        self.routing().lookups.clone()
    }

    async fn call(&self, sink: &str, with: &Value, delivery: &Delivery) -> Verdict {
        // A call that an earlier config stored can work again once the sink or template is back.
        let (sink, with) = self
            .routing()
            .callee(sink, with)
            .map_err(Failure::unavailable)?;
        sink.require_unpaused()?;
        let mut verdict = Ok(Done::default());
        for part in sink.expand(&with, delivery).await?.or_whole(delivery) {
            let of_part = sink.call(&with, &part).await;
            let was_withdrawn = of_part.is_err()
                && part
                    .withdrawn
                    .as_ref()
                    .is_some_and(CancellationToken::is_cancelled);
            if was_withdrawn {
                return of_part;
            }
            self.report(&sink, &part, &of_part).await;
            verdict = verdict.and(of_part);
        }
        verdict
    }

    async fn preview(
        &self,
        sink: &str,
        with: &Value,
        delivery: &Delivery,
    ) -> Result<Value, Failure> {
        let (sink, with) = self.routing().callee(sink, with).map_err(Failure::reject)?;
        let mut first = None;
        for part in sink.expand(&with, delivery).await?.or_whole(delivery) {
            first.get_or_insert(sink.preview(&with, &part).await?);
        }
        Ok(first.unwrap_or_default())
    }

    async fn emit(&self, event: Event, hops: u32) -> Result<(), Failure> {
        self.journal
            .emit(&event, hops)
            .await
            .map_err(Failure::unavailable)
    }
}
