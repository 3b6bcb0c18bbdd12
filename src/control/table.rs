//! What has been read of the control topic. It does no I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use eventfan_core::Position;
use eventfan_decode::Record;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::generation::{Generation, Outline};
use super::heartbeat::{Counts, Heartbeat, Role};
use super::rows::{Pause, Row};

/// The partition of the rows. Having only one gives them an order that all workers agree on.
pub(super) const ROWS: i32 = 0;
/// The partition of the heartbeats, of which only the last few need to be read.
pub(super) const HEARTBEATS: i32 = 1;

/// A worker that has not been heard for this long is silent: it hangs, has crashed or is cut off.
pub(super) const SILENCE: Duration = Duration::from_secs(4);
/// After this long, it is no longer shown.
const FORGETTING: Duration = Duration::from_secs(60);

const VERSION: u32 = 1;

/// The value of every record in the topic.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    version: u32,
    row: T,
}

impl<T> Envelope<T> {
    pub fn of(row: T) -> Self {
        Self {
            version: VERSION,
            row,
        }
    }
}

#[derive(Default)]
pub struct Table {
    /// By key, each with its offset.
    rows: BTreeMap<String, (i64, Box<RawValue>)>,
    /// By id.
    workers: BTreeMap<String, Heard>,
    /// By partition: the offset after the last record that was read.
    pub(super) next: [i64; 2],
    /// That of the topic that it was read from.
    pub(super) topic_id: String,
    /// By sink id: what all workers have counted while this table was followed, including those that have left.
    pub totals: BTreeMap<String, Counts>,
    /// By sink id: when its count of successes was last seen to rise.
    pub last_successes: BTreeMap<String, DateTime<Utc>>,
    /// By sink id: the latest turn under its `rate`, and the id of the worker that took it, which may have left.
    pub last_turns: BTreeMap<String, (DateTime<Utc>, String)>,
}

/// A worker's latest heartbeat.
#[derive(Clone)]
pub struct Heard {
    pub heartbeat: Heartbeat,
    pub at: Instant,
    /// It was read as it came, so `at` does not depend on the sender's clock.
    pub is_witnessed: bool,
}

impl Heard {
    pub fn is_live(&self) -> bool {
        self.at.elapsed() < SILENCE
    }
}

impl Table {
    /// Takes the topic's next record. It `is_witnessed` unless it was there before the reading began.
    pub(super) fn apply(&mut self, record: &Record, position: &Position, is_witnessed: bool) {
        self.next[position.partition as usize] = position.offset + 1;
        let key = String::from_utf8_lossy(record.key.unwrap_or_default());
        let applied = match (position.partition, record.value) {
            (ROWS, Some(value)) => open(value).map(|row| self.set_row(&key, position.offset, row)),
            (_, Some(value)) => open(value).map(|beat| self.hear(beat, position, is_witnessed)),
            // A row's key holds a slash, and a worker's does not.
            (_, None) => {
                self.rows.remove(&*key);
                self.workers.remove(&*key);
                Ok(())
            }
        };
        if let Err(error) = applied {
            tracing::warn!("passing over {position}: {error:#}");
        }
    }

    fn set_row(&mut self, key: &str, offset: i64, row: Box<RawValue>) {
        self.rows.insert(key.into(), (offset, row));
    }

    fn hear(&mut self, heartbeat: Heartbeat, position: &Position, is_witnessed: bool) {
        let sent = position.timestamp.unwrap_or_else(Utc::now);
        let age = match is_witnessed {
            true => Duration::ZERO,
            false => (Utc::now() - sent).to_std().unwrap_or_default(),
        };
        if let Some(earlier) = self.workers.get(&heartbeat.id) {
            for (sink, report) in &heartbeat.sinks {
                let before = earlier.heartbeat.sinks.get(sink);
                let rise = report.counts - before.map_or_default(|report| report.counts);
                *self.totals.entry(sink.clone()).or_default() += rise;
                if rise.done > 0 {
                    self.last_successes.insert(sink.clone(), sent);
                }
            }
        }
        for (sink, report) in &heartbeat.sinks {
            let known = self.last_turns.get(sink).map(|(time, _)| *time);
            if let Some(turn) = report.last_turn.filter(|turn| Some(*turn) > known) {
                self.last_turns
                    .insert(sink.clone(), (turn, heartbeat.id.clone()));
            }
        }
        let now = Instant::now();
        let heard = Heard {
            at: now.checked_sub(age.min(FORGETTING)).unwrap_or(now),
            is_witnessed,
            heartbeat,
        };
        self.workers.insert(heard.heartbeat.id.clone(), heard);
    }

    pub fn get<R: Row>(&self, name: &str) -> Option<R> {
        let (_, row) = self.rows.get(&key_of::<R>(name))?;
        serde_json::from_str(row.get()).ok()
    }

    /// It tells one writing of a row from another, and which of two rows was written later.
    pub fn offset_of<R: Row>(&self, name: &str) -> Option<i64> {
        Some(self.rows.get(&key_of::<R>(name))?.0)
    }

    /// The names of the rows of one kind, in the order in which they were last written.
    pub fn names<R: Row>(&self) -> Vec<String> {
        let prefix = key_of::<R>("");
        let mut names: Vec<_> = (self.rows.range(prefix.clone()..))
            .map_while(|(key, (offset, _))| Some((offset, key.strip_prefix(&prefix)?)))
            .collect();
        names.sort();
        names.into_iter().map(|(_, name)| name.into()).collect()
    }

    /// The rows of one kind, in that order.
    pub fn all<R: Row>(&self) -> Vec<R> {
        let names = self.names::<R>();
        names.iter().filter_map(|name| self.get(name)).collect()
    }

    /// All that have run, the oldest first.
    pub fn generations(&self) -> Vec<Generation> {
        let mut generations = self.all::<Generation>();
        generations.sort_by_key(|generation| generation.number);
        generations
    }

    /// The keys and values of all rows, in the order in which they were last written.
    pub(super) fn raw_rows(&self) -> Vec<(String, Box<RawValue>)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(_, (offset, _))| offset);
        rows.into_iter()
            .map(|(key, (_, row))| (key.clone(), row.clone()))
            .collect()
    }

    pub(super) fn has_key(&self, key: &str) -> bool {
        self.rows.contains_key(key)
    }

    /// The live workers and those that have lately gone silent, by id.
    pub fn workers(&self) -> impl Iterator<Item = &Heard> {
        let workers = self.workers.values();
        workers.filter(|worker| worker.at.elapsed() < FORGETTING)
    }

    pub fn live_workers(&self) -> impl Iterator<Item = &Heartbeat> {
        let live = self.workers.values().filter(|worker| worker.is_live());
        live.map(|worker| &worker.heartbeat)
    }

    /// The ids of the workers that never said that they left, and have long been silent.
    pub fn forgotten_workers(&self) -> Vec<String> {
        let workers = self.workers.iter();
        let forgotten = workers.filter(|(_, worker)| worker.at.elapsed() >= FORGETTING);
        forgotten.map(|(id, _)| id.clone()).collect()
    }

    /// Among the live workers' generations, the one that was first seen last.
    pub fn current_generation(&self) -> Option<&str> {
        newest_generation(self.live_workers())
    }

    /// The same, as a worker must judge it. Around a reload, the table may have another heartbeat of its own than `own`.
    pub(super) fn current_generation_for<'a>(&'a self, own: &'a Heartbeat) -> Option<&'a str> {
        let others = self.live_workers().filter(|other| other.id != own.id);
        newest_generation(others.chain([own]))
    }

    /// The row of that generation.
    pub fn current(&self) -> Option<Generation> {
        self.get(self.current_generation()?)
    }

    /// The worker that does what only one should: the one that has been working longest.
    ///
    /// Two may take themselves for it for a moment, so it must do no harm if both do that work.
    pub fn leader(&self) -> Option<&Heartbeat> {
        let working = self
            .live_workers()
            .filter(|worker| worker.role == Role::Working);
        working.min_by_key(|worker| (worker.started, &worker.id))
    }

    /// Why a sink of this generation is paused, if it is.
    pub fn pause_of(&self, generation: &Generation, sink: &Outline) -> Option<String> {
        match self.get::<Pause>(&sink.id) {
            Some(pause) if pause.is_paused => Some(format!(
                "paused by {} at {}",
                pause.actor,
                pause.time.format("%F %TZ")
            )),
            Some(resumption) if resumption.generation == generation.id => None,
            _ => sink.is_paused.then(|| "paused by the config".into()),
        }
    }
}

fn newest_generation<'a>(workers: impl Iterator<Item = &'a Heartbeat>) -> Option<&'a str> {
    let newest = workers.max_by_key(|worker| (worker.generation_number, &worker.generation));
    Some(&newest?.generation)
}

pub(super) fn key_of<R: Row>(name: &str) -> String {
    format!("{}/{name}", R::KIND)
}

fn open<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    let Envelope::<&RawValue> { version, row } = serde_json::from_slice(value)?;
    ensure!(
        version == VERSION,
        "it has format {version}, and this eventfan reads format {VERSION}"
    );
    Ok(serde_json::from_str(row.get())?)
}
