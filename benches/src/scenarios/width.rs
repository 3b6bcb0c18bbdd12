//! Commands and pages, each at the usual size and at ten times that.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::Deployment;
use crate::events::{ALL, Feed};
use crate::options::Options;
use crate::report::{Figures, Report};
use crate::rig::{Sink, Store};

/// Compares `measure` on 100,000 events with the same on a tenth.
pub async fn growth(
    options: &Options,
    report: &Report,
    measure: impl AsyncFn(u64) -> Result<Figures>,
) -> Result<()> {
    let usual = measure(options.scaled(10_000)).await?;
    report.compare("a-tenth", &measure(options.scaled(100_000)).await?, &usual);
    Ok(())
}

pub async fn history(store: Store, options: &Options, events: u64) -> Result<Figures> {
    let site = Deployment::new(options, store, &Sink::Audit.routed("audit", "#")).await?;
    site.rig.topic.fill(0..events)?;
    site.run(&["run", "--drain"]).await?;
    let verify = site.run(&["audit", "verify"]).await?;

    let start = Instant::now();
    let mut worker = site.worker().await?;
    let start_up = start.elapsed();
    worker
        .reach(events, async || site.stored("activity=false").await)
        .await?;
    let export = site
        .run(&["audit", "search", "--json", "--activity", "false"])
        .await?;
    ensure!(
        export.lines == events,
        "exported {} of {events} events",
        export.lines
    );
    Ok(vec![
        ("start_up_ms", start_up.as_secs_f64() * 1e3),
        ("verify_events_per_second", events as f64 / verify.seconds),
        ("export_events_per_second", events as f64 / export.seconds),
        ("export_peak_memory_mb", export.peak_memory_mb),
        (
            "search_ms",
            site.command_ms(&["audit", "search", "--json", "--limit", "50", "kettle"])
                .await?,
        ),
        ("show_ms", site.command_ms(&["audit", "show", "1"]).await?),
        ("status_ms", site.command_ms(&["status"]).await?),
        ("overview_page_ms", site.page_ms("/api/status").await?),
        (
            "search_page_ms",
            site.page_ms("/api/audit/search?text=kettle").await?,
        ),
        (
            "histogram_page_ms",
            site.page_ms("/api/audit/histogram").await?,
        ),
        (
            "timeline_page_ms",
            site.page_ms("/api/audit/timeline?of=1").await?,
        ),
    ])
}

pub async fn dead_letters(options: &Options, events: u64) -> Result<Figures> {
    let tables = Sink::Webhook.routed("hook", ALL);
    let site = Deployment::new(
        options,
        Store::Sqlite,
        &format!("{tables}when = 'data.missing'\n"),
    )
    .await?;
    site.rig.topic.fill(0..events)?;
    let write = site.run(&["run", "--drain"]).await?;
    let list = site.run(&["dead", "list", "--json"]).await?;
    ensure!(
        list.lines == events,
        "listed {} of {events} dead letters",
        list.lines
    );
    let worker = site.worker().await?;
    let page = site.page_ms("/api/dead").await?;
    // A command would wait for a worker that was killed, until that has been silent for some seconds.
    worker.stop().await?;

    site.rig.configure(&tables)?;
    let replay = site.run(&["dead", "replay", "--sink", "hook"]).await?;
    site.rig
        .tally(Sink::Webhook)
        .check_complete(&Feed::USUAL, ALL, events)?;
    Ok(vec![
        ("written_per_second", events as f64 / write.seconds),
        ("listed_per_second", events as f64 / list.seconds),
        ("replayed_per_second", events as f64 / replay.seconds),
        ("page_ms", page),
    ])
}

/// `send` and `POST /events`, with as many events each.
pub async fn publish(options: &Options, events: u64) -> Result<Figures> {
    let site = Deployment::new(options, Store::Stub, &Sink::Audit.routed("audit", "#")).await?;
    let lines: String = (0..events)
        .map(|number| Feed::USUAL.record(number).value + "\n")
        .collect();
    site.rig.write("events.jsonl", &lines)?;
    let send = site.run(&["send", "events.jsonl"]).await?;

    let mut worker = site.worker().await?;
    let arrived = async || Ok(site.rig.tally(Sink::Audit).distinct());
    worker.reach(events, arrived).await?;
    let start = Instant::now();
    let post = async |number| {
        site.post_event(number)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
            .map(drop)
    };
    stream::iter(events..2 * events)
        .map(&post)
        .buffer_unordered(64)
        .try_collect::<()>()
        .await?;
    let posting = start.elapsed();
    worker.reach(2 * events, arrived).await?;
    Ok(vec![
        ("send_events_per_second", events as f64 / send.seconds),
        (
            "post_events_per_second",
            events as f64 / posting.as_secs_f64(),
        ),
    ])
}
