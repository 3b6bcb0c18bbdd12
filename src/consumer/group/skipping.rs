//! Moves some sinks past records that an operator does not want, while the other sinks read on.

use std::time::{Duration, Instant};

use anyhow::Result;
use eventfan_engine::{Offsets, Scheduler};

use super::drain::Drain;
use super::member::{Member, Phase, SkipTo};
use super::partitions::READERS;

/// How long calls are waited for if all of them are about skipped records. Sinks are often skipped because they hang.
const BRIEF_DRAIN: Duration = Duration::from_secs(1);

impl Member {
    /// Each of these sinks is to go on from those offsets, unless it is further already. The member must be steady.
    pub fn on_skip<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        sinks: &[(usize, &Offsets)],
        now: Instant,
    ) {
        let mut skips = Vec::new();
        let mut assignments = Vec::new();
        let mut allowed = BRIEF_DRAIN;
        for &(sink, ends) in sinks {
            for (partition, &end) in ends {
                let Some(assignment) = self.assignment(sink, partition) else {
                    continue;
                };
                if schedulers[sink].checkpoint(assignment).next > end {
                    allowed = self.drain_for;
                }
                assignments.push((sink, assignment));
                let partition = partition.clone();
                skips.push(SkipTo {
                    sink,
                    partition,
                    end,
                });
            }
        }
        let drain = Drain::begin(schedulers, assignments, allowed, now);
        self.phase = Phase::Skipping { drain, skips };
    }

    /// What is parked stays so. The dispatcher gives up those of it that are skipped.
    pub(super) fn skip<T>(
        &mut self,
        schedulers: &mut [Scheduler<T>],
        skips: Vec<SkipTo>,
        now: Instant,
    ) -> Result<()> {
        for SkipTo {
            sink,
            partition,
            end,
        } in skips
        {
            for reader in 0..READERS {
                self.unseat(&partition, reader, |other| other == sink, schedulers, now);
            }
            let scheduler = &mut schedulers[sink];
            let seat = self.state_of(&partition).seat_mut(sink);
            let from = scheduler.checkpoint(seat.assignment).skipped_to(end);
            seat.restart(scheduler, &from, i64::MAX, now)?;
        }
        self.seat_waiting_sinks(schedulers, now);
        Ok(())
    }
}
