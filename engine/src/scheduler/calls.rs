//! Which jobs go next, and when.

use std::time::Instant;

use super::health::Gate;
use super::job::{Call, Ticket};
use super::queues::Scheduler;

/// While fresh jobs wait, retries get one in this many of the slots and of the calls.
const RETRY_SHARE: usize = 8;
/// Otherwise they get one in this many of the slots. Retries that hang must leave room for the next fresh job.
const IDLE_RETRY_SHARE: usize = 2;

/// The queue that a call's jobs come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Ready,
    Retries,
}

impl<T> Scheduler<T> {
    /// Whether to get a slot and ask for the [`next_call`](Self::next_call).
    pub fn has_call_due(&mut self, now: Instant) -> bool {
        while let Some(due) = self
            .waiting
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            self.retries.push_back(due.remove());
        }
        if self.ready.is_empty() {
            self.gathering_since = None;
        } else {
            self.gathering_since.get_or_insert(now);
        }
        self.next_source(now).is_some_and(|(_, time)| time <= now)
    }

    /// The next call to make, if one is due.
    pub fn next_call(&mut self, now: Instant) -> Option<Call<T>> {
        while self.has_call_due(now) {
            let (source, _) = self.next_source(now)?;
            let is_probe = !self.health.is_up();
            let tickets = self.take_batch(source, is_probe, now);
            // Jobs that only the rate held back have lingered already.
            if tickets.len() == self.limits.batch || self.ready.is_empty() {
                self.gathering_since = None;
            }
            if tickets.is_empty() {
                continue;
            }
            let is_retry = source == Source::Retries;
            self.calls += 1;
            self.retry_calls += usize::from(is_retry);
            self.fresh_calls_in_a_row = if is_retry {
                0
            } else {
                self.fresh_calls_in_a_row + 1
            };
            return Some(Call {
                tickets,
                number: self.health.begin_call(now),
                began: now,
                is_probe,
                is_retry,
            });
        }
        None
    }

    /// When a call may next be due, with nothing else changed.
    pub fn next_call_at(&self, now: Instant) -> Option<Instant> {
        let queued = self.next_source(now).map(|(_, time)| time);
        let waiting = self.waiting.first_key_value().map(|((due, _), _)| *due);
        queued.into_iter().chain(waiting).min()
    }

    /// The queue whose turn it is, and when its jobs may go.
    fn next_source(&self, now: Instant) -> Option<(Source, Instant)> {
        let has_fresh = !self.ready.is_empty();
        let has_retries = !self.retries.is_empty();
        if !(has_fresh || has_retries) || !self.has_free_slot() {
            return None;
        }
        let (source, time) = match self.health.gate(now) {
            Gate::Closed(until) => (Source::Ready, until?),
            Gate::Probe { prefers_fresh } if has_fresh && (prefers_fresh || !has_retries) => {
                (Source::Ready, now)
            }
            Gate::Probe { .. } => (Source::Retries, now),
            Gate::Open if has_retries && self.is_turn_of_retries() => (Source::Retries, now),
            Gate::Open if !has_fresh => return None,
            Gate::Open if self.ready.len() >= self.batch_for(self.ready.front()?) => {
                (Source::Ready, now)
            }
            Gate::Open => (
                Source::Ready,
                self.gathering_since.unwrap_or(now) + self.limits.linger,
            ),
        };
        Some((source, time.max(self.next_turn(now))))
    }

    fn next_turn(&self, now: Instant) -> Instant {
        self.pace.next_turn(now).max(self.own_pace.next_turn(now))
    }

    /// For a job that sent nothing.
    pub(super) fn give_turn_back(&self) {
        self.pace.give_back();
        self.own_pace.give_back();
    }

    fn is_turn_of_retries(&self) -> bool {
        let slots = |share: usize| (self.limits.concurrency / share).max(1);
        if self.ready.is_empty() {
            return self.retry_calls < slots(IDLE_RETRY_SHARE);
        }
        self.retry_calls < slots(RETRY_SHARE) && self.fresh_calls_in_a_row + 1 >= RETRY_SHARE
    }

    fn batch_for(&self, ticket: &Ticket<T>) -> usize {
        self.limits.batch.min(ticket.largest_call)
    }

    /// It may be empty, if all that the queue held was of partitions that are draining.
    fn take_batch(&mut self, source: Source, is_probe: bool, now: Instant) -> Vec<Box<Ticket<T>>> {
        let mut tickets = Vec::new();
        let mut most = if is_probe { 1 } else { self.limits.batch };
        while tickets.len() < most && self.next_turn(now) <= now {
            let queue = match source {
                Source::Ready => &mut self.ready,
                Source::Retries => &mut self.retries,
            };
            // The newest job is the likeliest to lie beyond a run of bad events.
            let next = if is_probe && source == Source::Ready {
                queue.pop_back()
            } else {
                queue.pop_front()
            };
            let Some(mut ticket) = next else { break };
            if ticket.largest_call <= tickets.len() {
                queue.push_front(ticket);
                break;
            }
            let partition = self.partition(ticket.assignment);
            if let Some(held_back) = &mut partition.frozen {
                held_back.push_back(ticket);
                continue;
            }
            partition.busy += 1;
            most = most.min(ticket.largest_call);
            ticket.tries.attempts += 1;
            self.pace.take(now);
            self.own_pace.take(now);
            tickets.push(ticket);
        }
        tickets
    }
}
