//! Tells a failing sink from failing events.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eventfan_core::Backoff;

use super::tries::{Moment, Tries};

/// With no success between them, this many fresh deliveries are tried and parked. They may be a run of bad events.
pub const ALLOWANCE: usize = 2000;
/// With no more failing keys than this, a long run of their events says nothing about the sink.
const FEW_KEYS: usize = 4;
/// In each `retry_for`, this many deliveries may end with no success to show that the sink works.
const UNPROVEN_ENDINGS: usize = 3;

/// Each answer such as 429 or 503 adds one to the strain, and each success takes one off.
const SLOWING_STRAIN: u32 = 16;
/// The time between the calls of a strained sink. A run of 1,000 bad events still passes in half a minute.
const SLOWED_INTERVAL: Duration = Duration::from_millis(25);

const PROBES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(10),
};
/// For a delivery that may have met an outage, and should follow soon when that ends.
pub const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(30),
};
const RETRIES_OF_OWN_FAULT: Backoff = Backoff {
    longest: Duration::from_secs(600),
    ..RETRIES
};

pub struct Health {
    /// Some delivery has spent its budget, and cannot end until another succeeds.
    pub wants_success: bool,
    /// [`ALLOWANCE`], except in the simulation, whose logs are short.
    pub allowance: usize,
    outage: Option<Outage>,
    /// How often the sink has been backed off since its last success.
    back_offs: u32,
    /// Fresh deliveries that have failed since the last success.
    failed_in_run: usize,
    /// Deliveries that have been parked since then.
    parked_in_run: usize,
    /// The keys of those, until they are more than a few. Each delivery with no key counts as one.
    keys_in_run: Vec<Option<u64>>,
    strain: u32,
    last_call_at: Instant,
    calls: u64,
    /// The number of the latest call that succeeded.
    last_success: u64,
    /// The budget clock at each of the latest endings that no success backed.
    unproven_endings: VecDeque<Duration>,
    paused: bool,
    /// The time that counts against retry budgets, as of `clock_read`.
    clock: Duration,
    clock_read: Instant,
    jitter: fastrand::Rng,
}

struct Outage {
    until: Instant,
    is_probing: bool,
    probes: u64,
}

/// What the sink may be sent now.
pub enum Gate {
    Open,
    /// One delivery, to see whether the sink is back. Fresh and failed ones take turns.
    Probe {
        prefers_fresh: bool,
    },
    /// Nothing, until this time or until something changes.
    Closed(Option<Instant>),
}

impl Health {
    pub fn new(seed: u64, now: Instant) -> Self {
        Self {
            wants_success: false,
            allowance: ALLOWANCE,
            outage: None,
            back_offs: 0,
            failed_in_run: 0,
            parked_in_run: 0,
            keys_in_run: Vec::new(),
            strain: 0,
            last_call_at: now,
            calls: 0,
            last_success: 0,
            unproven_endings: VecDeque::new(),
            paused: false,
            clock: Duration::ZERO,
            clock_read: now,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn gate(&self, now: Instant) -> Gate {
        let slowed_until = self.last_call_at + SLOWED_INTERVAL;
        match &self.outage {
            _ if self.paused => Gate::Closed(None),
            None if self.is_strained() && now < slowed_until => Gate::Closed(Some(slowed_until)),
            None => Gate::Open,
            Some(outage) if outage.is_probing => Gate::Closed(None),
            Some(outage) if now < outage.until => Gate::Closed(Some(outage.until)),
            Some(outage) => Gate::Probe {
                prefers_fresh: outage.probes.is_multiple_of(2),
            },
        }
    }

    /// Whether the sink is neither paused nor down.
    pub fn is_up(&self) -> bool {
        !self.paused && self.outage.is_none()
    }

    /// Whether the sink is down, and no probe is under way.
    pub fn awaits_probe(&self) -> bool {
        !self.paused
            && self
                .outage
                .as_ref()
                .is_some_and(|outage| !outage.is_probing)
    }

    /// Whether it has only just failed, and the probe that may clear it has yet to answer.
    pub fn is_merely_suspect(&self) -> bool {
        !self.paused && self.back_offs <= 1
    }

    fn is_strained(&self) -> bool {
        self.strain >= SLOWING_STRAIN
    }

    /// Brings the budget clock up to date. Call it before anything that reads, stops or starts that clock.
    pub fn tick(&mut self, now: Instant) {
        if self.is_up() {
            self.clock += now.saturating_duration_since(self.clock_read);
        }
        self.clock_read = now;
    }

    pub fn moment(&self) -> Moment {
        Moment {
            clock_ms: self.clock.as_millis() as u64,
            calls: self.calls,
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Gives the call's number.
    pub fn begin_call(&mut self, now: Instant) -> u64 {
        if let Some(outage) = &mut self.outage {
            outage.is_probing = true;
            outage.probes += 1;
        }
        self.last_call_at = now;
        self.calls += 1;
        self.calls
    }

    /// Only a probe ends an outage. Calls that were under way when it began say nothing about now.
    pub fn end_probe(&mut self, reached_sink: bool, now: Instant) {
        let Some(outage) = &mut self.outage else {
            return;
        };
        outage.is_probing = false;
        // The probe's own verdict may have pushed the end further off.
        if reached_sink && outage.until <= now {
            self.outage = None;
        }
    }

    pub fn succeeded(&mut self, call: u64) {
        self.last_success = self.last_success.max(call);
        self.wants_success = false;
        self.back_offs = 0;
        self.failed_in_run = 0;
        self.parked_in_run = 0;
        self.keys_in_run.clear();
        self.strain = self.strain.saturating_sub(1);
    }

    /// Whether a call that began after this moment has succeeded.
    pub fn has_succeeded_since(&self, moment: Moment) -> bool {
        self.last_success > moment.calls
    }

    pub fn note_fresh_failure(&mut self) {
        self.failed_in_run += 1;
    }

    pub fn note_parking(&mut self, key: Option<u64>) {
        self.parked_in_run += 1;
        let is_new = key.is_none() || !self.keys_in_run.contains(&key);
        if is_new && self.keys_in_run.len() <= FEW_KEYS {
            self.keys_in_run.push(key);
        }
    }

    pub fn note_strain(&mut self) {
        self.strain = (self.strain + 1).min(2 * SLOWING_STRAIN);
    }

    pub fn may_park(&self) -> bool {
        self.parked_in_run < self.allowance || self.keys_in_run.len() <= FEW_KEYS
    }

    /// Whether so much has failed in a row that the sink is taken to be down, although it answers.
    pub fn has_used_allowance(&self) -> bool {
        self.failed_in_run >= self.allowance || !self.may_park()
    }

    /// The sink is down. A wave of calls that fail together backs it off once.
    pub fn back_off(&mut self, retry_after: Option<Duration>, was_probe: bool, now: Instant) {
        let mut wait = Duration::ZERO;
        if was_probe || self.outage.is_none() {
            // The first probe goes at once, so that one event which looks like an outage costs the others little.
            if self.back_offs > 0 {
                wait = self.with_jitter(PROBES.after_failures(self.back_offs));
            }
            self.back_offs += 1;
        }
        let until = now + Backoff::heeding(wait, retry_after);
        let outage = self.outage.get_or_insert(Outage {
            until,
            is_probing: false,
            probes: 0,
        });
        outage.until = outage.until.max(until);
    }

    /// Takes one of the few endings that need no success, so that a quiet sink's bad events end too.
    pub fn take_unproven_ending(&mut self, budget: Duration) -> bool {
        self.unproven_endings
            .retain(|ended| self.clock - *ended < budget);
        let is_left = self.unproven_endings.len() < UNPROVEN_ENDINGS;
        if is_left {
            self.unproven_endings.push_back(self.clock);
        }
        is_left
    }

    /// How long a delivery waits for its next attempt. It does not sleep through the end of its budget.
    pub fn wait_after(&mut self, tries: &Tries, budget: Duration) -> Duration {
        let backoff = if tries.is_own_fault {
            RETRIES_OF_OWN_FAULT
        } else {
            RETRIES
        };
        let wait = self.with_jitter(backoff.after_failures(tries.attempts));
        match budget.checked_sub(Duration::from_millis(tries.spent_ms)) {
            Some(left) => wait.min(left.max(backoff.first)),
            None => wait.min(budget.max(backoff.first)),
        }
    }

    /// Between half of the wait and all of it, so that deliveries which failed together do not return together.
    fn with_jitter(&mut self, wait: Duration) -> Duration {
        wait.mul_f64(0.5 + self.jitter.f64() / 2.0)
    }
}
