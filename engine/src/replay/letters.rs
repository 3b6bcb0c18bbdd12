//! Replays and drops dead letters.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};
use eventfan_core::DeliveryId;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::records::Replay;
use crate::config::Rate;
use crate::dead::{DeadLetter, EventName, Refused};
use crate::dispatch::Task;
use crate::engine::Engine;
use crate::journal::{Outgoing, Receipt, Sending};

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

/// How a replay ended.
pub struct Replayed {
    pub recovered: Recovered,
    /// Why some sinks or topics did not take all of their letters. Those letters stay.
    pub problems: Vec<String>,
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
) -> Result<Replayed> {
    let mut recovery = Recovery {
        engine,
        progress,
        recovered: Recovered::default(),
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
    let mut outcomes = Vec::new();
    for letters in by_topic.into_values() {
        outcomes.push(recovery.republish_all(&letters).await);
    }
    for (sink, letters) in by_sink {
        outcomes.push(recovery.replay_to(sink, &letters, rate, actor).await);
        recovery.clear().await?;
    }
    let problems = outcomes
        .into_iter()
        .filter_map(Result::err)
        .map(|error| format!("{error:#}"));
    Ok(Replayed {
        recovered: recovery.recovered,
        problems: problems.collect(),
    })
}

/// Clears letters without delivering them, and leaves a receipt that says who did.
pub async fn drop_letters(
    engine: &Engine,
    letters: &[DeadLetter],
    actor: &str,
    progress: &(dyn Fn() + Sync),
) -> Result<()> {
    let drop_one = async |letter: &DeadLetter| {
        if let Some(Refused {
            sink,
            route,
            recipient,
            attempts,
            case,
            event,
        }) = &letter.delivery
        {
            let receipt = Receipt {
                outcome: "dropped",
                case: case.as_deref(),
                delivery: letter.id.clone(),
                sink,
                event: EventName {
                    source: &event.source,
                    id: &event.id,
                    ty: &event.ty,
                },
                route: Some(route),
                recipient: recipient.as_deref(),
                attempts: *attempts,
                cause: Some(&letter.cause),
                replay: false,
                actor: Some(actor),
            };
            let events = engine
                .decoders
                .for_topic(&letter.position.topic)
                .decode(&letter.as_record())
                .events;
            let receipt = match events
                .iter()
                .find(|about| about.source() == event.source && about.id() == event.id)
            {
                Some(about) => engine.journal.masked(receipt, about),
                None => Receipt {
                    case: None,
                    recipient: None,
                    cause: None,
                    ..receipt
                }
                .into_event(&engine.journal.name),
            };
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
    recovered: Recovered,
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
                Some((letter, refused)) => match task_for(letter, refused, replay) {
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
        let record = letter.as_record();
        let decoded = self.engine.decoders.for_topic(record.topic).decode(&record);
        let is_copied = record.value.is_some() || !decoded.events.is_empty();
        if decoded.unreadable.is_some() || !is_copied {
            self.pass_over();
            return Ok(());
        }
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
        if refused.iter().all(|ended| Some(ended.id) != id_of(letter)) {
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

/// The same delivery if today's routes still make it, or else the one of the route with that name, whose `with` may
/// have been mended. Other routes to the sink have had their turn.
fn task_for(letter: &DeadLetter, refused: &Refused, replay: &mut Replay) -> Option<Task> {
    let id = id_of(letter)?;
    let mut tasks = replay.plan(&letter.as_record(), &letter.position);
    if let Some(recipient) = &refused.recipient {
        tasks = tasks
            .iter()
            .map(|task| task.part(task.delivery().to(recipient.clone())))
            .collect();
    }
    let same_id = tasks
        .iter()
        .position(|task| task.delivery().id == id || task.id_by_time == id);
    let mut task = tasks.swap_remove(same_id.or_else(|| {
        tasks
            .iter()
            .position(|task| task.planned.route.name == refused.route)
    })?);
    task.planned.delivery.id = id;
    Some(task)
}

fn id_of(letter: &DeadLetter) -> Option<DeliveryId> {
    u128::from_str_radix(&letter.id, 16).ok().map(DeliveryId)
}
