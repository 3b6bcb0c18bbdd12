//! The last hour of each sink, kept in the control table so that a worker that has just started shows it too.

use std::collections::BTreeMap;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::overview::Backlogs;
use crate::control::{Counts, Generation, Row, Table};

const STEP_SECONDS: i64 = 30;
/// The rows are a ring of this many, so each replaces the one of an hour before.
const STEPS: i64 = 3600 / STEP_SECONDS;

/// One step of the hour.
#[derive(Serialize, Deserialize)]
pub struct Point {
    /// When it ended.
    pub time: DateTime<Utc>,
    /// A sink whose figures are all 0 is left out.
    pub sinks: BTreeMap<String, Figures>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// Deliveries a second.
    pub rate: f32,
    /// Failed attempts a second.
    pub failures: f32,
    pub lag: u64,
}

impl Row for Point {
    const KIND: &str = "trend";
}

/// The counts of all workers at one moment.
pub struct Sample {
    step: i64,
    taken: Instant,
    totals: BTreeMap<String, Counts>,
}

impl Sample {
    pub fn take(table: &Table) -> Self {
        Self {
            step: current_step(),
            taken: Instant::now(),
            totals: table.totals.clone(),
        }
    }

    pub fn is_of_an_earlier_step(&self) -> bool {
        self.step != current_step()
    }

    /// The row, and its name, for the time from an earlier sample to this one. Its sinks go by their ids.
    pub fn point_since(&self, earlier: &Self, backlogs: &Backlogs) -> (String, Point) {
        let seconds = (self.taken - earlier.taken).as_secs_f32();
        let mut sinks = BTreeMap::new();
        for (id, progress) in &backlogs.0 {
            let [now, before] =
                [self, earlier].map(|sample| sample.totals.get(id).copied().unwrap_or_default());
            let rise = now - before;
            let figures = Figures {
                rate: rise.done as f32 / seconds,
                failures: rise.failed() as f32 / seconds,
                lag: progress.lag,
            };
            if figures != Figures::default() {
                sinks.insert(id.clone(), figures);
            }
        }
        let time = Utc::now();
        ((self.step % STEPS).to_string(), Point { time, sinks })
    }
}

/// The oldest first, with the sinks by their names in this generation. A step in which no worker ran is missing.
pub fn last_hour(table: &Table, generation: &Generation) -> Vec<Point> {
    let mut points = table.all::<Point>();
    points.retain(|point| Utc::now() - point.time < TimeDelta::hours(1));
    let names: BTreeMap<_, _> = generation
        .sinks
        .iter()
        .map(|sink| (&sink.id, &sink.name))
        .collect();
    for point in &mut points {
        let by_name = |(id, figures)| Some((names.get(&id)?.to_string(), figures));
        point.sinks = std::mem::take(&mut point.sinks)
            .into_iter()
            .filter_map(by_name)
            .collect();
    }
    points
}

fn current_step() -> i64 {
    Utc::now().timestamp() / STEP_SECONDS
}
