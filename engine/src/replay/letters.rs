//! Replays and drops dead letters.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::records::Replay;
use crate::config::Rate;
use crate::dead::{DeadLetter, Refused};
use crate::dispatch::{REPLAY_HEADER, Task};
use crate::engine::Engine;
use crate::journal::{Outgoing, Sending};

/// How many letters are cleared at a time.
const CHUNK: usize = 1000;

/// What a replay did with its letters.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Recovered {
    /// These are cleared.
    pub delivered: u64,
    /// These stay, with their new cause.
    pub refused: u64,
    /// These stay too: today's routes do not send them to their sink, or they are still unreadable.
    pub unrouted: u64,
}

/// How a replay has gone so far.
#[derive(Default)]
pub struct Replayed {
    pub recovered: Recovered,
    /// Why some sinks or topics did not take all of their letters. Those letters stay, and so do their later ones.
    pub problems: BTreeMap<String, String>,
}

/// Delivers letters to their sinks, in the order given and with their ids, and clears each one that succeeds.
///
/// A record that was unreadable, and no longer is, goes back to its topic. `progress` hears of each letter that ends.
pub async fn replay_letters(
    engine: &Arc<Engine>,
    letters: &[DeadLetter],
    rate: Option<Rate>,
    actor: &str,
    progress: &(dyn Fn() + Sync),
    replayed: &mut Replayed,
) -> Result<()> {
    let Replayed {
        recovered,
        problems,
    } = replayed;
    let mut recovery = Recovery {
        engine,
        progress,
        recovered,
        to_clear: Vec::new(),
    };
    let mut by_sink: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    let mut by_topic: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for letter in letters {
        match &letter.delivery {
            Some(refused) => by_sink
                .entry(&refused.sink)
                .or_default()
                .push((letter, refused)),
            None => by_topic
                .entry(&letter.position.topic)
                .or_default()
                .push(letter),
        }
    }
    // A sink or topic that is down, paused or gone must not keep the others from their letters.
    for (topic, letters) in by_topic {
        if let Entry::Vacant(problem) = problems.entry(format!("topic {topic}"))
            && let Err(error) = recovery.republish_all(&letters).await
        {
            problem.insert(format!("{error:#}"));
        }
    }
    for (sink, letters) in by_sink {
        if let Entry::Vacant(problem) = problems.entry(format!("sink {sink}"))
            && let Err(error) = recovery.replay_to(sink, &letters, rate, actor).await
        {
            problem.insert(format!("{error:#}"));
        }
        recovery.clear().await?;
    }
    Ok(())
}

/// Clears letters without delivering them, and leaves a receipt that says who did.
pub async fn drop_letters(
    engine: &Engine,
    letters: &[DeadLetter],
    actor: &str,
    progress: &(dyn Fn() + Sync),
) -> Result<()> {
    let drop_one = async |letter: &DeadLetter| {
        if let Some(receipt) =
            engine.receipt_of("dropped", letter, &letter.as_record(), Some(actor))
        {
            engine.journal.emit(&receipt, 0).await?;
        }
        engine.journal.clear_dead_letter(letter).await?;
        progress();
        anyhow::Ok(())
    };
    for chunk in letters.chunks(CHUNK) {
        let drops: Vec<_> = chunk.iter().map(&drop_one).collect();
        stream::iter(drops)
            .buffer_unordered(CHUNK)
            .try_collect::<()>()
            .await
            .context("cannot write to Kafka")?;
    }
    Ok(())
}

struct Recovery<'a> {
    engine: &'a Arc<Engine>,
    progress: &'a (dyn Fn() + Sync),
    recovered: &'a mut Recovered,
    /// Tombstones on their way to Kafka.
    to_clear: Vec<Sending>,
}

impl<'a> Recovery<'a> {
    async fn replay_to(
        &mut self,
        sink: &str,
        letters: &[(&'a DeadLetter, &Refused)],
        rate: Option<Rate>,
        actor: &str,
    ) -> Result<()> {
        let mut replay = Replay::new(self.engine, sink, rate, actor)?;
        let mut under_way = VecDeque::new();
        let outcome = self.replay(&mut replay, letters, &mut under_way).await;
        // Even after a failure, what was delivered must not be delivered again.
        under_way.retain(|(number, _)| replay.is_finished(*number));
        for (number, letter) in under_way {
            self.conclude(&mut replay, number, letter);
        }
        outcome
    }

    async fn republish_all(&mut self, letters: &[&DeadLetter]) -> Result<()> {
        for letter in letters {
            self.republish(letter).await?;
        }
        Ok(())
    }
    async fn replay(
        &mut self,
        replay: &mut Replay,
        letters: &[(&'a DeadLetter, &Refused)],
        under_way: &mut VecDeque<(i64, &'a DeadLetter)>,
    ) -> Result<()> {
        let mut letters = letters.iter();
        loop {
            match letters.next() {
                Some((letter, refused)) => match Task::find(
                    replay.plan(&letter.as_record(), &letter.position),
                    &letter.id,
                    refused,
                ) {
                    Some(task) => under_way.push_back((replay.add(vec![task]).await?, letter)),
                    None => self.pass_over(),
                },
                None if replay.is_done() => return Ok(()),
                None => replay.step().await?,
            }
            while let Some((number, letter)) = under_way
                .front()
                .copied()
                .filter(|(number, _)| replay.is_finished(*number))
            {
                under_way.pop_front();
                self.conclude(replay, number, letter);
            }
            if self.to_clear.len() >= CHUNK {
                self.clear().await?;
            }
        }
    }

    async fn republish(&mut self, letter: &DeadLetter) -> Result<()> {
        let mut record = letter.as_record();
        let decoded = self.engine.decoders.for_topic(record.topic).decode(&record);
        let is_copied = record.value.is_some() || !decoded.events.is_empty();
        if decoded.unreadable.is_some() || !is_copied {
            self.pass_over();
            return Ok(());
        }
        record
            .headers
            .push((REPLAY_HEADER, Some(letter.id.as_bytes())));
        let again = Outgoing {
            topic: record.topic,
            key: record.key,
            headers: &record.headers,
            value: record.value,
        };
        let sent = self.engine.journal.producer.send(again).await;
        sent.with_context(|| format!("cannot write to the topic {}", record.topic))?;
        self.to_clear
            .push(self.engine.journal.clear_dead_letter(letter));
        self.recovered.delivered += 1;
        (self.progress)();
        self.clear().await
    }

    fn conclude(&mut self, replay: &mut Replay, number: i64, letter: &DeadLetter) {
        let Some(endings) = replay.endings.remove(&number) else {
            return self.pass_over();
        };
        let refused: Vec<_> = endings.iter().filter(|ended| !ended.is_delivered).collect();
        // A delivery that has now got as far as its recipients leaves letters of theirs in place of its own.
        if refused
            .iter()
            .all(|ended| Some(ended.id) != letter.id.parse().ok())
        {
            self.to_clear
                .push(self.engine.journal.clear_dead_letter(letter));
        }
        if refused.is_empty() {
            self.recovered.delivered += 1;
        } else {
            self.recovered.refused += 1;
        }
        (self.progress)();
    }

    fn pass_over(&mut self) {
        self.recovered.unrouted += 1;
        (self.progress)();
    }

    async fn clear(&mut self) -> Result<()> {
        for tombstone in self.to_clear.drain(..) {
            tombstone
                .await
                .context("cannot clear a dead letter that was delivered")?;
        }
        Ok(())
    }
}
