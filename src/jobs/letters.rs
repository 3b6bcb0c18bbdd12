//! Replays or drops the letters of a job.
//!
//! It needs no checkpoint. A letter that has been handled is either gone, or was refused after the job's `as_of`.

use anyhow::{Result, ensure};
use eventfan_engine::{DeadLetter, LetterReplay, drop_letters, republish};

use super::turn::Turn;
use crate::dead::{DeadIndex, DeadMirror, Entry, NO_SINK, Selection, Worklist};

/// No more letters are read at a time once they take this much.
const PAGE_BYTES: usize = 16 << 20;

pub struct LetterWork<'a> {
    pub turn: &'a Turn<'a>,
    pub dead: &'a DeadMirror,
}

/// A letter that still stands, and the id of one that it would overtake.
type Standing = (DeadLetter, Option<String>);

/// How far one sink's letters have been read.
struct Cursor<'a> {
    list: &'a mut Worklist,
    sink: &'a str,
    place: i64,
}

impl LetterWork<'_> {
    pub async fn drop_all(&self, selection: &Selection) -> Result<()> {
        let Turn { job, engine, .. } = self.turn;
        let mut list = self.worklist(selection).await?;
        for sink in &job.extent.sinks {
            let mut cursor = Cursor::new(&mut list, sink);
            while let Some(page) = self.next_page(&mut cursor).await? {
                let letters: Vec<_> = page.into_iter().map(|(letter, _)| letter).collect();
                drop_letters(engine, &letters, &job.actor).await?;
                self.turn.progress.lock().dropped += letters.len() as u64;
            }
        }
        Ok(())
    }

    pub async fn replay(&self, selection: &Selection) -> Result<()> {
        let mut list = self.worklist(selection).await?;
        self.forget_those_that_stayed_untried();
        for sink in &self.turn.job.extent.sinks {
            if self.turn.progress.lock().problems.contains_key(sink) {
                continue;
            }
            let cursor = Cursor::new(&mut list, sink);
            let outcome = match sink.as_str() {
                NO_SINK => self.republish_all(cursor).await,
                _ => self.replay_to_sink(cursor).await,
            };
            // A sink that is down, paused or gone must not keep the others from their letters.
            if let Err(error) = outcome {
                self.turn.give_up_on(sink, &error);
            }
        }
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
    async fn worklist(&self, selection: &Selection) -> Result<Worklist> {
        let selection = selection.clone();
        let as_of = self.turn.job.extent.as_of;
        let sinks = self.turn.engine.sinks();
        let list = move |index: &DeadIndex| Worklist::new(index, &selection, as_of, &sinks);
        self.dead.ask(list).await
    }

    /// `None` at the end, and once the job is halted.
    async fn next_page(&self, cursor: &mut Cursor<'_>) -> Result<Option<Vec<Standing>>> {
        let entries = cursor.list.after(cursor.sink, cursor.place)?;
        if entries.is_empty() || self.turn.is_halted() {
            return Ok(None);
        }
        let (page, place) = self.dead.recall(|index| read(index, entries)).await?;
        cursor.place = place;
        Ok(Some(page))
    }
}

impl<'a> Cursor<'a> {
    fn new(list: &'a mut Worklist, sink: &'a str) -> Self {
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
