//! Measures one contender on a stream of events.
//!
//! A contender is one process that works in rounds. It is suspended while a round's events are produced, then
//! resumed and timed until the last has arrived. So all its CPU time counts, and producing takes none of its wall time.
//! The first rounds warm it up, and find how many events fill a round.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::events::{ALL, BATCH, CLOSED, Feed, INVOICED, SHIPPED, TRANSACTED};
use crate::process::Process;
use crate::report::{Figures, medians, percentile};
use crate::rig::{FOLDER, Rig, Sink, Store};
use crate::{Options, opensearch};

const MOST_EVENTS_PER_ROUND: usize = 500_000;
const MOST_BYTES_PER_ROUND: usize = 500_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Job {
    Audit,
    Webhook,
    Email,
    Amqp,
    FanOut,
    Skip,
}

impl Job {
    fn routes(self) -> &'static [(Sink, &'static str)] {
        match self {
            Self::Audit => &[(Sink::Audit, ALL)],
            Self::Webhook => &[(Sink::Webhook, ALL)],
            Self::Email => &[(Sink::Email, ALL)],
            Self::Amqp => &[(Sink::Amqp, ALL)],
            Self::Skip => &[(Sink::Webhook, CLOSED)],
            Self::FanOut => {
                &[(Sink::Audit, ALL), (Sink::Webhook, SHIPPED), (Sink::Email, INVOICED), (Sink::Amqp, TRANSACTED)]
            }
        }
    }

    /// eventfan's config for the job, all on default settings.
    pub fn tables(self) -> String {
        // The history takes the receipts too.
        let table = |&(sink, pattern): &(Sink, &str)| {
            sink.routed(&format!("sink{}", sink as usize), if sink == Sink::Audit { "#" } else { pattern })
        };
        self.routes().iter().map(table).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Eventfan,
    Camel,
    ParallelConsumer,
    Rsyslog,
    Bare,
}

/// What a flow measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    /// Rates and memory on a backlog.
    Throughput,
    /// The same, and how many connections the first sink opened.
    Connections,
    /// The same, and threads, sockets, and CPU and memory at rest.
    Footprint,
    /// The time from producer to receiver, at 1,000 events a second.
    Latency,
}

#[derive(Clone, Copy)]
pub struct Flow {
    pub job: Job,
    pub feed: Feed,
    pub store: Store,
    /// How long the webhook takes.
    pub delay: Duration,
    /// How many calls the peers that have a choice make at once.
    pub concurrency: usize,
    /// eventfan's sinks and routes, which must deliver what `job` does.
    pub tables: fn(&Flow) -> String,
    pub focus: Focus,
}

impl Flow {
    pub const fn of(job: Job) -> Self {
        Self {
            job,
            feed: Feed::USUAL,
            store: Store::Stub,
            delay: Duration::ZERO,
            concurrency: 64,
            tables: |flow| flow.job.tables(),
            focus: Focus::Throughput,
        }
    }

    /// `name` starts the names of indices, so that peers can share eventfan's mapping.
    pub async fn measure(&self, contender: Contender, name: &str, options: &Options) -> Result<Figures> {
        let mut rig = Rig::new(name, self.feed, self.store).await?;
        let job = self.job.to_possible_value().context("a job has a name")?;
        rig.variables.extend([("JOB", job.get_name().into()), ("CONCURRENCY", self.concurrency.to_string())]);
        let process = self.start(contender, &rig, options)?;
        let mut run = Run { flow: self, rig, process, produced: 0 };

        let jit =
            matches!(contender, Contender::Camel | Contender::ParallelConsumer) || self.store == Store::OpenSearch;
        if jit {
            // At full speed, since a compiler waits for a count of calls.
            run.warm_up(options.warm_up, options.round).await?;
        }
        run.rig.receivers.set_delay(self.delay);
        // The server refreshes and merges every few seconds, and a round must take in several of those.
        let round = options.round * if self.store == Store::OpenSearch { 3.0 } else { 1.0 };
        let events = run.warm_up(0.0, round).await?;
        // One pause of the machine must not decide a percentile.
        let paced = (3000.0 * options.round).ceil() as u64;
        if self.focus == Focus::Latency {
            run.paced_round(paced).await?;
        }
        let mut runs = Vec::new();
        for _ in 0..options.runs {
            runs.push(match self.focus {
                Focus::Latency => run.paced_round(paced).await?,
                _ => run.round(events).await?,
            });
        }
        run.check(contender).await?;
        Ok([medians(&runs), run.footprint(options).await?].concat())
    }

    fn start(&self, contender: Contender, rig: &Rig, options: &Options) -> Result<Process> {
        let java = |class: &str| {
            let path = format!("{FOLDER}/peers/target/classes:{FOLDER}/peers/target/dependency/*");
            let flags = ["-XX:+UseParallelGC", "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
            rig.spawn(rig.command("java").args(flags).args(["-cp", &path, class]))
        };
        match contender {
            Contender::Eventfan => rig.configure(&(self.tables)(self)).and_then(|()| rig.worker(options)),
            Contender::Camel => java("CamelPeer"),
            Contender::ParallelConsumer => java("ParallelConsumerPeer"),
            Contender::Bare => rig.spawn(rig.command(std::env::current_exe()?).args(["--bare", &rig.variables["JOB"]])),
            Contender::Rsyslog => {
                let fill = |text: String, (name, value): (_, &String)| text.replace(&format!("${{{name}}}"), value);
                let config = rig.variables.iter().fold(include_str!("../peers/rsyslog.conf").into(), fill);
                rig.spawn(rig.command("rsyslogd").args(["-n", "-iNONE", "-f"]).arg(rig.write("rsyslog.conf", &config)?))
            }
        }
    }
}

struct Run<'a> {
    flow: &'a Flow,
    process: Process,
    rig: Rig,
    produced: u64,
}

impl Run<'_> {
    /// Works for at least `seconds`, and returns how many events take about `round` seconds.
    async fn warm_up(&mut self, seconds: f64, round: f64) -> Result<u64> {
        let step = if self.flow.job == Job::Skip { BATCH } else { 100 };
        let most = MOST_EVENTS_PER_ROUND.min(MOST_BYTES_PER_ROUND / self.flow.feed.bytes) as u64;
        self.round(step).await?;
        let (mut events, mut worked) = (step, 0.0);
        loop {
            let took = events as f64 / self.round(events).await?[1].1;
            worked += took;
            let next = ((events as f64 * (round / took).min(10.0)) as u64).clamp(1, most).next_multiple_of(step);
            if worked >= seconds && next <= 2 * events && worked >= round / 2.0 {
                return Ok(next);
            }
            events = next;
        }
    }

    async fn round(&mut self, events: u64) -> Result<Figures> {
        self.process.signal("STOP").await?;
        self.rig.topic.fill(self.produced..self.produced + events)?;
        self.produced += events;
        let goals = self.goals();
        let cpu = self.process.cpu_seconds()?;
        let start = Instant::now();
        self.process.signal("CONT").await?;
        self.deliveries(&goals).await?;
        Ok(vec![
            ("events_per_cpu_second", events as f64 / (self.process.cpu_seconds()? - cpu)),
            ("events_per_second", events as f64 / start.elapsed().as_secs_f64()),
        ])
    }

    async fn paced_round(&mut self, events: u64) -> Result<Figures> {
        let (start, mut sent) = (Instant::now(), Vec::new());
        for tick in 0..events {
            std::thread::sleep(Duration::from_millis(tick).saturating_sub(start.elapsed()));
            sent.push((self.produced, Instant::now()));
            self.rig.topic.send(self.produced)?;
            self.produced += 1;
        }
        self.deliveries(&self.goals()).await?;
        let latency = |&(number, sent): &(u64, Instant)| Some(self.rig.tally(Sink::Webhook).arrival(number)? - sent);
        let milliseconds: Vec<f64> = sent.iter().filter_map(latency).map(|time| time.as_secs_f64() * 1e3).collect();
        Ok(vec![("p50_ms", percentile(milliseconds.clone(), 50)), ("p99_ms", percentile(milliseconds, 99))])
    }

    fn goals(&self) -> Vec<(Sink, u64)> {
        let goal = |&(sink, pattern): &(Sink, &str)| (sink, self.flow.feed.matching(pattern, self.produced));
        self.flow.job.routes().iter().map(goal).collect()
    }

    async fn deliveries(&mut self, goals: &[(Sink, u64)]) -> Result<()> {
        for &(sink, goal) in goals {
            let arrived = async || match (sink, self.flow.store) {
                (Sink::Audit, Store::OpenSearch) => opensearch::written(&self.rig.variables["NAME"]).await,
                _ => Ok(self.rig.tally(sink).distinct()),
            };
            self.process.reach(goal, arrived).await?;
        }
        Ok(())
    }

    async fn check(&self, contender: Contender) -> Result<()> {
        if self.flow.store == Store::OpenSearch {
            let stored = opensearch::count(&self.rig.variables["NAME"]).await?;
            ensure!(stored == self.produced, "{stored} documents for {} events", self.produced);
            return Ok(());
        }
        for &(sink, pattern) in self.flow.job.routes() {
            self.rig.tally(sink).check_complete(&self.flow.feed, pattern, self.produced)?;
        }
        // A bare loop keeps no order, and none is kept between sinks.
        if contender != Contender::Bare && self.flow.focus != Focus::Footprint {
            self.rig.tally(Sink::Webhook).check_order(&self.flow.feed)?;
        }
        Ok(())
    }

    async fn footprint(&self, options: &Options) -> Result<Figures> {
        let process = &self.process;
        let memory = ("peak_memory_mb", process.peak_memory_mb()?);
        Ok(match self.flow.focus {
            Focus::Latency => Vec::new(),
            Focus::Throughput => vec![memory],
            Focus::Connections => {
                let connections = self.rig.tally(self.flow.job.routes()[0].0).connections.load(Relaxed) as f64;
                vec![
                    memory,
                    ("connections", connections),
                    ("events_per_connection", self.produced as f64 / connections),
                ]
            }
            Focus::Footprint => {
                let busy = [memory, ("threads", process.threads()?), ("sockets", process.sockets()?)];
                let rest = Duration::from_secs_f64(options.round);
                tokio::time::sleep(rest).await;
                let idle = [
                    ("idle_cpu_percent", process.cpu_percent(2 * rest).await?),
                    ("idle_memory_mb", process.memory_mb()?),
                ];
                [&busy[..], &idle].concat()
            }
        })
    }
}
