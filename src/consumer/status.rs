//! Tells each sink's status how it stands on this worker.

use std::time::Instant;

use anyhow::Result;
use eventfan_engine::{Dispatcher, State};

use super::group::Member;
use super::plan::Plan;

pub fn publish(member: &Member, dispatcher: &mut Dispatcher, plan: &Plan, now: Instant) {
    dispatcher.publish_counts();
    for (place, sink) in dispatcher.router.sinks.iter().enumerate() {
        let scheduler = &dispatcher.schedulers[place];
        let planned = &plan.sinks[place];
        let mut status = sink.status.now.lock();
        status.trouble = dispatcher.trouble_of(place, now);
        status.state = if planned.outline.topics.is_empty() {
            State::Idle
        } else if sink.is_paused() {
            State::Paused
        } else if status.trouble.is_some() {
            State::Failing
        } else if planned.lacks_start() {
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
        status.has_work = !scheduler.is_idle();
    }
}

/// Gives up skipped deliveries that are parked. Once none is left, a sink's skip counts as carried out here.
pub fn see_to_skips(member: &Member, dispatcher: &mut Dispatcher, plan: &Plan) -> Result<()> {
    for (place, sink) in plan.sinks.iter().enumerate() {
        let mut is_done = member.is_steady();
        for state in member.partitions() {
            if let Some(seat) = &state.seats[place] {
                is_done &= !dispatcher.give_up_skipped(place, seat.assignment, &state.partition)?;
            }
        }
        let status = &dispatcher.router.sinks[place].status;
        status.now.lock().skip = sink.skip.filter(|_| is_done);
    }
    Ok(())
}

/// The group has given the worker an assignment, even if an empty one.
pub fn note_joined(dispatcher: &Dispatcher) {
    for sink in &dispatcher.router.sinks {
        sink.status.now.lock().is_member = true;
    }
}

/// The worker holds none of these sinks' partitions any more.
pub fn withdraw(dispatcher: &Dispatcher) {
    for sink in &dispatcher.router.sinks {
        let mut status = sink.status.now.lock();
        status.state = State::Idle;
        status.is_member = false;
        status.trouble = None;
        status.has_work = false;
        status.finished.clear();
        status.oldest = None;
        status.detached = 0;
        status.parked = 0;
    }
}
