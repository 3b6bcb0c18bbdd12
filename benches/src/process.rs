//! A contender's process, and what it has used according to /proc.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};

/// Linux reports CPU time in these units on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;
/// How long a contender may make no progress.
const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub struct Process {
    child: Child,
    id: u32,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = fs::File::create(&log)?;
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .kill_on_drop(true);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
        Ok(Self {
            id: child.id().context("the process has ended")?,
            child,
            log,
        })
    }

    pub async fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -{name} {}", self.id);
        ensure!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .await?
                .success(),
            "{kill} failed"
        );
        Ok(())
    }

    /// Ends it as a deploy does.
    pub async fn stop(mut self) -> Result<()> {
        self.signal("TERM").await?;
        ensure!(
            self.child.wait().await?.success(),
            "it did not stop cleanly"
        );
        Ok(())
    }

    /// Waits until `count` gives at least `goal`.
    pub async fn reach(
        &mut self,
        goal: u64,
        mut count: impl AsyncFnMut() -> Result<u64>,
    ) -> Result<()> {
        let mut reached = 0;
        let mut since = Instant::now();
        let mut pause = Duration::ZERO;
        loop {
            match count().await? {
                now if now >= goal => return Ok(()),
                now if now > reached => {
                    // Asking takes the cores from the contender, so it is rare until the end is near.
                    pause = since
                        .elapsed()
                        .mul_f64((goal - now) as f64 / (now - reached) as f64 / 4.0);
                    reached = now;
                    since = Instant::now();
                }
                _ => {}
            }
            if self.child.try_wait()?.is_some() || since.elapsed() > PATIENCE {
                let log = fs::read_to_string(&self.log)?;
                let lines: Vec<_> = log
                    .lines()
                    .filter(|line| !line.starts_with("\tat "))
                    .collect();
                let tail = lines[lines.len().saturating_sub(10)..].join("\n");
                bail!("stopped at {reached} of {goal}; the log ends:\n{tail}");
            }
            tokio::time::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)))
                .await;
        }
    }

    /// User and system time of all threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id))?;
        let times = stat
            .rsplit(") ")
            .next()
            .unwrap_or_default()
            .split(' ')
            .skip(11)
            .take(2);
        Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    /// The share of a core that it uses over `period`.
    pub async fn cpu_percent(&self, period: Duration) -> Result<f64> {
        let before = self.cpu_seconds()?;
        tokio::time::sleep(period).await;
        Ok(100.0 * (self.cpu_seconds()? - before) / period.as_secs_f64())
    }

    pub fn peak_memory_mb(&self) -> Result<f64> {
        peak_memory_mb(self.id)
    }

    pub fn memory_mb(&self) -> Result<f64> {
        Ok(figure(self.id, "status", "VmRSS:")? * 1024.0 / 1e6)
    }

    /// What `read` has given it. That is how OpenSSL takes bytes from Kafka, while tokio's sockets use `recv`.
    pub fn bytes_read(&self) -> Result<f64> {
        figure(self.id, "io", "rchar:")
    }

    pub fn threads(&self) -> Result<f64> {
        figure(self.id, "status", "Threads:")
    }

    pub fn sockets(&self) -> Result<f64> {
        let targets = fs::read_dir(format!("/proc/{}/fd", self.id))?
            .flatten()
            .flat_map(|fd| fs::read_link(fd.path()));
        Ok(targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count() as f64)
    }
}

pub fn peak_memory_mb(id: u32) -> Result<f64> {
    Ok(figure(id, "status", "VmHWM:")? * 1024.0 / 1e6)
}

fn figure(id: u32, file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{id}/{file}"))?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.context("the process has ended")?.parse()?)
}
