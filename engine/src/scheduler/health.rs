//! Tells a failing sink from failing events.

use std::time::{Duration, Instant};

use eventfan_core::Backoff;

/// With this many deliveries failing and none succeeding, the fault is taken to be the sink's.
const SEVERAL: usize = 3;
const PROBES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(10),
};
const RETRIES: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(30),
};

pub struct Health {
    outage: Option<Outage>,
    /// Probes that have failed since the last success.
    failed_probes: u32,
    /// Numbers the runs of failures, so that a delivery can tell whether it has failed in this one.
    run: u64,
    /// Different deliveries that have failed in it.
    failing: usize,
    paused: bool,
    /// The time that counts against retry budgets, as of `clock_read`.
    clock: Duration,
    clock_read: Instant,
    jitter: fastrand::Rng,
}

struct Outage {
    until: Instant,
    probing: bool,
}

/// What the sink may be sent now.
pub enum Gate {
    Open,
    /// One delivery, to see whether the sink is back.
    Probe,
    /// Nothing, until this time or until something changes.
    Closed(Option<Instant>),
}

/// One delivery's failures.
#[derive(Default)]
pub struct Failures {
    /// The budget clock at the first one that was the delivery's own.
    first: Option<Duration>,
    /// `Health::run` at the latest one.
    latest: Option<u64>,
}

impl Health {
    pub fn new(seed: u64, now: Instant) -> Self {
        let jitter = fastrand::Rng::with_seed(seed);
        Self {
            outage: None,
            failed_probes: 0,
            run: 0,
            failing: 0,
            paused: false,
            clock: Duration::ZERO,
            clock_read: now,
            jitter,
        }
    }

    pub fn gate(&self, now: Instant) -> Gate {
        match &self.outage {
            _ if self.paused => Gate::Closed(None),
            None => Gate::Open,
            Some(outage) if outage.probing => Gate::Closed(None),
            Some(outage) if now < outage.until => Gate::Closed(Some(outage.until)),
            Some(_) => Gate::Probe,
        }
    }

    /// Brings the budget clock up to date. Call it before anything that can stop or start that clock.
    pub fn tick(&mut self, now: Instant) {
        if !self.paused && self.outage.is_none() && self.failing < SEVERAL {
            self.clock += now.saturating_duration_since(self.clock_read);
        }
        self.clock_read = now;
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub fn begin_probe(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.probing = true;
        }
    }

    /// Only a probe ends an outage. Calls that were under way when it began say nothing about now.
    pub fn end_probe(&mut self, reached_sink: bool, now: Instant) {
        let Some(outage) = &mut self.outage else {
            return;
        };
        outage.probing = false;
        // The probe's own verdict may have pushed the end further off.
        if reached_sink && outage.until <= now {
            self.outage = None;
        }
    }

    pub fn succeeded(&mut self) {
        self.failed_probes = 0;
        self.count_afresh();
    }

    pub fn count_afresh(&mut self) {
        self.run += 1;
        self.failing = 0;
    }

    /// The sink is unavailable. A wave of calls that fail together backs it off once.
    pub fn back_off(&mut self, retry_after: Option<Duration>, was_probe: bool, now: Instant) {
        let mut wait = Duration::ZERO;
        if was_probe || self.outage.is_none() {
            self.failed_probes += 1;
            wait = self.with_jitter(PROBES.after_failures(self.failed_probes));
        }
        let until = now + Backoff::heeding(wait, retry_after);
        let outage = self.outage.get_or_insert(Outage {
            until,
            probing: false,
        });
        outage.until = outage.until.max(until);
    }

    /// Notes a failure that may be the delivery's own, and says whether its budget is spent.
    pub fn charge(&mut self, failures: &mut Failures, budget: Duration) -> bool {
        if failures.latest.replace(self.run) != Some(self.run) {
            self.failing += 1;
        }
        self.clock - *failures.first.get_or_insert(self.clock) >= budget
    }

    /// When a delivery that has failed this often is next tried.
    pub fn retry_at(
        &mut self,
        attempts: u32,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> Instant {
        let wait = self.with_jitter(RETRIES.after_failures(attempts));
        now + Backoff::heeding(wait, retry_after)
    }

    /// Between half of the wait and all of it, so that deliveries which failed together do not return together.
    fn with_jitter(&mut self, wait: Duration) -> Duration {
        wait.mul_f64(0.5 + self.jitter.f64() / 2.0)
    }
}
