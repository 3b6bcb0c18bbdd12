//! Something that is opened on first use, and again after it has closed.

use std::sync::Arc;

use eventfan_core::Failure;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub struct Slot<T>(Mutex<State<T>>);

enum State<T> {
    Empty,
    Open(Arc<T>),
    Failed(Failure, Instant),
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new(State::Empty))
    }
}

impl<T> Slot<T> {
    /// What is there if it `is_open`, or else a new one. Callers that waited through a failed attempt share its
    /// failure, so that a thousand of them do not try one after another.
    pub async fn get<F>(
        &self,
        is_open: fn(&T) -> bool,
        open: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        match &*state {
            State::Open(value) if is_open(value) => return Ok(value.clone()),
            State::Failed(failure, at) if *at >= asked => return Err(failure.clone()),
            _ => {}
        }
        // Boxed, since opening is rare and would otherwise enlarge every caller's future.
        let opened = Box::pin(open()).await.map(Arc::new);
        *state = match &opened {
            Ok(value) => State::Open(value.clone()),
            Err(failure) => State::Failed(failure.clone(), Instant::now()),
        };
        opened
    }
}
