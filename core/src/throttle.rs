//! Keeps an outage from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(30);
const LINES_PER_WINDOW: u32 = 3;

/// An allowance of log lines.
#[derive(Default)]
pub struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    window_start: Option<Instant>,
    allowed: u32,
    suppressed: u64,
}

impl Throttle {
    /// A full allowance.
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            window_start: None,
            allowed: 0,
            suppressed: 0,
        }))
    }

    /// If a line may be logged now: how many were not, since the last one that was.
    pub fn allow(&self) -> Option<u64> {
        let mut state = self.0.lock();
        if state
            .window_start
            .is_none_or(|start| start.elapsed() >= WINDOW)
        {
            state.window_start = Some(Instant::now());
            state.allowed = 0;
        }
        if state.allowed == LINES_PER_WINDOW {
            state.suppressed += 1;
            return None;
        }
        state.allowed += 1;
        Some(std::mem::take(&mut state.suppressed))
    }
}
