//! A job as people see it: in `jobs list`, the API and the history.

use chrono::{DateTime, Utc};
use eventfan_core::mask::MASKED;
use eventfan_engine::Recovered;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::claim::Claim;
use super::rows::{Cancellation, Job, Progress, Work};
use crate::control::Table;

/// Whoever types such a filter may well type a value that is masked.
const MASKABLE_FILTERS: [&str; 3] = ["cause", "case", "subject"];

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Waiting,
    Running,
    /// It waits for its sink to be resumed.
    Paused,
    Cancelling,
    Done,
    /// Some of what it was to deliver or drop was not.
    Failed,
    Cancelled,
}

#[derive(Serialize)]
pub struct View {
    pub id: String,
    pub kind: &'static str,
    pub filter: Map<String, Value>,
    /// The job as a command.
    pub summary: String,
    pub actor: String,
    pub state: State,
    pub submitted: DateTime<Utc>,
    pub ended: Option<DateTime<Utc>>,
    pub cancelled_by: Option<String>,
    /// Letters, or records of a time range.
    pub total: u64,
    pub handled: u64,
    #[serde(flatten)]
    pub recovered: Recovered,
    pub held: u64,
    pub dropped: u64,
    /// What did not go as asked.
    pub cause: Option<String>,
    /// It gave up on a sink, or on all.
    #[serde(skip)]
    pub has_given_up: bool,
}

impl View {
    /// The newest first.
    pub fn all(table: &Table) -> Vec<Self> {
        let mut jobs = table.all::<Job>();
        jobs.sort_by_key(|job| std::cmp::Reverse(job.submitted));
        jobs.iter().map(|job| Self::of(table, job)).collect()
    }

    pub fn find(table: &Table, id: &str) -> Option<Self> {
        Some(Self::of(table, &table.get(id)?))
    }

    pub fn of(table: &Table, job: &Job) -> Self {
        let progress = match &job.ending {
            Some(ending) => ending.progress.clone(),
            None => table.get(&job.id).unwrap_or_default(),
        };
        let cause = cause_of(&job.work, &progress);
        let state = match &job.ending {
            Some(ending) if ending.is_cancelled => State::Cancelled,
            Some(_) if cause.is_some() => State::Failed,
            Some(_) => State::Done,
            None if job.is_to_be_cancelled(table) => State::Cancelling,
            None if !Claim::is_held(table, &job.id) => State::Waiting,
            None if job.waits_for_resumption(table) => State::Paused,
            None => State::Running,
        };
        let (kind, filter) = match &job.work {
            Work::Replay(span) => ("replay", json!(span)),
            Work::DeadReplay(selection) => ("dead-replay", json!(selection)),
            Work::DeadDrop(selection) => ("dead-drop", json!(selection)),
        };
        let mut filter = filter.as_object().cloned().unwrap_or_default();
        filter.retain(|_, value| !value.is_null() && *value != json!([]));
        let cancellation = table.get::<Cancellation>(&job.id);
        Self {
            id: job.id.clone(),
            summary: summary_of(kind, &filter),
            kind,
            filter,
            actor: job.actor.clone(),
            state,
            submitted: job.submitted,
            ended: job.ending.as_ref().map(|ending| ending.time),
            cancelled_by: cancellation.map(|cancellation| cancellation.actor),
            total: job.extent.total,
            handled: handled(&job.work, &progress),
            recovered: progress.recovered,
            held: progress.held,
            dropped: progress.dropped,
            cause,
            has_given_up: !progress.problems.is_empty(),
        }
    }

    /// Why it has not done all that was asked, if that is known.
    pub fn trouble(&self) -> Option<String> {
        let canceller = self.cancelled_by.as_ref();
        let canceller = canceller.filter(|_| self.state == State::Cancelled);
        let cancellation = canceller.map(|actor| format!("cancelled by {actor}"));
        let reasons = Vec::from_iter(cancellation.into_iter().chain(self.cause.clone()));
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    /// For whoever may only read. There is no event to tell which words of a filter are masked, so all are.
    pub fn masked(mut self) -> Self {
        for name in MASKABLE_FILTERS {
            if let Some(value) = self.filter.get_mut(name) {
                *value = MASKED.into();
            }
        }
        self.summary = summary_of(self.kind, &self.filter);
        self
    }
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Cancelling => "cancelling",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

fn handled(work: &Work, progress: &Progress) -> u64 {
    let recovered = progress.recovered;
    match work {
        Work::Replay(_) => progress.records,
        Work::DeadReplay(_) => {
            recovered.delivered + recovered.refused + recovered.unrouted + progress.held
        }
        Work::DeadDrop(_) => progress.dropped,
    }
}

fn cause_of(work: &Work, progress: &Progress) -> Option<String> {
    let Recovered {
        delivered,
        refused,
        unrouted,
    } = progress.recovered;
    let mut causes = Vec::new();
    if !progress.problems.is_empty() {
        let problems = Vec::from_iter(progress.problems.values().cloned()).join("; ");
        causes.push(match work {
            Work::Replay(_) => format!("stopped after {delivered} deliveries: {problems}"),
            _ => format!("some letters stay: {problems}"),
        });
    }
    if let Some(obstacle) = &progress.obstacle {
        causes.push(format!(
            "{} would overtake an earlier letter of the same case or key, and stayed; replay or drop {obstacle:.12} \
             first, or select it too",
            progress.held
        ));
    }
    match work {
        _ if refused == 0 => {}
        Work::Replay(span) => causes.push(format!(
            "{refused} were refused; see `eventfan dead list --sink {}`",
            span.sink
        )),
        _ => causes.push(format!(
            "{refused} were refused again; see `eventfan dead list`"
        )),
    }
    if unrouted > 0 {
        causes.push(format!(
            "{unrouted} are unreadable or have no route today; see `eventfan dead list`"
        ));
    }
    (!causes.is_empty()).then(|| causes.join("; "))
}

fn summary_of(kind: &str, filter: &Map<String, Value>) -> String {
    let mut words = vec![kind.replace('-', " ")];
    for (name, value) in filter {
        words.push(match value {
            Value::Array(ids) if ids.len() > 1 => format!("({} ids)", ids.len()),
            Value::Array(ids) => format!("{:.12}", ids[0].as_str().unwrap_or_default()),
            Value::String(text) if let Ok(time) = text.parse::<DateTime<Utc>>() => {
                format!("--{name} {}", time.format("%FT%TZ"))
            }
            Value::String(text) if text.contains(' ') => format!("--{name} '{text}'"),
            _ => format!("--{name} {}", value.as_str().unwrap_or_default()),
        });
    }
    words.join(" ")
}
