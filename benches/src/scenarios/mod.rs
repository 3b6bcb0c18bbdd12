//! Workloads that are no steady stream: backlogs, commands, searches and requests.

pub mod failures;
pub mod promises;
pub mod width;

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::RequestBuilder;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::events::Feed;
use crate::opensearch::HTTP;
use crate::options::Options;
use crate::process::{Process, peak_memory_mb};
use crate::report::percentile;
use crate::rig::{Rig, Store, TOKEN, unique_name};

/// eventfan on the usual events, driven by its command line and API.
struct Deployment<'a> {
    rig: Rig,
    options: &'a Options,
}

/// A command that has succeeded.
struct Finished {
    seconds: f64,
    lines: u64,
    /// As last seen while it printed.
    peak_memory_mb: f64,
}

impl<'a> Deployment<'a> {
    async fn new(options: &'a Options, store: Store, tables: &str) -> Result<Self> {
        let rig = Rig::new(&unique_name(), Feed::USUAL, store).await?;
        rig.configure(tables)?;
        Ok(Self { rig, options })
    }

    async fn run(&self, args: &[&str]) -> Result<Finished> {
        let start = Instant::now();
        let errors = self.rig.write("errors", "")?;
        let mut command = self.rig.command(&self.options.eventfan);
        let mut child = command
            .args(args)
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(&errors)?)
            .spawn()?;
        let mut output =
            BufReader::with_capacity(1 << 16, child.stdout.take().context("no output")?)
                .split(b'\n');
        let id = child.id().context("no process")?;
        let mut lines = 0;
        let mut memory = f64::NAN;
        while output.next_segment().await?.is_some() {
            if lines % 1000 == 0 {
                memory = peak_memory_mb(id).unwrap_or(memory);
            }
            lines += 1;
        }
        ensure!(
            child.wait().await?.success(),
            "`{}` failed: {}",
            args.join(" "),
            std::fs::read_to_string(errors)?
        );
        Ok(Finished {
            seconds: start.elapsed().as_secs_f64(),
            lines,
            peak_memory_mb: memory,
        })
    }

    /// The median time of a command that must print something.
    async fn command_ms(&self, args: &[&str]) -> Result<f64> {
        self.median_ms(async || {
            ensure!(
                self.run(args).await?.lines > 0,
                "`{}` printed nothing",
                args.join(" ")
            );
            Ok(())
        })
        .await
    }

    async fn page_ms(&self, path: &str) -> Result<f64> {
        self.median_ms(async || self.get(path).await.map(drop))
            .await
    }

    async fn median_ms(&self, action: impl AsyncFn() -> Result<()>) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..self.options.runs {
            let start = Instant::now();
            action().await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(percentile(times, 50))
    }

    /// Starts a worker, and returns when it is ready.
    async fn worker(&self) -> Result<Process> {
        let mut worker = self.rig.worker(&self.options.eventfan)?;
        worker
            .reach(1, async || Ok(self.get("/readyz").await.is_ok().into()))
            .await?;
        Ok(worker)
    }

    /// How many entries of the history a search with this query string finds.
    async fn stored(&self, filter: &str) -> Result<u64> {
        let counts: serde_json::Value = self
            .get(&format!("/api/audit/counts?by=type&{filter}"))
            .await?
            .parse()?;
        counts["total"].as_u64().context("no total")
    }

    async fn get(&self, path: &str) -> Result<String> {
        Ok(HTTP
            .get(self.url(path))
            .bearer_auth(TOKEN)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    }

    fn post_event(&self, number: u64) -> RequestBuilder {
        let request = HTTP.post(self.url("/events")).bearer_auth(TOKEN);
        request
            .header("content-type", "application/cloudevents+json")
            .body(Feed::USUAL.record(number).value)
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.rig.variables["LISTEN"])
    }
}
