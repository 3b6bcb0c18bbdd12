//! Divides a sink's `rate` equally among the workers that have calls waiting for it.

use std::time::{Instant, SystemTime};

use chrono::{DateTime, Utc};
use eventfan_engine::{Share, SinkClient};

use super::table::Table;

/// Gives the sink the share that the heartbeats leave to this worker, for as long as its lease lasts.
pub fn deal(table: &Table, worker: &str, sink: &SinkClient, lease: Instant) {
    let now = Instant::now();
    let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let share = share_of(table, worker, &sink.id, lease, now);
    sink.pace().set_share(share, now, wall_clock);
}

fn share_of(table: &Table, worker: &str, sink: &str, lease: Instant, now: Instant) -> Share {
    let mut wanting = Vec::new();
    let mut others_last_turn = None;
    let mut is_alone = true;
    for heartbeat in table.live_workers() {
        let report = heartbeat.sinks.get(sink);
        if report.is_some_and(|report| report.wants_turns) {
            wanting.push(&heartbeat.id);
        }
        if heartbeat.id != worker {
            is_alone = false;
            others_last_turn = others_last_turn.max(report.and_then(|report| report.last_turn));
        }
    }
    // A worker counts itself only once it has read its own wish, which is when the others do too.
    let place = wanting.iter().position(|id| *id == worker);
    let Some(place) = place.or(is_alone.then_some(0)) else {
        return Share::Nothing;
    };
    let on_own_clock = |turn: DateTime<Utc>| {
        let ago = (Utc::now() - turn).to_std().unwrap_or_default();
        now.checked_sub(ago)
    };
    Share::Part {
        place: place as u32,
        workers: wanting.len().max(1) as u32,
        until: lease,
        others_last_turn: others_last_turn.and_then(on_own_clock),
    }
}
