//! Keeps a client from opening far more connections than it has requests.
//!
//! A request that finds no idle connection dials, and takes another's connection if that comes free first. Its own dial
//! goes on. While handshakes are slower than requests, each request would so leave a new connection behind.

use std::time::Duration;

use tokio::sync::watch;

const MOST_AT_ONCE: usize = 16;
/// Dials that hang must not keep requests from the connections that work.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Counts the connections that are being opened. Clones share the count.
#[derive(Clone, Default)]
pub struct Dials(watch::Sender<usize>);

struct UnderWay(Dials);

impl Dials {
    /// Counts a dial from now until it ends or is dropped.
    pub fn count<F: Future>(&self, dial: F) -> impl Future<Output = F::Output> + use<F> {
        self.0.send_modify(|count| *count += 1);
        let under_way = UnderWay(self.clone());
        async move {
            let _under_way = under_way;
            dial.await
        }
    }

    /// Waits, before a request, until few enough dials are under way.
    pub async fn have_room(&self) {
        if *self.0.borrow() >= MOST_AT_ONCE {
            let mut count = self.0.subscribe();
            let room =
                tokio::time::timeout(LONGEST_WAIT, count.wait_for(|count| *count < MOST_AT_ONCE));
            // Boxed, since this is rare and would otherwise enlarge every request's future.
            let _ = Box::pin(room).await;
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let Self(Dials(count)) = self;
        count.send_modify(|count| *count -= 1);
    }
}
