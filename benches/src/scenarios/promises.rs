//! Figures that the manual promises, each beside its bound.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Deployment;
use crate::events::{ALL, SHIPPED};
use crate::options::Options;
use crate::report::{Report, percentile};
use crate::rig::{Sink, Store};

/// A history of 1,000,000 events: how fast it answers, how soon it shows a new event, and what a replay adds.
pub async fn search(store: Store, options: &Options, report: &Report) -> Result<()> {
    let site = Deployment::new(options, store, &Sink::Audit.routed("audit", "#")).await?;
    let events = options.scaled(1_000_000);
    site.rig.topic.fill(0..events)?;
    let load = site.run(&["run", "--drain"]).await?;
    report.alone(&vec![(
        "load_events_per_second",
        events as f64 / load.seconds,
    )]);

    let mut worker = site.worker().await?;
    let mut waits = Vec::new();
    for number in events..events + options.runs as u64 {
        let start = Instant::now();
        let filter = format!("id={number}");
        site.rig.topic.send(number)?;
        worker
            .reach(1, async || {
                Ok(site
                    .run(&["audit", "search", "--json", "--where", &filter])
                    .await?
                    .lines)
            })
            .await?;
        waits.push(start.elapsed().as_secs_f64());
    }
    report.line(
        "target",
        "searchable_after_seconds",
        waits.into_iter().fold(0.0, f64::max),
        6.0,
    );

    let searches: [(_, &[&str]); 3] = [
        ("text_search_ms", &["jose muller"]),
        (
            "where_search_ms",
            &[
                "--where",
                "data.customer.city=Leeds",
                "--where",
                "data.status=held",
            ],
        ),
        ("type_search_ms", &["--type", SHIPPED, "--since", "1d"]),
    ];
    for (measure, filter) in searches {
        let args = [&["audit", "search", "--json", "--limit", "50"], filter].concat();
        report.line("target", measure, site.command_ms(&args).await?, 200.0);
    }

    let kept = site.stored("activity=false").await?;
    let before = site.stored("").await?;
    ensure!(
        kept == events + options.runs as u64,
        "the history holds {kept} events"
    );
    site.run(&["replay", "--sink", "audit", "--since", "1d"])
        .await?;
    // Past the store's refresh interval, so that a repeat would show.
    tokio::time::sleep(Duration::from_secs(6)).await;
    let about_the_job = site.stored("type=eventfan.job.submitted").await?
        + site.stored("type=eventfan.job.ended").await?;
    report.line(
        "target",
        "documents_added_by_replay",
        site.stored("").await? as f64 - (before + about_the_job) as f64,
        0.0,
    );
    Ok(())
}

/// With 100,000 approvals pending: a worker's CPU at rest, and how late other approvals expire.
pub async fn approvals(store: Store, options: &Options, report: &Report) -> Result<()> {
    const DEADLINE: Duration = Duration::from_secs(3);
    let pending = options.scaled(100_000);
    let expiring = 100;
    let tables = format!(
        "[sinks.long]\nkind = 'approval'\n\
         [sinks.short]\nkind = 'approval'\ndeadline = '{DEADLINE:?}'\n\
         [[routes]]\ntype = '{ALL}'\nwhen = 'int(id) < {pending}'\nto = 'long'\n\
         [[routes]]\ntype = '{ALL}'\nwhen = 'int(id) >= {pending}'\nto = 'short'\n{}",
        Sink::Webhook.routed("hook", "eventfan.approval.expired")
    );
    let site = Deployment::new(options, store, &tables).await?;
    site.rig.topic.fill(0..pending)?;
    let load = site.run(&["run", "--drain"]).await?;
    let listed = site
        .run(&["approvals", "list", "--json", "--state", "pending"])
        .await?
        .lines;
    ensure!(
        listed == pending,
        "{listed} of {pending} approvals are pending"
    );
    report.alone(&vec![("opened_per_second", pending as f64 / load.seconds)]);

    let mut worker = site.worker().await?;
    let rest = Duration::from_secs_f64(2.0 * options.round);
    tokio::time::sleep(rest).await;
    report.line(
        "target",
        "idle_cpu_percent",
        worker.cpu_percent(2 * rest).await?,
        2.0,
    );

    let due = Instant::now() + DEADLINE;
    site.rig.topic.fill(pending..pending + expiring)?;
    worker
        .reach(expiring, async || {
            Ok(site.rig.tally(Sink::Webhook).distinct())
        })
        .await?;
    report.line(
        "target",
        "deadline_late_seconds",
        due.elapsed().as_secs_f64(),
        10.0,
    );
    Ok(())
}

/// `POST /events` that waits for a RabbitMQ service, which answers at once.
pub async fn http_wait(options: &Options, report: &Report) -> Result<()> {
    let tables = Sink::Amqp.routed("service", ALL) + "with.reply = true\n";
    let site = Deployment::new(options, Store::Sqlite, &tables).await?;
    let _worker = site.worker().await?;
    let mut times = Vec::new();
    for number in 0..100 * options.runs as u64 {
        let start = Instant::now();
        let response = site
            .post_event(number)
            .header("prefer", "wait=30")
            .send()
            .await?;
        ensure!(
            response.status() == 200,
            "the call gave {}: {}",
            response.status(),
            response.text().await?
        );
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    report.line("target", "added_p50_ms", percentile(times, 50), 25.0);
    Ok(())
}
