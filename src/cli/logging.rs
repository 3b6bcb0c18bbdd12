//! The log, on standard error: JSON Lines, unless a person is reading it.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// `EVENTFAN_LOG` overrides `level`, as in `debug` or `info,librdkafka=debug`.
pub fn start(level: &str, json: bool) {
    let filter = EnvFilter::try_from_env("EVENTFAN_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("off,eventfan={level}")));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    // A program that embeds eventfan may have a log of its own already.
    let _ = if json || !std::io::stderr().is_terminal() {
        log.json().flatten_event(true).try_init()
    } else {
        log.try_init()
    };
}
