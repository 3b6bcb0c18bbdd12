//! The scheduler's timing, in chosen schedules on virtual time.

use eventfan_core::{Done, Failure, Verdict};

use super::checkpoint::MAX_METADATA;
use super::*;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

struct Bench {
    scheduler: Scheduler<i64>,
    assignment: AssignmentId,
    start: Instant,
    now: Instant,
    /// When each job was attempted.
    attempts: Vec<(Duration, i64)>,
    delivered: Vec<i64>,
    dead: Vec<i64>,
}

fn limits() -> Limits {
    Limits {
        concurrency: 8,
        batch: 1,
        linger: Duration::ZERO,
        interval: None,
        retry_for: 5 * MINUTE,
        jobs: 100_000,
        bytes: 1 << 30,
    }
}

impl Bench {
    /// Job `n` lies at offset `n`, and has the `n`th key.
    fn new(limits: Limits, keys: impl IntoIterator<Item = u64>) -> Self {
        let now = Instant::now();
        let mut scheduler = Scheduler::new(limits, 1, now);
        let assignment = scheduler.assign(&Checkpoint::at(0));
        let mut bench = Self {
            scheduler,
            assignment,
            start: now,
            now,
            attempts: Vec::new(),
            delivered: Vec::new(),
            dead: Vec::new(),
        };
        keys.into_iter()
            .zip(0..)
            .for_each(|(key, offset)| bench.admit(offset, key));
        bench
    }

    fn admit(&mut self, offset: i64, key: u64) {
        let job = Job {
            key: Some(key),
            mark: 0,
            payload: offset,
        };
        self.scheduler.admit(
            self.assignment,
            RecordInfo {
                offset,
                bytes: 1,
                time: None,
            },
            [job],
        );
    }

    fn run(&mut self, duration: Duration, answer: impl Fn(i64) -> Verdict) {
        let end = self.now + duration;
        while self.now < end {
            let Some(call) = self.scheduler.next_call(self.now) else {
                self.now = self.scheduler.wake_at(self.now).unwrap_or(end).min(end);
                continue;
            };
            self.attempts
                .extend(call.payloads().map(|job| (self.now - self.start, *job)));
            let outcomes = call
                .payloads()
                .map(|job| Attempted::Verdict(answer(*job)))
                .collect();
            for ended in self.scheduler.settle(call, outcomes, self.now) {
                if ended.verdict.is_ok() {
                    &mut self.delivered
                } else {
                    &mut self.dead
                }
                .push(ended.payload);
                self.scheduler.release(ended.pending);
            }
        }
    }
}

fn done(_: i64) -> Verdict {
    Ok(Done::default())
}

#[test]
fn different_keys_of_one_partition_run_in_parallel() {
    let mut bench = Bench::new(limits(), [1, 1, 2, 3, 2, 4]);
    let calls: Vec<_> = std::iter::from_fn(|| bench.scheduler.next_call(bench.now)).collect();
    assert_eq!(
        calls.iter().flat_map(Call::payloads).collect::<Vec<_>>(),
        [&0, &2, &3, &5]
    );
}

#[test]
fn a_failing_event_holds_back_only_its_key_until_its_budget_ends() {
    let mut bench = Bench::new(limits(), [1, 1, 2, 3]);
    let answer = |job| {
        if job == 0 {
            Err(Failure::retry("500"))
        } else {
            done(job)
        }
    };
    bench.run(4 * MINUTE, answer);
    assert_eq!((&bench.delivered, &bench.dead), (&vec![2, 3], &vec![]));
    assert_eq!(
        bench
            .scheduler
            .offsets(bench.assignment)
            .checkpoint()
            .unfinished,
        [0, 1]
    );
    bench.run(2 * MINUTE, answer);
    assert_eq!((bench.delivered, bench.dead), (vec![2, 3, 1], vec![0]));
}

#[test]
fn no_outage_drains_events_into_the_dead_letters() {
    for failure in [Failure::retry("500"), Failure::unavailable("503")] {
        let mut bench = Bench::new(limits(), 0..20);
        bench.run(600 * MINUTE, |_| Err(failure.clone()));
        bench.run(MINUTE, done);
        assert_eq!(
            (bench.delivered.len(), bench.dead.len()),
            (20, 0),
            "{failure}"
        );
    }
}

#[test]
fn an_unavailable_sink_is_only_probed() {
    let mut bench = Bench::new(limits(), 0..1000);
    bench.run(10 * MINUTE, |_| Err(Failure::unavailable("503")));
    assert!(
        (60..130).contains(&bench.attempts.len()),
        "{} attempts",
        bench.attempts.len()
    );
}

#[test]
fn an_event_that_always_looks_like_an_outage_cannot_stop_the_sink() {
    let mut bench = Bench::new(limits(), 0..1000);
    bench.run(Duration::from_secs(1), |job| {
        if job == 0 {
            Err(Failure::unavailable("502"))
        } else {
            done(job)
        }
    });
    assert_eq!(bench.delivered.len(), 999);
}

#[test]
fn retry_after_holds_back_the_whole_sink() {
    let mut bench = Bench::new(limits(), 0..5);
    bench.run(Duration::from_secs(1), |_| {
        Err(Failure {
            retry_after: Some(2 * MINUTE),
            ..Failure::unavailable("429")
        })
    });
    bench.run(3 * MINUTE, done);
    assert_eq!(
        (bench.attempts[1].0, bench.delivered.len()),
        (2 * MINUTE, 5)
    );
}

#[test]
fn the_rate_is_kept() {
    for (batch, expected) in [(1, 1000), (5000, 996)] {
        let interval = Some(Duration::from_millis(10));
        let linger = Duration::from_millis(50);
        let mut bench = Bench::new(
            Limits {
                interval,
                batch,
                linger,
                ..limits()
            },
            0..2000,
        );
        bench.run(Duration::from_secs(10), done);
        assert_eq!(bench.delivered.len(), expected);
    }
}

#[test]
fn only_a_batch_that_is_not_full_lingers() {
    let linger = Duration::from_millis(50);
    let mut bench = Bench::new(
        Limits {
            batch: 2,
            linger,
            ..limits()
        },
        0..3,
    );
    bench.run(MINUTE, done);
    assert_eq!(
        bench.attempts,
        [(Duration::ZERO, 0), (Duration::ZERO, 1), (linger, 2)]
    );
}

#[test]
fn a_paused_sink_is_sent_nothing() {
    let mut bench = Bench::new(limits(), 0..3);
    bench.scheduler.set_paused(true, bench.now);
    bench.run(MINUTE, done);
    assert_eq!(bench.attempts, []);
    bench.scheduler.set_paused(false, bench.now);
    bench.run(MINUTE, done);
    assert_eq!(bench.delivered, [0, 1, 2]);
}

#[test]
fn a_full_window_fits_the_brokers_metadata_however_its_offsets_lie() {
    for seed in 0..40 {
        let mut bench = Bench::new(limits(), []);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut offset = random.i64(0..1 << 60);
        while bench.scheduler.fullness(bench.assignment) < 1.0 {
            offset += if random.u8(..4) == 0 {
                1
            } else {
                random.i64(1..2 << seed)
            };
            bench.admit(offset, 0);
        }
        let checkpoint = bench.scheduler.offsets(bench.assignment).checkpoint();
        assert!(
            checkpoint.fits() && checkpoint.encode().len() <= MAX_METADATA,
            "seed {seed}"
        );
        assert!(
            checkpoint.unfinished.len() > if seed == 0 { 3000 } else { 300 },
            "seed {seed}"
        );
    }
}
