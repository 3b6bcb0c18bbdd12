//! The recent past of a partition, which tells whether an event has been there before.
//!
//! It is never stored. Whoever takes over the partition reads that part of the log again.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use eventfan_core::Event;
use eventfan_decode::name_of;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The past reaches back this many offsets, and holds as many events.
const RECORDS: usize = 20_000;
/// A worker with many partitions shares this many between them, which take about 30 MB.
const RECORDS_OF_ALL_PARTITIONS: usize = 16 * RECORDS;
/// It is also less if those records are larger than this together, or if their timestamps are further apart than that.
const BYTES: u64 = 32 << 20;
const MILLIS: u64 = 12 * 3600 * 1000;

/// A place in a partition, and what came before it.
#[derive(Clone)]
pub struct Past {
    /// The next offset to read.
    pub position: i64,
    /// If no sink suppresses repeats, no event is remembered.
    is_kept: bool,
    /// The oldest first.
    recent: VecDeque<Seen>,
    /// The latest event of each source and id.
    latest: FxHashMap<u64, Latest>,
    /// Those of the record that is being read.
    record: Seen,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    name: u64,
    offset: i64,
    time_ms: i64,
    /// Of all records that have been read up to this one.
    bytes_so_far: u64,
}

#[derive(Clone, Copy)]
struct Latest {
    offset: i64,
    content: u64,
}

impl Past {
    /// Nothing is known of what came before `position`.
    pub fn starting_at(position: i64, is_kept: bool) -> Self {
        Self {
            position,
            is_kept,
            recent: VecDeque::new(),
            latest: FxHashMap::default(),
            record: Seen::default(),
        }
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept
    }

    /// From where to read in order to know all this again.
    pub fn start(&self) -> i64 {
        self.recent
            .front()
            .map_or(self.position, |oldest| oldest.offset)
    }

    /// Comes to a record, and forgets what is then too long ago for a worker with this many partitions.
    pub fn begin_record(&mut self, offset: i64, time_ms: i64, bytes: usize, partitions: usize) {
        let most = RECORDS.min(RECORDS_OF_ALL_PARTITIONS / partitions);
        let now = Seen {
            name: 0,
            offset,
            time_ms,
            bytes_so_far: self.record.bytes_so_far + bytes as u64,
        };
        while let Some(&oldest) = self.recent.front() {
            let is_recent = self.recent.len() <= most
                && offset.abs_diff(oldest.offset) <= most as u64
                && self.record.bytes_so_far - oldest.bytes_so_far <= BYTES
                && time_ms.saturating_sub(oldest.time_ms) <= MILLIS as i64;
            if is_recent {
                break;
            }
            self.recent.pop_front();
            if let Entry::Occupied(latest) = self.latest.entry(oldest.name)
                && latest.get().offset == oldest.offset
            {
                latest.remove();
            }
        }
        self.record = now;
    }

    /// Remembers an event of that record. If the latest one of its source and id was the same event, gives its offset.
    pub fn note(&mut self, event: &Event) -> Option<i64> {
        let name = name_of(event.source(), event.id());
        let content = content_of(event);
        let offset = self.record.offset;
        self.recent.push_back(Seen {
            name,
            ..self.record
        });
        let earlier = self.latest.insert(name, Latest { offset, content })?;
        (earlier.content == content).then_some(earlier.offset)
    }

    /// That record holds an event that no route wants. One that follows it under the same name is news.
    pub fn note_passed_over(&mut self, name: u64) {
        self.latest.remove(&name);
    }
}

/// A hash of the rest of an event's identity, as [`DeliveryId::new`](eventfan_core::DeliveryId::new) defines it.
fn content_of(event: &Event) -> u64 {
    let subject = event.attribute("subject").unwrap_or_default();
    [event.ty(), &subject, event.data_as_written()]
        .into_iter()
        .fold(0, |hash, part| xxh3_64_with_seed(part.as_bytes(), hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(
        past: &mut Past,
        offset: i64,
        time_ms: i64,
        bytes: usize,
        id: &str,
        data: u32,
    ) -> Option<i64> {
        let json =
            format!(r#"{{"specversion":"1.0","id":"{id}","source":"/","type":"t","data":{data}}}"#);
        past.begin_record(offset, time_ms, bytes, 16);
        past.note(&Event::parse(&json).unwrap())
    }

    #[test]
    fn only_the_latest_event_of_a_name_can_be_repeated() {
        let mut past = Past::starting_at(0, true);
        let originals = [1, 1, 2, 1, 1]
            .into_iter()
            .zip(0..)
            .map(|(data, offset)| read(&mut past, offset, 0, 1, "a", data));
        assert_eq!(
            originals.collect::<Vec<_>>(),
            [None, Some(0), None, None, Some(3)]
        );
        past.note_passed_over(name_of("/", "a"));
        assert_eq!(read(&mut past, 6, 0, 1, "a", 1), None);
    }

    #[test]
    fn many_partitions_share_the_memory() {
        let mut past = Past::starting_at(0, true);
        read(&mut past, 0, 0, 1, "a", 1);
        past.begin_record(1600, 0, 1, 200);
        assert_eq!(past.recent.len(), 1);
        past.begin_record(1601, 0, 1, 200);
        assert!(past.recent.is_empty() && past.latest.is_empty());
    }

    #[test]
    fn the_past_ends_at_each_of_its_limits() {
        for (offset, time_ms, bytes_between, original) in [
            (20_000, MILLIS as i64, 32 << 20, Some(0)),
            (20_001, 0, 0, None),
            (2, MILLIS as i64 + 1, 0, None),
            (2, 0, (32 << 20) + 1, None),
        ] {
            let mut past = Past::starting_at(0, true);
            read(&mut past, 0, 0, 1, "a", 1);
            read(&mut past, 1, 0, bytes_between, "b", 1);
            assert_eq!(read(&mut past, offset, time_ms, 1, "a", 1), original);
        }
    }
}
