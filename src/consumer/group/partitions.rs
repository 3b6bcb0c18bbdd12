//! What a member knows of each partition that it holds.

use std::sync::Arc;
use std::time::Instant;

use eventfan_engine::{AssignmentId, Checkpoint, Partition, Past, PastStart, Rider, Scheduler};
use rustc_hash::FxHashMap;

/// A member reads through this many Kafka clients, however many sinks it has. One is enough while they all keep up.
pub const READERS: usize = 2;

pub struct PartitionState {
    pub partition: Partition,
    pub standing: Standing,
    /// By sink. One that does not read this topic has none.
    pub seats: Vec<Option<Seat>>,
    /// By reader. One that is not fetching this partition has none.
    pub cursors: [Option<Cursor>; READERS],
    /// The group is known to have had a commit for it.
    pub has_commit: bool,
    pub commit_vanished: bool,
    /// No record that has been read is from a later leader than this.
    pub read_epoch: Option<i32>,
    /// The latest leader that has been seen. Each new one makes the member ask whether the log was cut.
    pub seen_epoch: Option<i32>,
    /// Where the partition ended a few seconds ago.
    pub seen_end: i64,
}

/// Only a readable partition has cursors.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Readable,
    /// Its positions may no longer be in Kafka.
    InDoubt,
    Surveyed,
    Leaving,
}

/// One sink's part in a partition.
pub struct Seat {
    /// The sink's scheduler has its records and offsets under this id.
    pub assignment: AssignmentId,
    /// If the sink suppresses repeats: no event before this offset is known to have been delivered under its routes.
    pub suppresses_from: Option<PastStart>,
    /// Set unless it rides a reader.
    pub waiting: Option<Waiting>,
    /// What the broker is known to have.
    pub committed: Option<Checkpoint>,
    /// The copy for Kafka's tools has that too.
    pub is_copied: bool,
}

pub struct Waiting {
    /// Where a reader must start for it. Sinks that got off together share it.
    pub past: Arc<Past>,
    pub since: Instant,
}

/// Where one reader stands on a partition, and the sinks that take its records.
pub struct Cursor {
    pub past: Past,
    /// By sink.
    pub riders: Vec<Option<Rider>>,
    pub began: Instant,
    pub client_position: ClientPosition,
}

/// Whether the position that the client reports may be taken as read.
pub enum ClientPosition {
    /// No: the client has yet to be told where to fetch from.
    AwaitsSeek,
    /// Not while it is this one, which stems from before the seek. The client drops that a moment later.
    Stale(Option<i64>),
    Trusted,
}

impl PartitionState {
    pub fn new(partition: Partition, sinks: usize) -> Self {
        Self {
            partition,
            standing: Standing::Surveyed,
            seats: std::iter::repeat_with(|| None).take(sinks).collect(),
            cursors: Default::default(),
            has_commit: false,
            commit_vanished: false,
            read_epoch: None,
            seen_epoch: None,
            seen_end: 0,
        }
    }

    /// Each with its sink.
    pub fn seats(&self) -> impl Iterator<Item = (usize, &Seat)> {
        let numbered = self.seats.iter().enumerate();
        numbered.filter_map(|(sink, seat)| Some((sink, seat.as_ref()?)))
    }

    /// The sinks that have a seat, each with its assignment.
    pub fn assignments(&self) -> Vec<(usize, AssignmentId)> {
        self.seats()
            .map(|(sink, seat)| (sink, seat.assignment))
            .collect()
    }

    pub fn seat_mut(&mut self, sink: usize) -> &mut Seat {
        self.seats[sink]
            .as_mut()
            .expect("the sink reads this topic")
    }

    pub fn rider(&self, reader: usize, sink: usize) -> Option<Rider> {
        self.cursors[reader].as_ref()?.riders[sink]
    }

    /// The cursor that a sink rides.
    pub fn cursor_of(&self, sink: usize) -> Option<&Cursor> {
        self.cursors
            .iter()
            .flatten()
            .find(|cursor| cursor.riders[sink].is_some())
    }

    /// Whether a sink has fallen behind the reader that is furthest ahead.
    pub fn is_detached(&self, sink: usize) -> bool {
        if self.standing != Standing::Readable {
            return false;
        }
        let Some(own) = self.cursor_of(sink) else {
            return true;
        };
        let mut cursors = self.cursors.iter().flatten();
        cursors.any(|cursor| cursor.past.position > own.past.position)
    }

    /// What to commit for a sink.
    pub fn checkpoint<T>(&self, sink: usize, seat: &Seat, scheduler: &Scheduler<T>) -> Checkpoint {
        let mut checkpoint = scheduler.checkpoint(seat.assignment);
        let past = match &seat.waiting {
            Some(waiting) => &waiting.past,
            None => &self.cursor_of(sink).expect("a sink waits or rides").past,
        };
        checkpoint.past = seat.suppresses_from.map(|from| PastStart {
            offset: from.offset.max(past.start()).min(checkpoint.next),
            ..from
        });
        checkpoint
    }

    /// Tells the schedulers how far their readers have come. A record that holds nothing for a sink does not.
    pub fn advance_riders<T>(&self, schedulers: &mut [Scheduler<T>]) {
        for cursor in self.cursors.iter().flatten() {
            for (scheduler, rider) in schedulers.iter_mut().zip(&cursor.riders) {
                if let Some(rider) = rider {
                    scheduler.advance(rider.assignment, cursor.past.position);
                }
            }
        }
    }
}

impl Seat {
    pub fn read_position<T>(&self, scheduler: &Scheduler<T>) -> i64 {
        scheduler.offsets(self.assignment).read_position()
    }

    /// Whether the sink's window has enough room to be worth a reader.
    pub fn has_room<T>(&self, scheduler: &Scheduler<T>) -> bool {
        scheduler.fullness(self.assignment) < 0.5
    }
}

/// By topic and number, so that a record finds its partition without a key being built.
#[derive(Default)]
pub struct Partitions(FxHashMap<Arc<str>, FxHashMap<i32, PartitionState>>);

impl Partitions {
    pub fn find(&mut self, topic: &str, number: i32) -> Option<&mut PartitionState> {
        self.0.get_mut(topic)?.get_mut(&number)
    }

    pub fn get(&self, partition: &Partition) -> Option<&PartitionState> {
        self.0.get(&partition.topic)?.get(&partition.number)
    }

    pub fn get_mut(&mut self, partition: &Partition) -> Option<&mut PartitionState> {
        self.find(&partition.topic, partition.number)
    }

    pub fn insert(&mut self, state: PartitionState) {
        let of_topic = self.0.entry(state.partition.topic.clone()).or_default();
        of_topic.insert(state.partition.number, state);
    }

    pub fn remove(&mut self, partition: &Partition) -> Option<PartitionState> {
        self.0.get_mut(&partition.topic)?.remove(&partition.number)
    }

    pub fn iter(&self) -> impl Iterator<Item = &PartitionState> {
        self.0.values().flat_map(|of_topic| of_topic.values())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut PartitionState> {
        self.0
            .values_mut()
            .flat_map(|of_topic| of_topic.values_mut())
    }

    pub fn count(&self) -> usize {
        self.0.values().map(FxHashMap::len).sum()
    }

    pub fn names(&self) -> Vec<Partition> {
        self.iter().map(|state| state.partition.clone()).collect()
    }
}
