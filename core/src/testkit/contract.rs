//! What every [`Sink`] owes the engine, as checks that panic with the promise that was broken.
//!
//! Call [`working`] against a real receiver, and [`unreachable()`] with a config whose receiver is down.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{TestWorker, delivery};
use crate::any_sink::{AnySink, AnyWith};
use crate::delivery::Delivery;
use crate::sink::Sink;
use crate::verdict::{FailureKind, Verdict};

const PATIENCE: Duration = Duration::from_secs(60);

/// Checks a sink whose receiver works.
///
/// `arrived` asks the receiver whether it has a delivery. Each event has an `id` of its own, and text in `data.text`.
pub async fn working<S: Sink>(
    worker: &Arc<TestWorker>,
    config: Value,
    with: Value,
    arrived: impl AsyncFn(&Delivery) -> bool,
) {
    let subject = Subject::new::<S>(worker, &config, &with);
    assert!(
        worker.add::<S>("typo", &with_typo(&config)).is_err(),
        "an unknown key in the config is refused"
    );
    assert!(
        subject.sink.prepare_with(&with_typo(&with)).is_err(),
        "an unknown key in `with` is refused"
    );

    let unsent = subject.delivery("unsent").await;
    let renamed = Delivery {
        id: unsent.id.part("other"),
        ..unsent.clone()
    };
    let preview = async |delivery| {
        subject
            .sink
            .show(&subject.with, delivery)
            .await
            .expect("the event has a preview")
    };
    assert_eq!(
        preview(&unsent).await,
        preview(&renamed).await,
        "a preview holds neither a time nor the delivery's id"
    );
    subject
        .sink
        .check_live()
        .await
        .expect("`check` reaches a working receiver");

    let mut sent = subject.keeps_up().await;
    subject
        .attempt(&[&sent[0]])
        .await
        .remove(0)
        .expect("a repeat is done");
    sent.extend(subject.survives_cancelling().await);
    for delivery in &sent {
        let arrival = async {
            while !arrived(delivery).await {
                sleep(Duration::from_millis(50)).await;
            }
        };
        let id = delivery.event().id();
        timeout(PATIENCE, arrival)
            .await
            .unwrap_or_else(|_| panic!("{id} is done, so the receiver has it"));
    }
    assert!(!arrived(&unsent).await, "a preview sends nothing");

    let stop = CancellationToken::new();
    stop.cancel();
    timeout(PATIENCE, subject.sink.run_background(stop))
        .await
        .expect("`run` returns after `stop`");
}

/// Checks a sink whose receiver is down.
pub async fn unreachable<S: Sink>(worker: &Arc<TestWorker>, config: Value, with: Value) {
    let subject = Subject::new::<S>(worker, &config, &with);
    let verdict = subject
        .attempt(&[&subject.delivery("lost").await])
        .await
        .remove(0);
    let failure = verdict.expect_err("nothing is done without a receiver");
    assert_eq!(
        failure.kind,
        FailureKind::Unavailable,
        "an outage makes no dead letters: {failure}"
    );
    assert!(!failure.cause.is_empty(), "a failure names its cause");
    subject
        .sink
        .check_live()
        .await
        .expect_err("`check` notices an outage");
}

struct Subject {
    sink: Arc<dyn AnySink>,
    with: AnyWith,
    /// Keeps this run's events apart from others at a shared receiver.
    run: u128,
}

impl Subject {
    fn new<S: Sink>(worker: &Arc<TestWorker>, config: &Value, with: &Value) -> Self {
        let sink = worker
            .add::<S>("subject", config)
            .expect("a sink builds whether or not its receiver is up");
        let with = sink.prepare_with(with).expect("the `with` table is valid");
        Self {
            sink,
            with,
            run: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos(),
        }
    }

    /// A new event's delivery, to its first recipient if the sink has any.
    async fn delivery(&self, name: &str) -> Delivery {
        let whole = delivery(json!({
            "specversion": "1.0",
            "id": format!("{name}-{}", self.run),
            "source": "/contract",
            "type": "com.example.contract.checked",
            "time": chrono::Utc::now(),
            "data": { "text": "Grüße, 世界 <b>&\"'\r\n.\r\n{{id}}", "large": u64::MAX, "none": null },
        }));
        match self
            .sink
            .split(&self.with, &whole)
            .await
            .expect("the event has recipients, or needs none")
        {
            Some(recipients) => whole.to(recipients
                .into_iter()
                .next()
                .expect("the test names a recipient")),
            None => whole,
        }
    }

    async fn attempt(&self, deliveries: &[&Delivery]) -> Vec<Verdict> {
        let batch: Vec<_> = deliveries
            .iter()
            .map(|delivery| (&self.with, *delivery))
            .collect();
        let verdicts = timeout(PATIENCE, self.sink.attempt(&batch))
            .await
            .expect("an attempt ends");
        assert_eq!(
            verdicts.len(),
            batch.len(),
            "each delivery of a batch gets a verdict"
        );
        verdicts
    }

    async fn keeps_up(&self) -> Vec<Delivery> {
        let deliveries =
            join_all((0..12).map(async |n| self.delivery(&format!("concurrent-{n}")).await)).await;
        let all: Vec<_> = deliveries.iter().collect();
        let calls = all
            .chunks(self.sink.declared_traits().batch.min(4))
            .map(|batch| self.attempt(batch));
        for verdict in join_all(calls).await.into_iter().flatten() {
            verdict.expect("concurrent calls are all done");
        }
        deliveries
    }

    /// Drops a call at each of its first few `await`s, as a time-out may.
    async fn survives_cancelling(&self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for polls in 1..=5 {
            let cancelled = self.delivery(&format!("cancelled-{polls}")).await;
            let batch = [&cancelled];
            let mut left = polls;
            {
                let mut call = pin!(self.attempt(&batch));
                std::future::poll_fn(|context| {
                    left -= 1;
                    let finished = call.as_mut().poll(context).is_ready();
                    if finished || left == 0 {
                        std::task::Poll::Ready(())
                    } else {
                        std::task::Poll::Pending
                    }
                })
                .await;
            }
            let next = self.delivery(&format!("after-cancel-{polls}")).await;
            self.attempt(&[&next])
                .await
                .remove(0)
                .expect("a cancelled call does not harm the next");
            deliveries.push(next);
        }
        deliveries
    }
}

fn with_typo(table: &Value) -> Value {
    let mut table = table.clone();
    table["no_such_key"] = true.into();
    table
}
