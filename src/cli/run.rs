//! `eventfan run`.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Invocation;
use crate::app::App;
use crate::engine::RunOptions;

/// Run a worker
///
/// SIGTERM and Ctrl-C drain and stop it. SIGHUP reloads routes, templates and `paused`.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eventfan run\n  eventfan run --only mail --only crm\n  eventfan run --drain")]
pub struct Run {
    /// Run only this sink; can be repeated
    #[arg(long, value_name = "SINK", value_delimiter = ',')]
    only: Vec<String>,
    /// Exit once all that is in Kafka has been handled
    #[arg(long)]
    drain: bool,
}

impl Run {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        let stop = obey_signals(&app)?;
        crate::run(app, RunOptions { only: self.only, drain: self.drain, stop }).await
    }
}

/// Reloads on SIGHUP, and cancels the token on SIGTERM or Ctrl-C. A second Ctrl-C exits at once.
pub fn obey_signals(app: &Arc<App>) -> Result<CancellationToken> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let (app, stop) = (app.clone(), CancellationToken::new());
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = hangups.recv() => match app.reload() {
                    Ok(left) => {
                        tracing::info!("reloaded routes, cases, lookups, templates and `paused`");
                        if !left.is_empty() {
                            tracing::warn!("these changes are not in effect until a restart: {}", left.join(", "));
                        }
                    }
                    Err(error) => tracing::error!("the reload failed, so the old config stays: {error}"),
                },
                _ = terminations.recv() => stop.cancel(),
                _ = interrupts.recv() => match stop.is_cancelled() {
                    false => stop.cancel(),
                    true => std::process::exit(130),
                },
            }
        }
    });
    Ok(token)
}
