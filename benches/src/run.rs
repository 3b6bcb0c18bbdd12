//! Measures one contender on a flow.
//!
//! A contender is one process that works in rounds. It is suspended while a round's events are produced, then
//! resumed and timed until the last has arrived. So all its CPU time counts, and producing takes none of its wall time.
//! The first rounds warm it up, and find how many events fill a round.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::events::BATCH;
use crate::flow::{Contender, Flow, Focus};
use crate::job::Job;
use crate::opensearch;
use crate::options::Options;
use crate::process::Process;
use crate::report::{Figures, medians, percentile};
use crate::rig::{Rig, Sink, Store};

/// The most that is produced for each second of a round. A fast contender's rounds end early instead.
const MOST_EVENTS_PER_SECOND: usize = 200_000;
const MOST_BYTES_PER_SECOND: usize = 200_000_000;

pub struct Run<'a> {
    flow: &'a Flow,
    contender: Contender,
    process: Process,
    rig: Rig,
    produced: u64,
    pub events_per_round: u64,
    measured: Vec<Figures>,
}

impl<'a> Run<'a> {
    /// Starts a contender and warms it up. `name` starts the names of indices, so that peers share eventfan's mapping.
    pub async fn start(
        flow: &'a Flow,
        contender: Contender,
        name: &str,
        options: &Options,
    ) -> Result<Self> {
        let mut rig = Rig::new(name, flow.feed, flow.store).await?;
        if flow.is_secure {
            rig.secure_the_webhook().await?;
        }
        let job = flow.job.to_possible_value().context("a job has a name")?;
        rig.variables.extend([
            ("JOB", job.get_name().into()),
            ("CONCURRENCY", flow.concurrency.to_string()),
        ]);
        let process = flow.start(contender, &rig, options)?;
        let mut run = Self {
            flow,
            contender,
            rig,
            process,
            produced: 0,
            events_per_round: 0,
            measured: Vec::new(),
        };

        let is_real = flow.store == Store::OpenSearch;
        if is_real || matches!(contender, Contender::Camel | Contender::ParallelConsumer) {
            // At full speed, since a compiler waits for a count of calls.
            run.warm_up(options.warm_up, options.round).await?;
        }
        run.rig.receivers.set_delay(flow.delay);
        // No single refresh, merge or pause of the machine may decide a round.
        let round = options.round
            * if is_real || flow.focus == Focus::Latency {
                3.0
            } else {
                1.0
            };
        run.events_per_round = run
            .warm_up(0.0, if is_real { round } else { options.round })
            .await?;
        if flow.focus == Focus::Latency {
            run.events_per_round = (1000.0 * round).ceil() as u64;
            run.paced_round(run.events_per_round).await?;
        }
        Ok(run)
    }

    pub async fn measure_round(&mut self) -> Result<()> {
        let figures = match self.flow.focus {
            Focus::Latency => self.paced_round(self.events_per_round).await?,
            _ => self.round(self.events_per_round).await?,
        };
        self.measured.push(figures);
        Ok(())
    }

    /// Checks that all has arrived, and gives the medians.
    pub async fn finish(self, options: &Options) -> Result<Figures> {
        self.check().await?;
        Ok([medians(&self.measured), self.footprint(options).await?].concat())
    }

    /// How the names of its indices begin.
    fn indices(&self) -> String {
        let own = match self.contender {
            Contender::Camel => "audit-v1-camel",
            Contender::Rsyslog => "rsyslog",
            _ => "audit-v1-2",
        };
        format!("{}-{own}", self.rig.variables["NAME"])
    }

    /// Works for at least `seconds`, and returns how many events take about `round` seconds.
    async fn warm_up(&mut self, seconds: f64, round: f64) -> Result<u64> {
        let step = if self.flow.job == Job::Skip {
            BATCH
        } else {
            100
        };
        let most = (MOST_EVENTS_PER_SECOND.min(MOST_BYTES_PER_SECOND / self.flow.feed.bytes) as f64
            * round)
            .ceil() as u64;
        self.round(step).await?;
        let mut events = step;
        let mut worked = 0.0;
        loop {
            let took = events as f64 / self.round(events).await?[1].1;
            worked += took;
            let next = ((events as f64 * (round / took).min(10.0)) as u64)
                .clamp(1, most)
                .next_multiple_of(step);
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
            (
                "events_per_cpu_second",
                events as f64 / (self.process.cpu_seconds()? - cpu),
            ),
            (
                "events_per_second",
                events as f64 / start.elapsed().as_secs_f64(),
            ),
        ])
    }

    async fn paced_round(&mut self, events: u64) -> Result<Figures> {
        let start = Instant::now();
        let mut sent = Vec::new();
        for tick in 0..events {
            std::thread::sleep(Duration::from_millis(tick).saturating_sub(start.elapsed()));
            sent.push((self.produced, Instant::now()));
            self.rig.topic.send(self.produced)?;
            self.produced += 1;
        }
        self.deliveries(&self.goals()).await?;
        let latency = |&(number, sent): &(u64, Instant)| {
            Some(self.rig.tally(Sink::Webhook).arrival(number)? - sent)
        };
        let milliseconds: Vec<f64> = sent
            .iter()
            .filter_map(latency)
            .map(|time| time.as_secs_f64() * 1e3)
            .collect();
        Ok(vec![
            ("p50_ms", percentile(milliseconds.clone(), 50)),
            ("p99_ms", percentile(milliseconds, 99)),
        ])
    }

    fn goals(&self) -> Vec<(Sink, u64)> {
        let goal = |&(sink, pattern): &(Sink, &str)| {
            (sink, self.flow.feed.matching(pattern, self.produced))
        };
        self.flow.job.routes().iter().map(goal).collect()
    }

    async fn deliveries(&mut self, goals: &[(Sink, u64)]) -> Result<()> {
        let indices = self.indices();
        for &(sink, goal) in goals {
            let arrived = async || match (sink, self.flow.store) {
                (Sink::Audit, Store::OpenSearch) => opensearch::written(&indices).await,
                _ => Ok(self.rig.tally(sink).distinct()),
            };
            self.process.reach(goal, arrived).await?;
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        if self.flow.store == Store::OpenSearch {
            let stored = opensearch::count(&self.indices()).await?;
            ensure!(
                stored == self.produced,
                "{stored} documents for {} events",
                self.produced
            );
            return Ok(());
        }
        for &(sink, pattern) in self.flow.job.routes() {
            self.rig
                .tally(sink)
                .check_complete(&self.flow.feed, pattern, self.produced)?;
        }
        // A bare loop keeps no order, and none is kept between sinks.
        if self.contender != Contender::Bare && self.flow.focus != Focus::Footprint {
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
                let connections = self
                    .rig
                    .tally(self.flow.job.routes()[0].0)
                    .connections
                    .load(Relaxed) as f64;
                vec![
                    memory,
                    ("connections", connections),
                    ("events_per_connection", self.produced as f64 / connections),
                ]
            }
            Focus::Footprint => {
                let busy = [
                    memory,
                    ("threads", process.threads()?),
                    ("sockets", process.sockets()?),
                    (
                        "kafka_bytes_per_event",
                        process.bytes_read()? / self.produced as f64,
                    ),
                ];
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
