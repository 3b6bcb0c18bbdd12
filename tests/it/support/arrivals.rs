//! When a receiver's requests came, to judge a rate by.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Endpoint;

#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<Vec<Instant>>>);

impl Arrivals {
    /// A receiver that accepts everything.
    pub async fn endpoint() -> (Endpoint, Self) {
        let arrivals = Self::default();
        let times = arrivals.0.clone();
        let endpoint = Endpoint::start(move |_| {
            times.lock().push(Instant::now());
            std::future::ready(())
        });
        (endpoint.await, arrivals)
    }

    pub fn within(&self, start: Instant, length: Duration) -> usize {
        let times = self.0.lock();
        times.partition_point(|time| *time < start + length)
            - times.partition_point(|time| *time < start)
    }

    /// The most in any stretch of this length.
    pub fn most_in(&self, length: Duration) -> usize {
        let times = self.0.lock().clone();
        times
            .iter()
            .map(|time| self.within(*time, length))
            .max()
            .unwrap_or(0)
    }
}
