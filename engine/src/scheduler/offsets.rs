//! Which records of one partition are unfinished.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::checkpoint::Checkpoint;

/// The part of a commit's metadata that unfinished offsets may fill. The rest is for finished parts.
const ROOM_FOR_OFFSETS: f64 = 3500.0;

pub struct OffsetTracker {
    /// Every offset below this is finished, unless it is in `records`.
    high_watermark: i64,
    /// The consumer has passed every offset below this. It is behind `high_watermark` while a checkpoint's records are read again.
    read_position: i64,
    records: BTreeMap<i64, Unfinished>,
}

#[derive(Default)]
struct Unfinished {
    /// None are open until the record has been read.
    open_parts: usize,
    finished_parts: Vec<u64>,
    /// One of its jobs has been replaced by others.
    is_split: bool,
    record: RecordInfo,
}

/// What is remembered of a record while it is unfinished.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecordInfo {
    pub offset: i64,
    pub bytes: usize,
    pub time: Option<DateTime<Utc>>,
}

impl OffsetTracker {
    pub fn new(checkpoint: &Checkpoint) -> Self {
        let mut records: BTreeMap<_, _> = checkpoint
            .unfinished
            .iter()
            .map(|offset| (*offset, Unfinished::default()))
            .collect();
        for (offset, mark) in &checkpoint.finished_parts {
            if let Some(record) = records.get_mut(offset) {
                record.finished_parts.push(*mark);
            }
        }
        Self {
            high_watermark: checkpoint.next,
            read_position: checkpoint.offset(),
            records,
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let parts = self
            .records
            .iter()
            .flat_map(|(offset, record)| record.finished_parts.iter().map(|mark| (*offset, *mark)));
        Checkpoint {
            unfinished: self.records.keys().copied().collect(),
            finished_parts: parts.collect(),
            ..Checkpoint::at(self.high_watermark)
        }
    }

    /// How many offsets are finished, counting from 0.
    pub fn finished(&self) -> i64 {
        self.high_watermark - self.records.len() as i64
    }

    /// Every offset below this is finished.
    pub fn first_unfinished(&self) -> i64 {
        self.records
            .keys()
            .next()
            .copied()
            .unwrap_or(self.high_watermark)
    }

    /// Whether the sink has yet to be given this record.
    pub fn needs(&self, offset: i64) -> bool {
        offset >= self.read_position && !self.is_finished(offset)
    }

    pub fn oldest_time(&self) -> Option<DateTime<Utc>> {
        self.records.values().next()?.record.time
    }

    /// The offset that the consumer reads next.
    pub fn read_position(&self) -> i64 {
        self.read_position
    }

    /// Whether this record is finished, here or under an earlier assignment.
    pub fn is_finished(&self, offset: i64) -> bool {
        offset < self.high_watermark && !self.records.contains_key(&offset)
    }

    pub fn was_part_finished(&self, offset: i64, mark: u64) -> bool {
        // A new record is spared the search.
        offset < self.high_watermark
            && self
                .records
                .get(&offset)
                .is_some_and(|record| record.finished_parts.contains(&mark))
    }

    /// The consumer has reached `position`. Records that it never saw on the way no longer exist.
    pub fn advance(&mut self, position: i64) {
        if self.read_position < self.high_watermark.min(position) {
            let passed = self
                .records
                .range(self.read_position..position)
                .filter(|(_, record)| record.open_parts == 0);
            for offset in passed.map(|(offset, _)| *offset).collect::<Vec<_>>() {
                self.records.remove(&offset);
            }
        }
        self.read_position = self.read_position.max(position);
        self.high_watermark = self.high_watermark.max(position);
    }

    /// Gives the record's bytes if this is its first part.
    pub fn open_part(&mut self, record: RecordInfo) -> Option<usize> {
        let unfinished = self.records.entry(record.offset).or_default();
        unfinished.open_parts += 1;
        (unfinished.open_parts == 1).then(|| {
            unfinished.record = record;
            record.bytes
        })
    }

    /// Gives the record's bytes if this was its last part. A part with a mark is not repeated after a restart.
    pub fn finish_part(&mut self, offset: i64, mark: Option<u64>) -> Option<usize> {
        let record = self
            .records
            .get_mut(&offset)
            .expect("an open part keeps its record");
        record.open_parts -= 1;
        if record.open_parts > 0 {
            record.finished_parts.extend(mark);
            return None;
        }
        self.records
            .remove(&offset)
            .map(|finished| finished.record.bytes)
    }

    pub(super) fn note_split(&mut self, offset: i64) {
        if let Some(record) = self.records.get_mut(&offset) {
            record.is_split = true;
        }
    }

    /// The last record whose finished parts a commit cannot be trusted with.
    ///
    /// They may be too many. Or they may have replaced a job: the next owner starts from that job, and if it has to
    /// park it, the record ends and takes their marks with it.
    pub(super) fn last_record_to_park(&self) -> Option<i64> {
        let all_fit = self.checkpoint().fits();
        let (offset, _) = self.records.iter().rfind(|(_, record)| {
            !record.finished_parts.is_empty() && (record.is_split || !all_fit)
        })?;
        Some(*offset)
    }

    /// Open parts and their bytes.
    pub fn open_parts_and_bytes(&self) -> (usize, usize) {
        self.records.values().fold((0, 0), |(parts, bytes), open| {
            (parts + open.open_parts, bytes + open.record.bytes)
        })
    }

    /// How much of a commit's room is taken, where 1 is all. Reading a checkpoint's records again takes no more.
    pub fn commit_fullness(&self) -> f64 {
        match self.records.first_key_value() {
            Some((first, _)) if self.read_position >= self.high_watermark => {
                Checkpoint::worst_size(self.records.len(), self.high_watermark.abs_diff(*first))
                    / ROOM_FOR_OFFSETS
            }
            _ => 0.0,
        }
    }
}
