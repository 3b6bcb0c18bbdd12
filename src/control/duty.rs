//! Decides from the heartbeats whether a worker may work. It does no I/O.

use std::time::{Duration, Instant};

use super::heartbeat::{Heartbeat, Role};
use super::table::{Heard, Table};

/// A worker on standby waits this long after the last worker of a newer config, which may only be restarting.
const RESTART_GRACE: Duration = Duration::from_secs(4);
/// After it has been cut off from Kafka, it waits longer. The others' heartbeats may take this long to get through again.
const OUTAGE_GRACE: Duration = Duration::from_secs(35);

/// Until when a worker stands by for a newer generation.
#[derive(Default)]
pub struct Standby {
    /// The generation that the worker had at the last look.
    generation: String,
    until: Option<Instant>,
    was_cut_off: bool,
}

impl Standby {
    /// The table cannot be trusted at the moment.
    pub fn note_cut_off(&mut self) {
        self.was_cut_off = true;
    }

    /// Says whether a worker of generation `own` must stand by, while `current` is the newest among live workers.
    pub fn update(&mut self, own: &str, current: Option<&str>, now: Instant) -> bool {
        let was_cut_off = std::mem::take(&mut self.was_cut_off);
        if self.generation != own {
            self.generation = own.into();
            self.until = None;
        }
        if current.is_some_and(|current| current != own) {
            self.until = Some(now + RESTART_GRACE);
        } else if was_cut_off && self.until.is_some() {
            self.until = Some(now + OUTAGE_GRACE);
        }
        self.until.take_if(|until| now >= *until);
        self.until.is_some()
    }
}

/// The live workers that use another SQLite file than this one does. Both would decide every approval.
pub fn rivals<'a>(table: &'a Table, own: &'a Heartbeat) -> impl Iterator<Item = &'a Heard> {
    table.workers().filter(|worker| {
        let files = worker.heartbeat.store.as_ref().zip(own.store.as_ref());
        worker.is_live() && files.is_some_and(|(theirs, ours)| theirs != ours)
    })
}

/// The rival that this worker must give way to: one that started earlier, and that it has heard itself. A heartbeat from
/// before its own start may be the last of a worker that it replaces.
pub fn prevailing_rival<'a>(table: &'a Table, own: &'a Heartbeat) -> Option<&'a Heartbeat> {
    let witnessed = rivals(table, own).filter(|rival| rival.is_witnessed);
    witnessed.map(|rival| &rival.heartbeat).find(|rival| {
        let is_earlier = (rival.started, &rival.id) < (own.started, &own.id);
        is_earlier && rival.role != Role::Stopping
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is the second, the worker's own generation, the current one, and whether it was cut off before.
    fn stands_by(looks: &[(u64, &str, &str, bool)]) -> Vec<bool> {
        let start = Instant::now();
        let mut standby = Standby::default();
        let look = |&(second, own, current, was_cut_off): &(u64, &str, &str, bool)| {
            if was_cut_off {
                standby.note_cut_off();
            }
            standby.update(own, Some(current), start + Duration::from_secs(second))
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn an_old_worker_takes_over_only_once_the_newer_ones_have_stayed_away() {
        let looks = [
            (0, "old", "old", false),
            (1, "old", "new", false),
            (4, "old", "old", false),
            (5, "old", "old", false),
        ];
        assert_eq!(stands_by(&looks), [false, true, true, false]);
    }

    #[test]
    fn being_the_first_back_after_an_outage_makes_no_old_config_current() {
        let looks = [
            (0, "old", "new", false),
            (60, "old", "old", true),
            (90, "old", "old", false),
            (95, "old", "old", false),
        ];
        assert_eq!(stands_by(&looks), [true, true, true, false]);
    }

    #[test]
    fn a_worker_that_is_reloaded_to_the_current_config_works_at_once() {
        let looks = [
            (0, "old", "new", false),
            (1, "new", "new", false),
            (9, "new", "new", true),
        ];
        assert_eq!(stands_by(&looks), [true, false, false]);
    }
}
