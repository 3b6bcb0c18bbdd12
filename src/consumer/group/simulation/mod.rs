//! Two members, their sinks and clients, a group and a broker on virtual time, in seeded random schedules.
//!
//! - `log` and `cluster` stand in for Kafka, `reader` for its client, and `receiver` for what a sink calls.
//! - `worker` runs a member as `GroupConsumer` does, and `outlet` runs a scheduler as the dispatcher does.
//! - `world` has the workers and what is `outside` them, `faults` disturbs it, and `promises` has the checks.
//!
//! `EVENTFAN_SEEDS=17..18` runs one schedule again, and `EVENTFAN_SEEDS=0..5000` searches further.

mod cluster;
mod faults;
mod log;
mod outlet;
mod outside;
mod promises;
mod reader;
mod receiver;
mod setup;
mod tally;
mod worker;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use self::receiver::{Condition, TROUBLES};
use self::setup::Setup;
use self::tally::Tally;
use self::world::World;

const SEEDS: Range<u64> = 0..60;
const STORM: Duration = Duration::from_secs(30);

#[test]
fn every_schedule_keeps_the_promises() {
    let mut tally = Tally::default();
    let mut failed = Vec::new();
    for seed in seeds() {
        let mut world = World::new(Setup::random(seed));
        if catch_unwind(AssertUnwindSafe(|| run_schedule(&mut world))).is_err() {
            eprintln!("seed {seed} failed {}", world.describe());
            failed.push(seed);
        }
        tally.add(&world.outside.tally);
    }
    println!("{tally:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds() == SEEDS {
        tally.check_that_everything_happened();
    }
}

#[test]
fn sinks_in_trouble_slow_no_other() {
    for (seed, trouble) in (0..).zip(TROUBLES) {
        let usual = time_for_backlog(seed, Condition::Healthy);
        let taken = time_for_backlog(seed, trouble);
        println!("beside {trouble:?} sinks: {taken:?}, and otherwise {usual:?}");
        assert!(taken <= usual.mul_f64(1.25), "{trouble:?}: {taken:?}");
    }
}

#[test]
fn level_sinks_share_each_fetch_under_a_backlog() {
    for (sinks, keys) in [(2, 50), (4, 6), (8, 50)] {
        let mut world = World::new(Setup {
            keys,
            ..Setup::calm(0, sinks)
        });
        let fetches = world.fetches_for_each_record(|world| world.produce_backlog(1000));
        println!("{sinks} sinks: each record is fetched {fetches:.2} times");
        assert!(fetches <= 1.1, "{sinks} sinks: {fetches}");
    }
}

/// With the dispatcher's own window, a partition fills its commit's room before the sink fills the window.
#[test]
fn level_sinks_share_each_fetch_with_windows_of_full_size() {
    let mut world = World::new(Setup {
        window: 10_000,
        concurrency: 100,
        keys: 1000,
        ..Setup::calm(0, 3)
    });
    let fetches = world.fetches_for_each_record(|world| world.produce_backlog(20_000));
    println!("3 sinks with full windows: each record is fetched {fetches:.2} times");
    assert!(fetches <= 1.1, "{fetches}");
}

fn run_schedule(world: &mut World) {
    while world.outside.elapsed() < STORM {
        world.disturb();
        world.step();
    }

    world.calm_down();
    let healthy = world.trouble_some_sinks();
    world.produce_backlog(2 * world.outside.setup.window);
    world.run_until("a sink in trouble holds up no other", |world| {
        healthy.iter().all(|sink| world.has_finished(*sink))
    });

    world.calm_down();
    world.run_until("every sink catches up", World::have_all_finished);
    world.run_until("every sink rejoins", World::are_all_attached);

    let fetches = world.fetches_for_each_record(World::produce_trickle);
    assert_eq!(fetches, 1.0, "a record is read once");
    world.run_until("each copy follows its position", World::are_copies_current);
}

/// How long one healthy sink takes, while three others are in this condition.
fn time_for_backlog(seed: u64, others: Condition) -> Duration {
    let mut world = World::new(Setup::calm(seed, 4));
    for receiver in &mut world.outside.receivers[1..] {
        receiver.condition = others;
    }
    world.produce_backlog(600);
    world.run_until("the healthy sink finishes", |world| world.has_finished(0));
    world.outside.elapsed()
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("EVENTFAN_SEEDS") else {
        return SEEDS;
    };
    let (from, to) = text.split_once("..").expect("a range such as 0..100");
    from.parse().unwrap()..to.parse().unwrap()
}
