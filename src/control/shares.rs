//! Divides each sink's `rate` equally among the workers that have calls waiting for it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, TimeDelta, Utc};
use eventfan_engine::{Share, Sinks};

use super::table::Table;

/// With turns this far apart, one too many would be felt, so the other workers are told of each at once.
const SLOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Shares {
    /// By id, the sinks for which calls waited at the last look, each with its last turn if its rate is slow.
    wishes: BTreeMap<String, Option<Instant>>,
}

impl Shares {
    /// Gives each sink the share that the heartbeats leave to this worker, for as long as its lease lasts.
    ///
    /// Says whether there is something that the other workers should hear before the next heartbeat is due.
    pub fn deal(&mut self, table: &Table, worker: &str, sinks: &Sinks, lease: Instant) -> bool {
        let now = Instant::now();
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut wishes = BTreeMap::new();
        for sink in sinks.iter() {
            let Some(rate) = sink.settings.rate else {
                continue;
            };
            let pace = sink.pace();
            pace.set_share(share_of(table, worker, &sink.id, lease), now, wall_clock);
            if pace.is_wanted(now) {
                wishes.insert(sink.id.clone(), pace.last_turn().filter(|_| rate.0 >= SLOW));
            }
        }
        std::mem::replace(&mut self.wishes, wishes) != self.wishes
    }
}

fn share_of(table: &Table, worker: &str, sink: &str, lease: Instant) -> Share {
    let wanting: Vec<_> = table
        .live_workers()
        .filter(|other| {
            other
                .sinks
                .get(sink)
                .is_some_and(|report| report.wants_turns)
        })
        .collect();
    let is_alone = table.live_workers().all(|other| other.id == worker);
    // A worker counts itself only once it has read its own wish, which is when the others do too.
    let place = wanting.iter().position(|other| other.id == worker);
    let Some(place) = place.or(is_alone.then_some(0)) else {
        return Share::Nothing;
    };
    let last_turn = table
        .last_turns
        .get(sink)
        .filter(|(_, taker)| taker != worker);
    Share::Part {
        place: place as u32,
        workers: wanting.len().max(1) as u32,
        until: lease,
        others_last_turn: last_turn.and_then(|(time, _)| on_own_clock(*time)),
    }
}

/// A lookup's turn may lie ahead, since it takes that early.
fn on_own_clock(time: DateTime<Utc>) -> Option<Instant> {
    let ahead = time - Utc::now();
    let distance = ahead.abs().to_std().ok()?;
    match ahead < TimeDelta::zero() {
        true => Instant::now().checked_sub(distance),
        false => Instant::now().checked_add(distance),
    }
}
