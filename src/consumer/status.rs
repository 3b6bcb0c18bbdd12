//! Tells each sink's status how it stands on this worker.

use eventfan_engine::{Dispatcher, State};

use super::group::Member;
use super::plan::Plan;

pub fn publish(member: &Member, dispatcher: &mut Dispatcher, plan: &Plan) {
    dispatcher.publish_counts();
    for (place, sink) in dispatcher.router.sinks.iter().enumerate() {
        let scheduler = &dispatcher.schedulers[place];
        let mut status = sink.status.now.lock();
        status.state = if plan.topics[place].is_empty() && !plan.lacks_start[place] {
            State::Idle
        } else if sink.is_paused() {
            State::Paused
        } else if dispatcher.trouble_of(place).is_some() {
            State::Failing
        } else if plan.lacks_start[place] {
            State::Waiting
        } else {
            State::Running
        };
        let seated = || {
            member.partitions().filter_map(|state| {
                Some((
                    state,
                    scheduler.offsets(state.seats[place].as_ref()?.assignment),
                ))
            })
        };
        status.finished = seated()
            .map(|(state, offsets)| (state.partition.clone(), offsets.finished()))
            .collect();
        status.oldest = seated()
            .filter_map(|(_, offsets)| offsets.oldest_time())
            .min();
        status.detached = seated()
            .filter(|(state, _)| state.is_detached(place))
            .count();
        status.parked = scheduler.parked();
    }
}

/// The worker no longer runs these sinks.
pub fn withdraw(dispatcher: &Dispatcher) {
    for sink in &dispatcher.router.sinks {
        let mut status = sink.status.now.lock();
        status.state = State::Idle;
        status.finished.clear();
        status.oldest = None;
        status.detached = 0;
        status.parked = 0;
    }
}
