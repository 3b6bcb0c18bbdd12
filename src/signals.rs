//! What signals do to a worker.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::config::LoadError;

/// Reloads on SIGHUP, and cancels the token on SIGTERM or Ctrl-C. A second Ctrl-C exits at once.
pub fn obey_signals(
    app: &Arc<App>,
    reload: fn(&App) -> Result<Vec<String>, LoadError>,
) -> Result<CancellationToken> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let app = app.clone();
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = hangups.recv() => match reload(&app) {
                    Ok(left) => {
                        tracing::info!(generation = app.engine.routing().generation, "reloaded the config");
                        if !left.is_empty() {
                            tracing::warn!("these changes are not in effect until a restart: {}", left.join(", "));
                        }
                    }
                    Err(error) => tracing::error!("the reload failed, so the old config stays: {error}"),
                },
                _ = terminations.recv() => stop.cancel(),
                _ = interrupts.recv() => if stop.is_cancelled()  { std::process::exit(130) } else { stop.cancel() },
            }
        }
    });
    Ok(token)
}
