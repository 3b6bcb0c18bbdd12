//! Replays or drops the letters of a job.
//!
//! It needs no checkpoint. A letter that has been handled is either gone, or was refused after the job's `as_of`.

use anyhow::{Result, ensure};
use eventfan_engine::{DeadLetter, LetterReplay, drop_letters, republish};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::turn::Turn;
use crate::dead::{Cutoff, DeadIndex, DeadMirror, Entry, NO_SINK, Selection, Worklist};

/// No more letters are read at a time once they take this much.
const PAGE_BYTES: usize = 16 << 20;
/// Each has a page and a window of deliveries in memory.
const SINKS_AT_ONCE: usize = 8;

pub struct LetterWork<'a> {
    pub turn: &'a Turn<'a>,
    pub dead: &'a DeadMirror,
}

/// A letter that still stands, and the id of one that it would overtake.
type Standing = (DeadLetter, Option<String>);

/// How far one sink's letters have been read.
struct Cursor<'a> {
    list: &'a Mutex<Worklist>,
    sink: &'a str,
    place: i64,
}

impl LetterWork<'_> {
    pub async fn drop_all(&self, selection: &Selection) -> Result<()> {
        let Turn { job, engine, .. } = self.turn;
        let list = self
            .worklist(selection, Cutoff::Stood(job.extent.as_of))
            .await?;
        for sink in &job.extent.sinks {
            let mut cursor = Cursor::new(&list, sink);
            while let Some(page) = self.next_page(&mut cursor).await? {
                let letters: Vec<_> = page.into_iter().map(|(letter, _)| letter).collect();
                drop_letters(engine, &letters, &job.actor).await?;
                self.turn.progress.lock().dropped += letters.len() as u64;
            }
        }
        Ok(())
    }

    pub async fn replay(&self, selection: &Selection) -> Result<()> {
        let extent = &self.turn.job.extent;
        let list = self
            .worklist(selection, Cutoff::Refused(extent.as_of))
            .await?;
        self.forget_those_that_stayed_untried();
        let cursors = extent.sinks.iter().map(|sink| Cursor::new(&list, sink));
        let replays: Vec<_> = cursors
            .map(|cursor| self.replay_or_give_up(cursor))
            .collect();
        stream::iter(replays)
            .buffer_unordered(SINKS_AT_ONCE)
            .collect::<()>()
            .await;
        if self.turn.is_halted() {
            return Ok(());
        }
        self.count_refusals_of_others(selection).await
    }

    /// A sink that is down, paused or gone must not keep the others from their letters.
    async fn replay_or_give_up(&self, cursor: Cursor<'_>) {
        let sink = cursor.sink;
        if self.turn.progress.lock().problems.contains_key(sink) {
            return;
        }
        let outcome = match sink {
            NO_SINK => self.republish_all(cursor).await,
            _ => self.replay_to_sink(cursor).await,
        };
        if let Err(error) = outcome {
            self.turn.give_up_on(sink, &error);
        }
    }

    /// A letter that another job has had refused meanwhile was not on the list, yet it stands.
    async fn count_refusals_of_others(&self, selection: &Selection) -> Result<()> {
        let selection = selection.clone().under_all_names(&self.turn.engine.sinks());
        let since = self.turn.job.extent.as_of;
        let count = move |index: &DeadIndex| index.count_refused_again(&selection, since);
        let standing = self.dead.ask(count).await?;
        let recovered = &mut self.turn.progress.lock().recovered;
        recovered.refused = recovered.refused.max(standing);
        Ok(())
    }

    /// They are on the list again, and would be counted twice.
    fn forget_those_that_stayed_untried(&self) {
        let mut progress = self.turn.progress.lock();
        progress.recovered.unrouted = 0;
        progress.held = 0;
        progress.obstacle = None;
    }

    async fn republish_all(&self, mut cursor: Cursor<'_>) -> Result<()> {
        let Turn { job, engine, .. } = self.turn;
        while let Some(page) = self.next_page(&mut cursor).await? {
            for (letter, _) in page {
                if self.turn.is_halted() {
                    break;
                }
                let is_back = republish(engine, &letter, &job.actor).await?;
                let recovered = &mut self.turn.progress.lock().recovered;
                match is_back {
                    true => recovered.delivered += 1,
                    false => recovered.unrouted += 1,
                }
            }
        }
        Ok(())
    }

    async fn replay_to_sink(&self, cursor: Cursor<'_>) -> Result<()> {
        let name = self.turn.engine.sinks().named(cursor.sink)?.name.clone();
        let was_paused = self.turn.job.extent.paused.contains(cursor.sink);
        ensure!(!was_paused, "the sink `{name}` is paused");
        let mut replay = LetterReplay::new(self.turn.replay_to(cursor.sink)?);
        let outcome = self.feed(&mut replay, cursor).await;
        let cleared = replay.wind_down().await;
        self.count(&mut replay);
        outcome.and(cleared)
    }

    async fn feed(&self, replay: &mut LetterReplay, mut cursor: Cursor<'_>) -> Result<()> {
        while let Some(page) = self.next_page(&mut cursor).await? {
            for (letter, obstacle) in page {
                if let Some(obstacle) = obstacle {
                    let mut progress = self.turn.progress.lock();
                    progress.held += 1;
                    progress.obstacle.get_or_insert(obstacle);
                    continue;
                }
                self.work_until(replay, LetterReplay::has_room).await?;
                replay.add(letter);
            }
        }
        self.work_until(replay, LetterReplay::is_done).await
    }

    async fn work_until(
        &self,
        replay: &mut LetterReplay,
        is_reached: fn(&LetterReplay) -> bool,
    ) -> Result<()> {
        while !is_reached(replay) && !self.turn.is_halted() {
            replay.step().await?;
            self.count(replay);
        }
        Ok(())
    }

    fn count(&self, replay: &mut LetterReplay) {
        self.turn.progress.lock().recovered += std::mem::take(&mut replay.recovered);
    }

    /// It is made only now that no other job can touch these letters.
    async fn worklist(&self, selection: &Selection, cutoff: Cutoff) -> Result<Mutex<Worklist>> {
        let selection = selection.clone();
        let sinks = self.turn.engine.sinks();
        let list = move |index: &DeadIndex| Worklist::new(index, &selection, cutoff, &sinks);
        self.dead.ask(list).await.map(Mutex::new)
    }

    /// `None` at the end, and once the job is halted.
    async fn next_page(&self, cursor: &mut Cursor<'_>) -> Result<Option<Vec<Standing>>> {
        let entries = cursor.list.lock().after(cursor.sink, cursor.place)?;
        if entries.is_empty() || self.turn.is_halted() {
            return Ok(None);
        }
        let (page, place) = self.dead.recall(|index| read(index, entries)).await?;
        cursor.place = place;
        Ok(Some(page))
    }
}

impl<'a> Cursor<'a> {
    fn new(list: &'a Mutex<Worklist>, sink: &'a str) -> Self {
        Self {
            list,
            sink,
            place: 0,
        }
    }
}

/// As many of the letters as fit a page, and the place of the last.
fn read(index: &DeadIndex, entries: Vec<Entry>) -> Result<(Vec<Standing>, i64)> {
    let mut page = Vec::new();
    let mut place = 0;
    let mut bytes = 0;
    for entry in entries {
        place = entry.place;
        if let Some(letter) = index.letter_with_id(&entry.id)? {
            bytes += letter.record.size();
            page.push((letter, entry.obstacle));
        }
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok((page, place))
}
