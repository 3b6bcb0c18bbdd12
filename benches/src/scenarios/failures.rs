//! What failing events and sinks cost the healthy ones.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::StatusCode;

use super::Deployment;
use crate::events::{ALL, Feed};
use crate::options::Options;
use crate::process::Process;
use crate::receivers::Refusal;
use crate::report::{Report, percentile};
use crate::rig::{Sink, Store};

const USUAL: Feed = Feed::USUAL;

impl Deployment<'_> {
    /// Waits until the webhook has all events below this number that it does not refuse.
    async fn await_healthy(&self, worker: &mut Process, events: u64) -> Result<u64> {
        let refusal = self.rig.receivers.refusal();
        let is_refused = |number: &u64| refusal.is_some_and(|refusal| (refusal.applies)(*number));
        let healthy = events - (0..events).filter(is_refused).count() as u64;
        let arrived = async || Ok(self.rig.tally(Sink::Webhook).distinct());
        worker.reach(healthy, arrived).await?;
        Ok(healthy)
    }

    /// A figure about the sink `hook` from the worker's metrics.
    async fn metric(&self, name: &str) -> Result<u64> {
        let start = format!("eventfan_{name}{{sink=\"hook\"}} ");
        let metrics = self.get("/metrics").await?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(&start));
        Ok(value.unwrap_or("0").parse::<f64>()? as u64)
    }
}

async fn with_hook(options: &Options, refusal: Option<Refusal>) -> Result<Deployment<'_>> {
    let site = Deployment::new(options, Store::Stub, &Sink::Webhook.routed("hook", ALL)).await?;
    site.rig.receivers.set_refusal(refusal);
    Ok(site)
}

/// The rate of the healthy events while all events of 1% of the keys fail, beside the rate with none failing.
pub async fn bad_keys(options: &Options, report: &Report) -> Result<()> {
    let refusal = Refusal {
        applies: |number| USUAL.key(number).is_multiple_of(100),
        status: StatusCode::INTERNAL_SERVER_ERROR,
    };
    for (measure, delay_ms, events) in [
        ("healthy_per_second", 0, 200_000),
        ("healthy_per_second_at_20_ms", 20, 60_000),
    ] {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..options.runs {
            for (rates, refusal) in rates.iter_mut().zip([Some(refusal), None]) {
                let site = with_hook(options, refusal).await?;
                site.rig
                    .receivers
                    .set_delay(Duration::from_millis(delay_ms));
                site.rig.topic.fill(0..events)?;
                let mut worker = site.worker().await?;
                site.await_healthy(&mut worker, 1).await?;
                let start = Instant::now();
                let healthy = site.await_healthy(&mut worker, events).await?;
                rates.push(healthy as f64 / start.elapsed().as_secs_f64());
            }
        }
        let [failing, usual] = rates.map(|rates| percentile(rates, 50));
        report.line("none-failing", measure, failing, usual);
    }
    Ok(())
}

/// How long the events behind a run of 1,000 failing ones take.
pub async fn bad_run(options: &Options, report: &Report) -> Result<()> {
    for (measure, status) in [
        ("seconds_behind_500s", StatusCode::INTERNAL_SERVER_ERROR),
        ("seconds_behind_503s", StatusCode::SERVICE_UNAVAILABLE),
    ] {
        let applies = |number| USUAL.key(number) < 1000;
        let site = with_hook(options, Some(Refusal { applies, status })).await?;
        let failing = (0..).filter(|number| applies(*number)).take(1000);
        let healthy = (0..).filter(|number| !applies(*number)).take(10_000);
        site.rig.topic.fill(failing.chain(healthy))?;
        let start = Instant::now();
        let arrived = async || Ok(site.rig.tally(Sink::Webhook).distinct());
        site.worker().await?.reach(10_000, arrived).await?;
        report.line("target", measure, start.elapsed().as_secs_f64(), 60.0);
    }
    Ok(())
}

/// One sink answers only with failures while another works through a backlog. Then it is mended.
pub async fn backlog(options: &Options, report: &Report) -> Result<()> {
    let events = options.scaled(5_000_000);
    let history = Sink::Audit.routed("audit", ALL);
    let site = Deployment::new(options, Store::Stub, &history).await?;
    let rig = &site.rig;
    rig.topic.fill(0..events)?;
    let rate_of_history = async |worker: &mut Process| {
        rig.tally(Sink::Audit).clear();
        let start = Instant::now();
        let stored = async || Ok(rig.tally(Sink::Audit).distinct());
        worker.reach(events, stored).await?;
        anyhow::Ok(events as f64 / start.elapsed().as_secs_f64())
    };
    let mut worker = site.worker().await?;
    let alone = rate_of_history(&mut worker).await?;
    worker.stop().await?;

    rig.configure(&(Sink::Audit.routed("again", ALL) + &Sink::Webhook.routed("hook", ALL)))?;
    rig.receivers.set_refusal(Some(Refusal {
        applies: |_| true,
        status: StatusCode::INTERNAL_SERVER_ERROR,
    }));
    let mut worker = site.worker().await?;
    let beside = rate_of_history(&mut worker).await?;
    report.line("alone", "healthy_events_per_second", beside, alone);
    report.line(
        "target",
        "parked",
        site.metric("parked").await? as f64,
        2000.0,
    );

    rig.receivers.set_refusal(None);
    let start = Instant::now();
    site.await_healthy(&mut worker, events).await?;
    let rate = events as f64 / start.elapsed().as_secs_f64();
    report.alone(&vec![("caught_up_per_second", rate)]);
    let has_rejoined = async || Ok((site.metric("detached_partitions").await? == 0).into());
    worker.reach(1, has_rejoined).await?;
    let tally = rig.tally(Sink::Webhook);
    tally.check_order(&USUAL)?;
    ensure!(tally.repeats() == 0, "{} repeats", tally.repeats());
    report.line("target", "peak_memory_mb", worker.peak_memory_mb()?, 150.0);
    Ok(())
}

/// With 1,000,000 deliveries parked: memory, and how soon another worker delivers what comes next.
pub async fn parked(options: &Options, report: &Report) -> Result<()> {
    let refusal = Refusal {
        applies: |number| !USUAL.key(number).is_multiple_of(5),
        status: StatusCode::INTERNAL_SERVER_ERROR,
    };
    let site = with_hook(options, Some(refusal)).await?;
    let events = options.scaled(1_260_000);
    site.rig.topic.fill(0..events)?;
    let start = Instant::now();
    let mut first = site.worker().await?;
    let parked = events - site.await_healthy(&mut first, events).await?;
    first
        .reach(parked, async || site.metric("parked").await)
        .await?;
    let rate = parked as f64 / start.elapsed().as_secs_f64();
    report.alone(&vec![
        ("parked", parked as f64),
        ("parked_per_second", rate),
    ]);
    report.line("target", "peak_memory_mb", first.peak_memory_mb()?, 200.0);

    let start = Instant::now();
    first.stop().await?;
    site.rig.topic.fill(events..events + 1000)?;
    let mut second = site.worker().await?;
    site.await_healthy(&mut second, events + 1000).await?;
    report.line(
        "target",
        "takeover_seconds",
        start.elapsed().as_secs_f64(),
        30.0,
    );

    site.rig.receivers.set_refusal(None);
    let start = Instant::now();
    site.run(&["parked", "retry", "--cause", "500"]).await?;
    site.await_healthy(&mut second, events + 1000).await?;
    let rate = parked as f64 / start.elapsed().as_secs_f64();
    report.alone(&vec![("worked_off_per_second", rate)]);
    site.rig.tally(Sink::Webhook).check_order(&USUAL)?;
    report.line(
        "target",
        "taker_peak_memory_mb",
        second.peak_memory_mb()?,
        200.0,
    );
    Ok(())
}

/// A page of 1,000,000 dead letters.
pub async fn dead_letters(options: &Options, report: &Report) -> Result<()> {
    let tables = Sink::Webhook.routed("hook", ALL) + "when = 'data.missing'\n";
    let site = Deployment::new(options, Store::Stub, &tables).await?;
    let events = options.scaled(1_000_000);
    site.rig.topic.fill(0..events)?;
    site.run(&["run", "--drain"]).await?;

    let start = Instant::now();
    let worker = site.worker().await?;
    let page: serde_json::Value = site.get("/api/dead").await?.parse()?;
    ensure!(page["total"] == events, "{} dead letters", page["total"]);
    report.alone(&vec![("first_page_seconds", start.elapsed().as_secs_f64())]);
    for (measure, path) in [
        ("page_ms", "/api/dead"),
        ("sink_page_ms", "/api/dead?sink=hook&skip=1000"),
        ("cause_page_ms", "/api/dead?cause=missing"),
    ] {
        report.line("target", measure, site.page_ms(path).await?, 200.0);
    }
    report.line("target", "peak_memory_mb", worker.peak_memory_mb()?, 200.0);
    Ok(())
}
