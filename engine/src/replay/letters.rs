//! Delivers one sink's dead letters again, with their ids, and clears each one that succeeds.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::records::Replay;
use crate::dead::{DeadLetter, Omitted};
use crate::dispatch::{Ended, Task};
use crate::scheduler::{AssignmentId, Checkpoint};

/// How long a delivered letter may stand, so that many are cleared together.
const CLEARING_INTERVAL: Duration = Duration::from_millis(100);

/// What a replay did with its letters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Recovered {
    /// These are cleared.
    pub delivered: u64,
    /// These stay, with their new cause.
    pub refused: u64,
    /// These stay too: today's routes do not send them to their sink, or they are still unreadable.
    pub unrouted: u64,
}

impl AddAssign for Recovered {
    fn add_assign(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.refused += other.refused;
        self.unrouted += other.unrouted;
    }
}

/// Letters with one key go in the order in which they are added.
pub struct LetterReplay {
    /// The caller takes it out.
    pub recovered: Recovered,
    replay: Replay,
    /// The letters pass for the records of one partition, numbered from 0.
    stream: AssignmentId,
    added: i64,
    /// By number, with those of their deliveries that have ended.
    under_way: BTreeMap<i64, (DeadLetter<Omitted>, Vec<Ended>)>,
    cleared_at: Instant,
}

impl LetterReplay {
    pub fn new(mut replay: Replay) -> Self {
        Self {
            recovered: Recovered::default(),
            stream: replay.open(&Checkpoint::at(0)),
            replay,
            added: 0,
            under_way: BTreeMap::new(),
            cleared_at: Instant::now(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.replay.has_room(self.stream)
    }

    pub fn is_done(&self) -> bool {
        self.replay.is_done()
    }

    pub fn add(&mut self, letter: DeadLetter) {
        let tasks = self.replay.plan(&letter.as_record(), &letter.position);
        let refused = letter.delivery.as_ref();
        let Some(task) = refused.and_then(|refused| Task::find(tasks, &letter.id, refused)) else {
            self.recovered.unrouted += 1;
            return;
        };
        self.replay.add(self.stream, self.added, vec![task]);
        self.under_way
            .insert(self.added, (letter.without_record(), Vec::new()));
        self.added += 1;
    }

    /// See [`Replay::step`].
    pub async fn step(&mut self) -> Result<()> {
        self.replay.step().await?;
        if self.cleared_at.elapsed() >= CLEARING_INTERVAL {
            self.clear_finished().await?;
        }
        Ok(())
    }

    /// Call it last, even after a failure: what was delivered must not be delivered again.
    pub async fn wind_down(&mut self) -> Result<()> {
        self.replay.wind_down().await;
        self.clear_finished().await
    }

    async fn clear_finished(&mut self) -> Result<()> {
        for ended in self.replay.take_endings() {
            if let Some((_, endings)) = self.under_way.get_mut(&ended.offset) {
                endings.push(ended);
            }
        }
        let journal = &self.replay.engine.journal;
        let is_finished = |number: &i64, _: &mut _| self.replay.is_finished(self.stream, *number);
        let mut tombstones = Vec::new();
        let mut recovered = Recovered::default();
        for (_, (letter, endings)) in self.under_way.extract_if(.., is_finished) {
            if endings.is_empty() {
                recovered.unrouted += 1;
                continue;
            }
            let refused: Vec<_> = endings.iter().filter(|ended| !ended.is_delivered).collect();
            // A delivery that has now got as far as its recipients leaves letters of theirs in place of its own.
            let own_id = letter.id.parse().ok();
            if refused.iter().all(|ended| Some(ended.id) != own_id) {
                tombstones.push(journal.clear_dead_letter(&letter));
            }
            match refused.is_empty() {
                true => recovered.delivered += 1,
                false => recovered.refused += 1,
            }
        }
        let cleared = try_join_all(tombstones).await;
        cleared.context("cannot clear a dead letter that was delivered")?;
        self.recovered += recovered;
        self.cleared_at = Instant::now();
        Ok(())
    }
}
