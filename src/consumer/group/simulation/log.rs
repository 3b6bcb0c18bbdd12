//! The log of one partition.

use crate::kafka::Bounds;

/// A record is known by a number that no other has, whatever its offset.
pub type Id = usize;

#[derive(Clone, Copy)]
pub struct Entry {
    pub offset: i64,
    pub epoch: i32,
    /// A transaction marker has none.
    pub id: Option<Id>,
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    start: i64,
    end: i64,
    epoch: i32,
}

impl Log {
    /// Gives the entry's offset, which lies `spacing` after the last one.
    pub fn append(&mut self, id: Option<Id>, spacing: i64) -> i64 {
        self.end += spacing;
        let offset = self.end - 1;
        let epoch = self.epoch;
        self.entries.push(Entry { offset, epoch, id });
        offset
    }

    /// The new leader lacks this many of the latest entries.
    pub fn elect(&mut self, lacking: usize) {
        self.epoch += 1;
        self.entries
            .truncate(self.entries.len().saturating_sub(lacking));
        self.end = self
            .entries
            .last()
            .map_or(self.start, |last| last.offset + 1);
    }

    /// Retention takes this many of the oldest entries.
    pub fn expire(&mut self, count: usize) {
        if let Some(last) = self.entries.drain(..count).next_back() {
            self.start = last.offset + 1;
        }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds {
            start: self.start,
            end: self.end,
            leader_epoch: Some(self.epoch),
        }
    }

    /// The entries below this offset, and the others.
    pub fn split_at(&self, offset: i64) -> (&[Entry], &[Entry]) {
        let place = self.entries.partition_point(|entry| entry.offset < offset);
        self.entries.split_at(place)
    }

    /// Where the records of later epochs begin, if there has been an election since. As for `Kafka::find_cuts`,
    /// markers do not show.
    pub fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        let mut records = self.entries.iter().filter(|entry| entry.id.is_some());
        let first_new = records.find(|entry| entry.epoch > epoch);
        let end = first_new.map_or(self.end, |entry| entry.offset);
        (self.epoch > epoch).then_some(end)
    }
}
