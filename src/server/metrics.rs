//! `/metrics`. The engine keeps plain counters, and they are labelled only when somebody asks.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use eventfan_decode::Skip;
use eventfan_engine::{RouteCounts, Sinks, State as SinkState};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::state::{Server, Shared};
use super::totals::ApprovalCounts;
use crate::deployment::DeadCounts;

type Labels = Vec<(&'static str, String)>;

pub fn routes() -> Router<Shared> {
    Router::new().route("/metrics", get(metrics))
}

async fn metrics(State(server): State<Shared>) -> impl IntoResponse {
    let (dead, approvals) = server.totals().await;
    let mut scrape = Scrape(Registry::with_prefix("eventfan"));
    scrape
        .gauge("ready", "Whether the worker can reach Kafka and its topics")
        .set(&[], server.health.not_ready.lock().is_none());
    scrape
        .counter(
            "topics_lost",
            "Times that one of eventfan's own topics was deleted or cut short",
        )
        .set(&[], &server.health.topics_lost);
    scrape.deliveries(&server);
    scrape.records(&server);
    scrape.standing(&server);
    scrape.inputs(&server);
    scrape.totals(&server, dead, approvals);
    let mut text = String::new();
    encode(&mut text, &scrape.0).expect("writing to a string cannot fail");
    (
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
}

struct Scrape(Registry);

impl Scrape {
    fn deliveries(&mut self, server: &Server) {
        let attempts = self.counter("attempts", "Attempts at deliveries, by verdict");
        let dead = self.counter("dead_letters", "Deliveries that became dead letters");
        let suppressed = self.counter(
            "repeats_suppressed",
            "Deliveries that were not made, since their event was a repeat",
        );
        for sink in server.engine.sinks().iter() {
            for (route, counts) in sink.status.routes.lock().iter() {
                let RouteCounts {
                    done,
                    unavailable,
                    retry,
                    reject,
                    ..
                } = &**counts;
                for (verdict, count) in [
                    ("done", done),
                    ("unavailable", unavailable),
                    ("retry", retry),
                    ("reject", reject),
                ] {
                    attempts.set(
                        &[("sink", &sink.name), ("route", route), ("verdict", verdict)],
                        count,
                    );
                }
                dead.set(&[("sink", &sink.name), ("route", route)], &counts.dead);
                suppressed.set(
                    &[("sink", &sink.name), ("route", route)],
                    &counts.suppressed,
                );
            }
        }
        self.0
            .register_collector(Box::new(Latencies(server.engine.sinks())));
    }

    fn records(&mut self, server: &Server) {
        let read = self.counter("records", "Kafka records that the sink has read");
        let skipped = self.counter("records_skipped", "Records that held no event");
        let unreadable = self.counter("records_unreadable", "Records that could not be read");
        let missed = self.counter(
            "records_missed",
            "Records that Kafka removed before the sink had read them",
        );
        for sink in server.engine.sinks().iter() {
            let label = ("sink", sink.name.as_str());
            let status = &sink.status;
            read.set(&[label], &status.records);
            unreadable.set(&[label], &status.unreadable);
            missed.set(&[label], &status.missed);
            for ((_, reason), count) in Skip::ALL.iter().zip(&status.skipped) {
                skipped.set(&[label, ("reason", reason)], count);
            }
        }
    }

    fn standing(&mut self, server: &Server) {
        use SinkState::{Failing, Idle, Paused, Running, Waiting};
        let states = self.gauge(
            "sink_state",
            "1 for the state that the sink is in on this worker",
        );
        let records = self.gauge(
            "lag_records",
            "Unfinished records on this worker's partitions",
        );
        let seconds = self.gauge(
            "lag_seconds",
            "The age of the oldest unfinished record that has been read",
        );
        let parked = self.gauge("parked", "Parked deliveries of this worker's partitions");
        let detached = self.gauge(
            "detached_partitions",
            "This worker's partitions on which the sink has fallen behind the shared reader",
        );
        for sink in server.engine.sinks().iter() {
            let label = ("sink", sink.name.as_str());
            let now = sink.status.now.lock().clone();
            records.set(&[label], now.lag as f64);
            seconds.set(&[label], now.lag_seconds());
            parked.set(&[label], now.parked as f64);
            detached.set(&[label], now.detached as f64);
            for state in [Idle, Waiting, Running, Failing, Paused] {
                states.set(
                    &[label, ("state", &format!("{state:?}").to_lowercase())],
                    now.state == state,
                );
            }
        }
    }

    fn inputs(&mut self, server: &Server) {
        let posted = self.counter(
            "posted_events",
            "Events that POST /events has written to Kafka",
        );
        posted.set(&[], &server.engine.requests.events);
        let messages = self.counter("input_messages", "Messages taken from a queue, by outcome");
        let reading = self.gauge("input_reading", "Whether this worker is reading the queue");
        for queue in server.inputs.iter().flat_map(|input| &input.queues) {
            let input = ("input", queue.input.as_str());
            let name = ("queue", queue.name.as_str());
            messages.set(&[input, name, ("outcome", "accepted")], &queue.accepted);
            messages.set(&[input, name, ("outcome", "dead")], &queue.dead);
            reading.set(&[input, name], queue.problem.lock().is_none());
        }
    }

    fn totals(
        &mut self,
        server: &Server,
        dead: Option<DeadCounts>,
        approvals: Option<ApprovalCounts>,
    ) {
        if let Some(dead) = dead {
            let standing = self.gauge(
                "dead_letters_standing",
                "Dead letters that nobody has replayed or dropped",
            );
            let sinks = server.engine.sinks();
            let mut counts: BTreeMap<_, _> = sinks.iter().map(|sink| (&*sink.name, 0)).collect();
            counts.insert("(unreadable)", 0);
            for (sink, count) in &dead {
                // A renamed sink's letters count under its new name, and those of a removed sink under its last.
                let name = sink.as_deref().unwrap_or("(unreadable)");
                let name = sinks.named(name).map_or(name, |sink| &sink.name);
                *counts.entry(name).or_default() += count;
            }
            for (sink, count) in counts {
                standing.set(&[("sink", sink)], count as f64);
            }
        }
        if let Some(ApprovalCounts { pending, failed }) = approvals {
            self.gauge("approvals_pending", "Approvals that wait for a decision")
                .set(&[], pending as f64);
            self.gauge(
                "approvals_failed",
                "Approvals whose decision could not be applied",
            )
            .set(&[], failed as f64);
        }
    }

    fn counter(&mut self, name: &str, help: &str) -> Series<Counter> {
        self.series(name, help)
    }

    fn gauge(&mut self, name: &str, help: &str) -> Series<Gauge<f64, AtomicU64>> {
        self.series(name, help)
    }

    fn series<M: Default>(&mut self, name: &str, help: &str) -> Series<M>
    where
        Family<Labels, M>: Metric,
    {
        let family = Family::default();
        self.0.register(name, help, family.clone());
        Series(family)
    }
}

struct Series<M>(Family<Labels, M>);

impl Series<Counter> {
    fn set(&self, labels: &[(&'static str, &str)], count: &AtomicU64) {
        self.0
            .get_or_create(&owned(labels))
            .inc_by(count.load(Relaxed));
    }
}

impl Series<Gauge<f64, AtomicU64>> {
    fn set(&self, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        self.0.get_or_create(&owned(labels)).set(value.into());
    }
}

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels
        .iter()
        .map(|(name, value)| (*name, (*value).to_owned()))
        .collect()
}

struct Latencies(Sinks);

impl prometheus_client::collector::Collector for Latencies {
    fn encode(&self, mut encoder: prometheus_client::encoding::DescriptorEncoder) -> fmt::Result {
        use prometheus_client::encoding::EncodeMetric;
        let kind = prometheus_client::metrics::MetricType::Histogram;
        let mut family = encoder.encode_descriptor(
            "call_duration_seconds",
            "How long each call to a sink took.",
            None,
            kind,
        )?;
        self.0.iter().try_for_each(|sink| {
            sink.status
                .latency
                .encode(family.encode_family(&[("sink", sink.name.as_str())])?)
        })
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Latencies")
    }
}
