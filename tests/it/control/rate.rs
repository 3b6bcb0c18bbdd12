//! A sink's `rate` holds for the deployment.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{typed, until_shared};
use crate::delivery::hook;
use crate::support::*;

const RATE: usize = 20;
/// Long enough that a hiccup of this machine, which bunches up arrivals, does not count.
const WINDOW: Duration = Duration::from_secs(5);
/// The rate may fall short for this long when a worker comes or goes.
const SETTLING: Duration = Duration::from_secs(5);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn the_rate_is_kept_and_used_while_workers_come_and_go() {
    let (endpoint, arrivals) = Arrivals::endpoint().await;
    let site = Site::new(Cluster::real(), 6).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, &format!("rate = {RATE}"))));
    site.produce(typed("order", 0..12_000)).await;
    let allowed = RATE * WINDOW.as_secs() as usize;
    let is_used_soon_after = async |what: &str, change: Instant| {
        sleep((change + SETTLING + WINDOW).saturating_duration_since(Instant::now())).await;
        let count = arrivals.within(change + SETTLING, WINDOW);
        let first = arrivals.within(change, SETTLING);
        println!("{what}: {first} calls in the first 5 s, and {count} in the next, of {allowed}");
        assert!(count >= allowed * 8 / 10, "{count} calls after {what}");
    };

    let (_first, _) = start(&site).await;
    let (mut second, _) = start(&site).await;
    until_shared(&site, 2, 6).await;
    let (mut third, _) = start(&site).await;
    is_used_soon_after("a start", Instant::now()).await;
    until_shared(&site, 3, 6).await;
    third.end("KILL").await;
    is_used_soon_after("a crash", Instant::now()).await;
    let stopping = Instant::now();
    assert!(second.end("TERM").await.success());
    is_used_soon_after("a stop", stopping).await;

    let most = arrivals.most_in(WINDOW);
    println!(
        "at most {most} in 5 s, and {} in 1 s",
        arrivals.most_in(Duration::from_secs(1))
    );
    assert!(most <= allowed * 11 / 10, "{most} calls in 5 s");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn a_slow_rate_holds_when_workers_join_and_restart() {
    let (endpoint, arrivals) = Arrivals::endpoint().await;
    let site = Site::new(Cluster::real(), 4).await;
    site.configure(&(SERVER.to_owned() + &hook(&endpoint, "rate = '10/m'")));
    site.produce(typed("order", 0..100)).await;
    let (mut first, _) = start(&site).await;
    until("the first call", || endpoint.accepted_count() == 1).await;
    assert!(first.end("TERM").await.success());
    let _workers = [start(&site).await, start(&site).await, start(&site).await];
    until("more calls", || endpoint.accepted_count() >= 4).await;
    assert_eq!(arrivals.most_in(Duration::from_secs(4)), 1);
}
