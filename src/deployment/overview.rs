//! How the deployment stands. `status` and every console show this, so they agree.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::consumer::{Progress, progress_of};
use crate::control::{Control, Counts, Generation, Heard, Outline, Role, SinkReport, Table};
use crate::kafka::Kafka;

/// Dead letters by the name of their sink. Unreadable records count under `None`.
pub type DeadCounts = HashMap<Option<String>, usize>;

/// What the sinks' commits say, by sink id. They also cover the partitions that no worker holds.
#[derive(Clone, Default)]
pub struct Backlogs(pub BTreeMap<String, Progress>);

pub struct Overview {
    pub workers: Vec<WorkerOverview>,
    pub sinks: Vec<SinkOverview>,
    /// The dead letters of the sinks that the config no longer has.
    pub dead_of_former_sinks: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct WorkerOverview {
    pub worker: String,
    pub state: &'static str,
    pub version: String,
    pub generation: String,
    pub started: DateTime<Utc>,
    /// The most that it holds for any sink.
    pub partitions: usize,
}

/// A figure is `None` if Kafka did not give it.
#[derive(Serialize)]
pub struct SinkOverview {
    pub name: String,
    pub kind: String,
    pub state: &'static str,
    /// Why it is in that state, unless that is plain.
    pub cause: Option<String>,
    pub workers: usize,
    pub lag: Option<u64>,
    pub parked: Option<usize>,
    pub dead: Option<usize>,
    /// The age of the oldest unfinished record that has been read.
    pub lag_seconds: f64,
    pub detached: usize,
    pub last_error: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
    /// Of the workers that run now, since their starts.
    pub counts: Counts,
    #[serde(skip)]
    pub route_counts: BTreeMap<String, Counts>,
}

impl Backlogs {
    pub async fn read(kafka: &Kafka, control: &Control, generation: &Generation) -> Result<Self> {
        let sinks: Vec<_> = generation.sinks.iter().collect();
        let topics: BTreeSet<_> = sinks.iter().flat_map(|sink| sink.topics.clone()).collect();
        let ends = kafka.ends_of(&Vec::from_iter(topics)).await?;
        let progress = progress_of(kafka, control, generation, &sinks, &ends).await?;
        let ids = sinks.iter().map(|sink| sink.id.clone());
        Ok(Self(ids.zip(progress).collect()))
    }
}

impl Overview {
    pub fn new(
        table: &Table,
        generation: &Generation,
        backlogs: &Backlogs,
        dead: Option<&DeadCounts>,
    ) -> Self {
        let mut workers: Vec<_> = table.workers().map(WorkerOverview::of).collect();
        workers.sort_by_key(|worker| worker.started);

        let mut dead_of_former_sinks = BTreeMap::new();
        let mut dead_by_id = HashMap::new();
        for (name, count) in dead.into_iter().flatten() {
            let Some(name) = name else { continue };
            match generation.sink(name) {
                Some(sink) => *dead_by_id.entry(&sink.id).or_default() += count,
                None => *dead_of_former_sinks.entry(name.clone()).or_default() += count,
            }
        }
        let overview_of = |outline: &Outline| {
            let facts = SinkFacts {
                table,
                outline,
                pause: table.pause_of(generation, outline),
                progress: backlogs.0.get(&outline.id),
                dead: dead.map(|_| dead_by_id.get(&outline.id).copied().unwrap_or(0)),
            };
            facts.overview()
        };
        Self {
            workers,
            sinks: generation.sinks.iter().map(overview_of).collect(),
            dead_of_former_sinks,
        }
    }
}

impl WorkerOverview {
    fn of(worker: &Heard) -> Self {
        let heartbeat = &worker.heartbeat;
        let held = heartbeat.sinks.values().map(|report| report.partitions);
        Self {
            worker: heartbeat.name.clone(),
            state: match heartbeat.role {
                _ if !worker.is_live() => "silent",
                Role::Starting => "starting",
                Role::Working => "working",
                Role::Standby => "standby",
                Role::Stopping => "stopping",
            },
            version: heartbeat.release.clone(),
            generation: heartbeat.generation.clone(),
            started: heartbeat.started,
            partitions: held.max().unwrap_or(0),
        }
    }
}

struct SinkFacts<'a> {
    table: &'a Table,
    outline: &'a Outline,
    pause: Option<String>,
    progress: Option<&'a Progress>,
    dead: Option<usize>,
}

impl SinkFacts<'_> {
    fn overview(&self) -> SinkOverview {
        let (state, cause) = self.state();
        let last_error = self
            .reports()
            .filter_map(|report| report.last_error.clone())
            .max();
        let (last_error_at, last_error) = last_error.unzip();
        let oldest = self.reports().filter_map(|report| report.oldest).min();
        let mut route_counts = BTreeMap::<_, Counts>::new();
        for (route, counts) in self.reports().flat_map(|report| &report.routes) {
            *route_counts.entry(route.clone()).or_default() += *counts;
        }
        SinkOverview {
            name: self.outline.name.clone(),
            kind: self.outline.kind.clone(),
            state,
            cause,
            workers: self.workers(),
            lag: self.progress.map(|progress| progress.lag),
            parked: self.progress.map(|progress| progress.parked),
            dead: self.dead,
            lag_seconds: oldest.map_or(0.0, |oldest| {
                (Utc::now() - oldest).as_seconds_f64().max(0.0)
            }),
            detached: self.reports().map(|report| report.detached).sum(),
            last_error,
            last_error_at,
            counts: self.reports().map(|report| report.counts).sum(),
            route_counts,
        }
    }

    fn state(&self) -> (&'static str, Option<String>) {
        let is_routed = !self.outline.topics.is_empty();
        if !is_routed && !self.outline.is_called {
            return ("no routes", None);
        }
        if self.pause.is_some() {
            return ("paused", self.pause.clone());
        }
        let question = self.progress.and_then(|progress| progress.question.clone());
        let problems = [
            ("needs start", question),
            ("stalled", self.stall()),
            ("failing", self.trouble()),
            ("failing", self.trouble_of_calls()),
        ];
        match problems.into_iter().find(|(_, cause)| cause.is_some()) {
            Some(problem) => problem,
            None if !is_routed => ("called", None),
            None if self.workers() > 0 => ("running", None),
            None => ("stopped", self.standby()),
        }
    }

    /// Those of the live workers.
    fn reports(&self) -> impl Iterator<Item = &SinkReport> {
        let workers = self.table.live_workers();
        workers.filter_map(|worker| worker.sinks.get(&self.outline.id))
    }

    fn workers(&self) -> usize {
        let is_routed = !self.outline.topics.is_empty();
        self.reports()
            .filter(|report| is_routed && report.is_member)
            .count()
    }

    /// A silent worker keeps its partitions until Kafka's session time-out gives them to another.
    fn stall(&self) -> Option<String> {
        let held: usize = self.reports().map(|report| report.partitions).sum();
        if self
            .progress
            .is_some_and(|progress| held >= progress.partitions)
        {
            return None;
        }
        let held_some = |worker: &&Heard| {
            let report = worker.heartbeat.sinks.get(&self.outline.id);
            report.is_some_and(|report| report.partitions > 0)
        };
        let silent = self
            .table
            .workers()
            .filter(|worker| !worker.is_live())
            .find(held_some)?;
        Some(format!(
            "the worker {} has gone silent, and no other has its partitions yet",
            silent.heartbeat.name
        ))
    }

    /// Nothing says when a lookup or an approval will call next, so their failures count for a while.
    fn trouble_of_calls(&self) -> Option<String> {
        const MEMORY: TimeDelta = TimeDelta::minutes(1);
        let failed_at = self
            .reports()
            .filter_map(|report| report.calls_failed_at)
            .max()?;
        let has_succeeded_since =
            self.table.last_successes.get(&self.outline.id) > Some(&failed_at);
        if has_succeeded_since || Utc::now() - failed_at > MEMORY {
            return None;
        }
        let last_error = self
            .reports()
            .filter_map(|report| report.last_error.as_ref())
            .max();
        let cause = last_error.filter(|(time, _)| Utc::now() - *time <= MEMORY);
        let cause = cause.map_or_default(|(_, cause)| format!(": {cause}"));
        Some(format!("its calls from lookups or approvals fail{cause}"))
    }

    fn trouble(&self) -> Option<String> {
        // A sink with no routes has only the trouble of the group that it is nominally in.
        if self.outline.topics.is_empty() {
            return None;
        }
        // A worker with nothing left to try only remembers its failures. Those may have been mended by a replay since.
        let last_success = self.table.last_successes.get(&self.outline.id);
        let is_mended = |report: &SinkReport| {
            let last_failure = report.last_error.as_ref().map(|(time, _)| time);
            !report.has_work && (self.dead == Some(0) || last_success > last_failure)
        };
        let mut unmended = self.reports().filter(|report| !is_mended(report));
        unmended.find_map(|report| report.trouble.clone())
    }

    fn standby(&self) -> Option<String> {
        let mut workers = self.table.live_workers();
        let standing_by = workers.find(|worker| worker.role == Role::Standby)?;
        Some(format!(
            "the worker {} stands by, since its config is not the newest",
            standing_by.name
        ))
    }
}
