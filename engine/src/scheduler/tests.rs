//! The scheduler's timing, in chosen schedules on virtual time.

mod bench;

use std::iter::repeat_n;
use std::time::Duration;

use eventfan_core::{Basis, Done, Failure, Verdict};

use self::bench::Bench;
use super::checkpoint::MAX_METADATA;
use super::health::ALLOWANCE;
use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn limits() -> Limits {
    Limits {
        concurrency: 8,
        waiting_calls: 0,
        batch: 1,
        linger: Duration::ZERO,
        retry_for: 5 * MINUTE,
        jobs: 10_000,
        bytes: 1 << 30,
        parked: Some(1_000_000),
    }
}

fn done(_: i64) -> Verdict {
    Ok(Done::default())
}

/// A receiver that fails the chosen jobs, and takes the rest.
fn failing(failure: Failure, is_bad: impl Fn(i64) -> bool) -> impl Fn(i64) -> Verdict {
    move |job| {
        if is_bad(job) {
            Err(failure.clone())
        } else {
            done(job)
        }
    }
}

fn server_error() -> Failure {
    Failure::retry("500")
}

fn bad_gateway() -> Failure {
    Failure::unavailable("502").based_on(Basis::Answer)
}

fn throttled(retry_after: Option<Duration>) -> Failure {
    Failure {
        retry_after,
        ..Failure::unavailable("429").based_on(Basis::Throttling)
    }
}

fn unreachable() -> Failure {
    Failure::unavailable("connection refused")
}

/// A sink whose calls take 100 ms, so that it delivers 80 jobs a second.
fn busy_bench(limits: Limits, keys: impl IntoIterator<Item = u64>) -> Bench {
    let mut bench = Bench::new(limits, keys);
    bench.success_takes = 100 * MILLISECOND;
    bench.failure_takes = 100 * MILLISECOND;
    bench
}

#[test]
fn different_keys_of_one_partition_run_in_parallel() {
    let mut bench = busy_bench(limits(), [1, 1, 2, 3, 2, 4]);
    bench.run(MILLISECOND, done);
    let under_way: Vec<_> = bench.calls().flat_map(Call::payloads).collect();
    assert_eq!(under_way, [&0, &2, &3, &5]);
}

#[test]
fn a_failing_event_holds_back_only_its_key_until_its_budget_ends() {
    let mut bench = Bench::new(limits(), [1, 1, 2, 3]);
    let answer = failing(server_error(), |job| job == 0);
    bench.run(4 * MINUTE, &answer);
    assert_eq!(bench.delivered, [2, 3]);
    let committed = Checkpoint {
        parked: 2,
        ..Checkpoint::at(4)
    };
    assert_eq!(bench.scheduler.checkpoint(bench.assignment), committed);

    bench.run(2 * MINUTE, &answer);
    assert_eq!(bench.delivered, [2, 3, 1]);
    assert_eq!(bench.dead, [0]);
    assert!(bench.scheduler.is_idle());
}

#[test]
fn with_one_percent_failing_slowly_the_rest_keep_four_fifths_of_their_rate() {
    for failure in [server_error(), bad_gateway()] {
        let mut bench = busy_bench(limits(), 0..20_000);
        bench.failure_takes = 500 * MILLISECOND;
        bench.run(2 * MINUTE, failing(failure, |job| job % 100 == 0));
        let usual = 80 * 120;
        let delivered = bench.delivered.len();
        assert!(delivered >= usual * 4 / 5, "{delivered} of {usual}");
    }
}

#[test]
fn a_failing_key_with_a_tenth_of_the_traffic_holds_up_no_other() {
    for failure in [server_error(), bad_gateway(), throttled(Some(HOUR))] {
        let keys = (0..5000).map(|job| if job % 10 == 0 { 0 } else { job });
        let mut bench = busy_bench(
            Limits {
                jobs: 100,
                ..limits()
            },
            keys,
        );
        // At the usual rate, they take 56 s.
        bench.run(MINUTE, failing(failure, |job| job % 10 == 0));
        assert_eq!(bench.delivered.len(), 4500);

        bench.run(HOUR + MINUTE, done);
        assert!(bench.delivered[4500..].is_sorted());
        assert_eq!(bench.delivered.len(), 5000);
    }
}

#[test]
fn a_run_of_a_thousand_failing_events_delays_those_behind_by_under_a_minute() {
    for failure in [server_error(), bad_gateway(), throttled(None)] {
        let mut bench = Bench::new(limits(), 0..1100);
        bench.success_takes = 20 * MILLISECOND;
        bench.failure_takes = 20 * MILLISECOND;
        bench.run(MINUTE, failing(failure, |job| job < 1000));
        assert_eq!(bench.delivered.len(), 100);
    }
}

#[test]
fn a_long_run_of_one_failing_key_is_no_outage() {
    let keys = repeat_n(0, ALLOWANCE + 500).chain([1]);
    let mut bench = Bench::new(
        Limits {
            jobs: 300,
            ..limits()
        },
        keys,
    );
    let last = ALLOWANCE as i64 + 500;
    bench.run(MINUTE, failing(bad_gateway(), |job| job < last));
    assert_eq!(bench.delivered, [last]);
}

#[test]
fn probes_get_past_a_window_full_of_failing_keys() {
    let keys = (0..100).map(|job| job % 10).chain([10]);
    let mut bench = Bench::new(
        Limits {
            jobs: 20,
            ..limits()
        },
        keys,
    );
    bench.scheduler.health.allowance = 30;
    bench.run(20 * MINUTE, failing(bad_gateway(), |job| job < 100));
    assert_eq!(bench.delivered, [100]);
}

#[test]
fn an_outage_ends_although_the_window_is_full_behind_a_job_that_is_never_sent() {
    let mut bench = Bench::new(
        Limits {
            jobs: 5,
            ..limits()
        },
        repeat_n(0, 20).chain([1]),
    );
    bench.run(MINUTE, |_| Err(unreachable()));
    let not_sent = Failure::unavailable("its lookup is down").based_on(Basis::NotSent);
    bench.run(MINUTE, failing(not_sent, |job| job < 20));
    assert_eq!(bench.delivered, [20]);
}

#[test]
fn a_payload_that_always_gets_502_becomes_a_dead_letter() {
    let mut bench = Bench::new(limits(), []);
    bench.produce(0..400, SECOND);
    let answer = failing(bad_gateway(), |job| job == 0);
    bench.run(5 * MINUTE - SECOND, &answer);
    assert_eq!(bench.dead, [0; 0]);
    bench.run(10 * SECOND, &answer);
    assert_eq!(bench.dead, [0]);
}

#[test]
fn a_429_never_makes_a_dead_letter() {
    let mut bench = Bench::new(limits(), []);
    bench.produce(0..3600, SECOND);
    bench.run(HOUR, failing(throttled(None), |job| job == 0));
    assert_eq!(bench.delivered.len(), 3599);
    assert_eq!(bench.dead, [0; 0]);
}

#[test]
fn the_wait_after_a_429_does_not_count() {
    let mut bench = Bench::new(limits(), []);
    bench.produce(0..1000, SECOND);
    bench.run(
        MINUTE,
        failing(throttled(Some(10 * MINUTE)), |job| job == 0),
    );
    bench.run(10 * MINUTE, failing(bad_gateway(), |job| job == 0));
    assert_eq!(bench.dead, [0; 0]);
}

#[test]
fn a_key_that_must_wait_an_hour_holds_up_no_retry_of_a_busy_sink() {
    let mut bench = busy_bench(limits(), [0, 0].into_iter().chain(1..10_000));
    bench.run(10 * SECOND, |job| match job {
        0 => Err(throttled(Some(HOUR))),
        2 => Err(server_error()),
        _ => done(job),
    });
    bench.run(MINUTE, done);
    assert!(bench.delivered.contains(&2));
}

#[test]
fn what_fails_beyond_the_allowance_is_parked_after_the_next_success() {
    let mut bench = busy_bench(limits(), 0..100);
    bench.scheduler.health.allowance = 10;
    bench.run(MINUTE, failing(throttled(Some(HOUR)), |job| job < 16));
    assert_eq!(bench.delivered.len(), 84);
    assert_eq!(bench.scheduler.checkpoint(bench.assignment).offset(), 100);
}

#[test]
fn a_sink_that_answers_only_with_failures_parks_its_allowance_and_its_probes() {
    for (failure, keys) in [(server_error(), 8000), (bad_gateway(), 100)] {
        let mut bench = Bench::new(limits(), (0..8000).map(|job| job % keys));
        bench.failure_takes = 100 * MILLISECOND;
        let answer = failing(failure, |_| true);
        bench.run(MINUTE, &answer);
        assert!(bench.scheduler.is_down());
        bench.run(10 * MINUTE, &answer);
        let probes = bench.probes;
        assert!((60..130).contains(&probes), "{probes} probes");
        let parked = bench.ever_parked.len();
        assert!(parked <= ALLOWANCE + probes, "{parked} parked");

        bench.run(2 * MINUTE, done);
        assert_eq!(bench.delivered.len(), 8000);
    }
}

#[test]
fn the_allowance_holds_where_every_key_has_parked_jobs_already() {
    let mut bench = Bench::new(
        Limits {
            jobs: 20,
            ..limits()
        },
        0..10,
    );
    bench.scheduler.health.allowance = 30;
    let answer = failing(bad_gateway(), |job| job != 10);
    bench.run(MINUTE, &answer);
    // One success renews it, as a restart does.
    bench.produce([10], Duration::ZERO);
    bench.run(SECOND, &answer);
    bench.produce((0..1000).map(|job| job % 10), Duration::ZERO);
    bench.run(MINUTE, &answer);
    assert!(bench.scheduler.parked() < 60);
}

#[test]
fn an_unreachable_sink_is_only_probed_and_parks_nothing() {
    let mut bench = Bench::new(limits(), 0..1000);
    bench.run(10 * MINUTE, |_| Err(unreachable()));
    let attempts = bench.attempts.len();
    assert!((60..130).contains(&attempts), "{attempts} attempts");
    bench.run(11 * SECOND, done);
    assert_eq!(bench.delivered.len(), 1000);
    assert!(bench.ever_parked.is_empty());
}

#[test]
fn an_outage_makes_no_dead_letters_but_three_retry_verdicts_in_each_budget() {
    // Half an hour is six budgets, and nothing ends in the first.
    let cases = [
        (unreachable(), 0),
        (bad_gateway(), 0),
        (throttled(None), 0),
        (server_error(), 15),
    ];
    for (failure, dead) in cases {
        let mut bench = Bench::new(limits(), [100]);
        bench.run(SECOND, done);
        bench.produce((0..60).map(|job| job % 20), Duration::ZERO);
        bench.run(30 * MINUTE, |_| Err(failure.clone()));
        bench.run(6 * MINUTE, done);
        assert_eq!(bench.dead.len(), dead, "{failure}");
        assert_eq!(bench.delivered.len(), 61 - dead, "{failure}");
    }
}

#[test]
fn no_job_is_given_up_for_another_in_its_batch() {
    let mut bench = Bench::new(
        Limits {
            batch: 50,
            ..limits()
        },
        0..20,
    );
    bench.fails_whole_batches = true;
    // They come back together, with their budgets spent.
    let failure = Failure {
        retry_after: Some(6 * MINUTE),
        ..bad_gateway()
    };
    bench.run(SECOND, |_| Err(failure.clone()));
    bench.produce(20..420, SECOND);
    bench.run(7 * MINUTE, failing(bad_gateway(), |job| job == 0));
    assert_eq!(bench.dead, [0]);
}

/// A new owner, who finds these jobs parked: each as its offset, mark and key.
fn take_over(checkpoint: Checkpoint, parked: &[(i64, u64, u64)]) -> Bench {
    let mut lot = Lot::default();
    for &(offset, mark, key) in parked {
        let slip = Slip {
            offset,
            mark,
            rank: 0,
            key: Some(key),
            due_ms: 0,
            tries: Default::default(),
        };
        lot.restore(offset, mark, Some(&slip)).unwrap();
    }
    let mut bench = Bench::new(limits(), []);
    bench.scheduler.revoke(bench.assignment);
    bench.assignment = bench.scheduler.assign(&checkpoint, lot, bench.now);
    bench
}

#[test]
fn a_parked_job_waits_for_earlier_records_that_are_read_again_and_is_sent_once() {
    let mut bench = take_over(Checkpoint::at(0), &[(1, 0, 7)]);
    bench.run(SECOND, done);
    bench.produce([7, 7, 7], Duration::ZERO);
    bench.run(MINUTE, done);
    assert_eq!(bench.delivered, [0, 1, 2]);
}

#[test]
fn a_part_that_is_parked_again_while_its_receipt_is_written_stays_ended() {
    // The last owner crashed between the row of the part and the tombstone of the whole.
    let mut bench = take_over(Checkpoint::at(1), &[(0, 1, 1), (0, 2, 2)]);
    while bench.do_chore() {}
    let mut calls = Vec::from_iter(std::iter::from_fn(|| bench.scheduler.next_call(bench.now)));
    calls.sort_by_key(|call| call.tickets[0].job.mark);

    let delivered = vec![Attempted::Verdict(done(0))];
    let mut ended = bench
        .scheduler
        .settle(calls.remove(1), delivered, bench.now);
    let part = Job {
        key: Some(2),
        mark: 2,
        rank: 0,
        payload: 0,
    };
    let replaced = vec![Attempted::Replaced(vec![part])];
    bench.scheduler.settle(calls.remove(0), replaced, bench.now);
    bench.scheduler.release(ended.remove(0).pending);

    bench.run(MINUTE, done);
    assert_eq!(bench.attempts, []);
    assert!(bench.scheduler.is_idle());
}

#[test]
fn successors_inherit_the_clock_until_their_key_succeeds_but_each_is_tried() {
    let mut bench = Bench::new(limits(), repeat_n(0, 12));
    bench.produce(1..700, SECOND);
    let answer = failing(bad_gateway(), |job| job < 10 || job == 11);
    bench.run(6 * MINUTE, &answer);
    assert_eq!(bench.dead, Vec::from_iter(0..10));
    assert!((1..=10).all(|job| bench.attempts_at(job).len() == 1));
    assert!(bench.delivered.contains(&10));

    bench.run(5 * MINUTE, &answer);
    assert_eq!(bench.dead[10..], [11]);
}

#[test]
fn retries_get_at_most_a_quarter_of_the_slots_while_fresh_jobs_wait() {
    let mut bench = busy_bench(
        Limits {
            concurrency: 16,
            ..limits()
        },
        0..10_000,
    );
    bench.failure_takes = SECOND;
    let answer = failing(server_error(), |job| job < 400 && job % 2 == 0);
    let mut most = 0;
    for _ in 0..400 {
        bench.run(100 * MILLISECOND, &answer);
        most = most.max(bench.calls().filter(|call| call.is_retry).count());
    }
    assert!((1..=4).contains(&most), "{most} slots");
}

#[test]
fn an_event_that_always_looks_like_an_outage_cannot_stop_the_sink() {
    let mut bench = Bench::new(limits(), 0..1000);
    bench.run(SECOND, failing(unreachable(), |job| job == 0));
    assert_eq!(bench.delivered.len(), 999);
}

#[test]
fn a_replay_parks_nothing_and_ends_however_many_fail() {
    let replay = Limits {
        parked: None,
        retry_for: 10 * SECOND,
        ..limits()
    };
    let mut bench = Bench::new(replay, 0..2500);
    bench.run(MINUTE, |_| Err(server_error()));
    assert_eq!(bench.dead.len(), 2500);
    assert!(bench.ever_parked.is_empty());
}

#[test]
fn the_retry_after_of_an_outage_holds_back_the_whole_sink() {
    let mut bench = Bench::new(
        Limits {
            concurrency: 1,
            ..limits()
        },
        0..5,
    );
    let failure = Failure {
        retry_after: Some(2 * MINUTE),
        ..unreachable()
    };
    bench.run(SECOND, |_| Err(failure.clone()));
    bench.run(3 * MINUTE, done);
    assert_eq!(bench.attempts[1].0, 2 * MINUTE);
    assert_eq!(bench.delivered.len(), 5);
}

#[test]
fn the_rate_is_kept() {
    for (batch, expected) in [(1, 1000), (5000, 996)] {
        let interval = Some(10 * MILLISECOND);
        let linger = 50 * MILLISECOND;
        let mut bench = Bench::new(
            Limits {
                batch,
                linger,
                ..limits()
            },
            0..2000,
        );
        bench
            .scheduler
            .share_pace(crate::pace::Pace::new(interval, bench.now));
        bench.run(10 * SECOND, done);
        assert_eq!(bench.delivered.len(), expected);
    }
}

#[test]
fn only_a_batch_that_is_not_full_lingers() {
    let linger = 50 * MILLISECOND;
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
        let checkpoint = bench.scheduler.checkpoint(bench.assignment);
        assert!(checkpoint.fits(), "seed {seed}");
        assert!(checkpoint.encode().len() <= MAX_METADATA, "seed {seed}");
        let least = if seed == 0 { 3000 } else { 300 };
        assert!(checkpoint.unfinished.len() > least, "seed {seed}");
    }
}
