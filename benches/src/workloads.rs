//! Every workload, and what it is compared with.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;

use crate::direct::DirectLoad;
use crate::events::{ALL, AREAS, Feed, Form};
use crate::flow::Contender::{Bare, Camel, Eventfan, OtherBuild, ParallelConsumer, Rsyslog};
use crate::flow::{Contender, Flow, Focus};
use crate::job::Job;
use crate::options::Options;
use crate::report::{Figures, Report, medians};
use crate::rig::{Sink, Store, prefix, unique_name};
use crate::run::Run;
use crate::scenarios::{failures, promises, width};
use crate::{kafka, opensearch};

pub struct Workload {
    pub name: &'static str,
    /// `peers`, `promises` or `width`; naming a group runs all of it.
    pub group: &'static str,
    plan: Plan,
}

enum Plan {
    /// The strongest peer comes first.
    Race(Flow, &'static [Peer]),
    Scenario(Scenario),
}

type Scenario = for<'a> fn(&'a Options, &'a Report) -> LocalBoxFuture<'a, Result<()>>;

enum Peer {
    Program(&'static str, Contender),
    /// eventfan itself on another flow.
    Baseline(&'static str, Flow),
    /// Another build of eventfan on the same flow.
    Build,
    /// eventfan's documents, loaded into OpenSearch from ready-made requests.
    DirectLoad,
    /// Concurrency divided by the endpoint's delay.
    Ideal,
}

impl Peer {
    fn name(&self) -> &'static str {
        match self {
            Self::Program(name, _) | Self::Baseline(name, _) => name,
            Self::Build => "other-build",
            Self::DirectLoad => "direct-load",
            Self::Ideal => "ideal",
        }
    }
}

const CAMEL: Peer = Peer::Program("camel", Camel);
const PARALLEL: Peer = Peer::Program("parallel-consumer", ParallelConsumer);
const RSYSLOG: Peer = Peer::Program("rsyslog", Rsyslog);
const BARE: Peer = Peer::Program("bare", Bare);
const AUDIT_STUB: &[Peer] = &[Peer::Baseline("audit-stub", AUDIT)];
const WEBHOOK_FAST: &[Peer] = &[Peer::Baseline("webhook-fast", WEBHOOK)];

const AUDIT: Flow = Flow::of(Job::Audit);
const WEBHOOK: Flow = Flow::of(Job::Webhook);
const FAN_OUT: Flow = Flow::of(Job::FanOut);
const SKIP: Flow = Flow::of(Job::Skip);
const SLOW: Flow = Flow {
    delay: Duration::from_millis(20),
    concurrency: 256,
    ..WEBHOOK
};
const ONE_PARTITION: Flow = Flow {
    feed: Feed {
        partitions: 1,
        ..Feed::USUAL
    },
    tables: set_concurrency,
    ..SLOW
};
const FOOTPRINT: Flow = Flow {
    focus: Focus::Footprint,
    feed: Feed {
        has_areas: true,
        is_zstd_over_tls: true,
        ..Feed::USUAL
    },
    ..WEBHOOK
};

const fn race(
    group: &'static str,
    name: &'static str,
    flow: Flow,
    peers: &'static [Peer],
) -> Workload {
    Workload {
        name,
        group,
        plan: Plan::Race(flow, peers),
    }
}

const fn scenario(group: &'static str, name: &'static str, run: Scenario) -> Workload {
    Workload {
        name,
        group,
        plan: Plan::Scenario(run),
    }
}

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    race("peers", "audit-stub", AUDIT, &[CAMEL, RSYSLOG, BARE]),
    race("peers", "audit-real", Flow { store: Store::OpenSearch, ..AUDIT }, &[CAMEL, RSYSLOG, Peer::DirectLoad]),
    race("peers", "webhook-fast", WEBHOOK, &[CAMEL, PARALLEL, BARE]),
    race("peers", "webhook-tls", Flow { is_secure: true, ..WEBHOOK }, &[CAMEL]),
    race("peers", "webhook-slow", SLOW, &[PARALLEL, CAMEL]),
    race("peers", "email", Flow { focus: Focus::Connections, concurrency: 8, ..Flow::of(Job::Email) }, &[CAMEL, BARE]),
    race("peers", "fan-out", FAN_OUT, &[CAMEL]),
    race("peers", "skip", SKIP, &[BARE]),
    race("peers", "routes", Flow { tables: routes::<1000>, ..AUDIT }, &[Peer::Baseline("10-routes", Flow { tables: routes::<10>, ..AUDIT })]),
    race("peers", "latency", Flow { focus: Focus::Latency, ..WEBHOOK }, &[CAMEL, PARALLEL, BARE]),

    race("promises", "dead-sink", Flow { tables: with_dead_sink, ..FAN_OUT }, &[Peer::Baseline("fan-out", FAN_OUT)]),
    race("promises", "concurrency-64", Flow { concurrency: 64, ..ONE_PARTITION }, &[Peer::Ideal]),
    race("promises", "concurrency-256", ONE_PARTITION, &[Peer::Ideal]),
    race("promises", "amqp", Flow { concurrency: 1024, ..Flow::of(Job::Amqp) }, &[BARE]),
    scenario("promises", "http-wait", |o, r| Box::pin(promises::http_wait(o, r))),
    race("promises", "sinks-100", Flow { tables: sink_per_area, ..FOOTPRINT }, &[Peer::Baseline("one-sink", FOOTPRINT)]),
    scenario("promises", "bad-keys", |o, r| Box::pin(failures::bad_keys(o, r))),
    scenario("promises", "bad-run", |o, r| Box::pin(failures::bad_run(o, r))),
    scenario("promises", "backlog", |o, r| Box::pin(failures::backlog(o, r))),
    scenario("promises", "parked", |o, r| Box::pin(failures::parked(o, r))),
    scenario("promises", "dead-million", |o, r| Box::pin(failures::dead_letters(o, r))),
    scenario("promises", "approvals-sqlite", |o, r| Box::pin(promises::approvals(Store::Sqlite, o, r))),
    scenario("promises", "approvals-real", |o, r| Box::pin(promises::approvals(Store::OpenSearch, o, r))),
    scenario("promises", "search-sqlite", |o, r| Box::pin(promises::search(Store::Sqlite, o, r))),
    scenario("promises", "search-real", |o, r| Box::pin(promises::search(Store::OpenSearch, o, r))),

    race("width", "small-events", Flow { feed: Feed { bytes: 200, ..Feed::USUAL }, ..AUDIT }, AUDIT_STUB),
    race("width", "large-events", Flow { feed: Feed { bytes: 500_000, ..Feed::USUAL }, ..AUDIT }, AUDIT_STUB),
    race("width", "binary-mode", Flow { feed: Feed { form: Form::Binary, ..Feed::USUAL }, ..AUDIT }, AUDIT_STUB),
    race("width", "binary-skip", Flow { feed: Feed { form: Form::Binary, ..Feed::USUAL }, ..SKIP }, &[BARE]),
    race("width", "debezium", Flow { feed: Feed { form: Form::Debezium, ..Feed::USUAL }, ..AUDIT }, AUDIT_STUB),
    race("width", "debezium-skip", Flow { feed: Feed { form: Form::Debezium, ..Feed::USUAL }, ..SKIP }, &[BARE]),
    race("width", "regex", Flow { tables: with_regex, ..AUDIT }, AUDIT_STUB),
    race("width", "masking", Flow { tables: with_masks, ..AUDIT }, AUDIT_STUB),
    race("width", "partitions-200", Flow { feed: Feed { partitions: 200, ..Feed::USUAL }, ..AUDIT }, AUDIT_STUB),
    race("width", "hot-key", Flow { feed: Feed { keys: 1, ..Feed::USUAL }, ..WEBHOOK }, WEBHOOK_FAST),
    race("width", "cases", Flow { tables: with_cases, ..WEBHOOK }, WEBHOOK_FAST),
    race("width", "masked-receipts", Flow { tables: with_masked_receipts, ..WEBHOOK }, WEBHOOK_FAST),
    scenario("width", "publish", |o, r| Box::pin(width::growth(o, r, |size| width::publish(o, size)))),
    scenario("width", "dead-letters", |o, r| Box::pin(width::growth(o, r, |size| width::dead_letters(o, size)))),
    scenario("width", "history-sqlite", |o, r| Box::pin(width::growth(o, r, |size| width::history(Store::Sqlite, o, size)))),
    scenario("width", "history-real", |o, r| Box::pin(width::growth(o, r, |size| width::history(Store::OpenSearch, o, size)))),
];

pub fn peer_names() -> BTreeSet<&'static str> {
    let peers = WORKLOADS.iter().flat_map(|workload| match workload.plan {
        Plan::Race(_, peers) => peers,
        Plan::Scenario(_) => &[],
    });
    peers.map(Peer::name).collect()
}

fn set_concurrency(flow: &Flow) -> String {
    format!(
        "{}concurrency = {}\n{}",
        Sink::Webhook.table("hook"),
        flow.concurrency,
        Sink::Webhook.route("hook", ALL)
    )
}

/// One route for all events, and others for events that never come, with and without wildcards.
fn routes<const COUNT: usize>(_: &Flow) -> String {
    let unmatched = (1..COUNT).map(|n| match n % 3 {
        0 => format!("com.example.order.step{n}"),
        1 => format!("com.example.area{n}.*"),
        _ => format!("#.happening{n}"),
    });
    unmatched.fold(Sink::Audit.routed("audit", ALL), |tables, pattern| {
        tables + &Sink::Audit.route("audit", &pattern)
    })
}

fn with_dead_sink(flow: &Flow) -> String {
    flow.job.tables() + &Sink::Dead.routed("dead", ALL)
}

fn with_regex(_: &Flow) -> String {
    Sink::Audit.routed("audit", ALL)
        + "when = \"data.customer.email.matches('^[a-z]+[0-9]+@example[.](com|org)$')\"\n"
}

fn with_cases(flow: &Flow) -> String {
    flow.job.tables() + "[[cases]]\ntype = '#'\nkey = 'customer/{{data.customer.id}}'\n"
}

fn with_masks(_: &Flow) -> String {
    masked_history() + &Sink::Audit.route("audit", "#")
}

/// A history's masks apply to every sink's receipts, even if nothing is routed to it.
fn with_masked_receipts(flow: &Flow) -> String {
    flow.job.tables() + &masked_history()
}

fn masked_history() -> String {
    Sink::Audit.table("audit")
        + "mask = { drop = ['#.street'], hash = ['data.customer.email', 'data.customer.name'], key = '${TOKEN}' }\n"
}

fn sink_per_area(_: &Flow) -> String {
    (0..AREAS)
        .map(|n| Sink::Webhook.routed(&format!("hook{n}"), &format!("#.area{n}")))
        .collect()
}

impl Workload {
    pub async fn run(&self, options: &Options) -> Result<()> {
        let report = Report {
            workload: self.name,
            json: options.json,
        };
        match &self.plan {
            Plan::Race(flow, peers) => run_race(flow, peers, options, &report).await,
            Plan::Scenario(run) => run(options, &report).await,
        }
    }
}

async fn run_race(flow: &Flow, peers: &[Peer], options: &Options, report: &Report) -> Result<()> {
    if options.only_ours {
        report.alone(&take_turns([(flow, Eventfan, &unique_name())], options).await?[0]);
        return Ok(());
    }
    let peers = if options.against.is_some() {
        &[Peer::Build]
    } else {
        peers
    };
    let peers = peers
        .iter()
        .filter(|peer| options.peer.as_ref().is_none_or(|name| name == peer.name()));
    for peer in peers.take(if options.is_survey() { 1 } else { usize::MAX }) {
        let name = unique_name();
        let ours = (flow, Eventfan, &*name);
        let [ours, theirs] = match peer {
            Peer::Program(_, contender) => {
                take_turns([ours, (flow, *contender, &name)], options).await?
            }
            Peer::Baseline(_, flow) => {
                take_turns([ours, (flow, Eventfan, &unique_name())], options).await?
            }
            Peer::Build => take_turns([ours, (flow, OtherBuild, &unique_name())], options).await?,
            Peer::DirectLoad => beside_direct_load(flow, &name, options).await?,
            Peer::Ideal => {
                let [ours] = take_turns([ours], options).await?;
                [
                    ours,
                    vec![(
                        "events_per_second",
                        flow.concurrency as f64 / flow.delay.as_secs_f64(),
                    )],
                ]
            }
        };
        report.compare(peer.name(), &ours, &theirs);
        kafka::delete_topics(&prefix()).await?;
        opensearch::delete_indices(&name).await?;
    }
    Ok(())
}

/// The contenders' rounds alternate, since a machine's speed drifts from minute to minute.
async fn take_turns<const N: usize>(
    entries: [(&Flow, Contender, &str); N],
    options: &Options,
) -> Result<[Figures; N]> {
    let mut runs = Vec::new();
    for (flow, contender, name) in entries {
        runs.push(
            Run::start(flow, contender, name, options)
                .await
                .with_context(|| format!("{contender:?}"))?,
        );
    }
    for _ in 0..options.runs {
        for run in &mut runs {
            run.measure_round().await?;
        }
    }
    let mut figures = [const { Figures::new() }; N];
    for (place, run) in runs.into_iter().enumerate() {
        figures[place] = run.finish(options).await?;
    }
    Ok(figures)
}

/// The load takes its turns too, each with the documents of eventfan's first events.
async fn beside_direct_load(flow: &Flow, name: &str, options: &Options) -> Result<[Figures; 2]> {
    let mut run = Run::start(flow, Eventfan, name, options).await?;
    let mut load = DirectLoad::warmed_up(name, run.events_per_round).await?;
    let mut measured = Vec::new();
    for _ in 0..options.runs {
        opensearch::settle(name).await?;
        run.measure_round().await?;
        opensearch::settle(name).await?;
        measured.push(vec![("events_per_second", load.round().await?)]);
    }
    Ok([run.finish(options).await?, medians(&measured)])
}
