//! Lets a call wait for a lookup without holding its slot or running down its time-out.
//!
//! A lookup is fetched deep inside a sink's own code, by whichever template needs it. So what the call holds is left
//! with its task, where the lookup finds it.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eventfan_core::{Basis, Failure};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;

tokio::task_local! {
    static SLOT: Slot;
    static TIMER: Timer;
}

struct Slot {
    admission: Arc<Admission>,
    permit: RefCell<Option<OwnedSemaphorePermit>>,
    /// The deliveries of a batch can wait side by side.
    waits: Cell<usize>,
    withdrawn: Option<CancellationToken>,
}

#[derive(Default)]
struct Timer {
    waits: Cell<usize>,
    last_wait_ended: Cell<Option<Instant>>,
}

/// Runs a call that has been admitted. If `withdrawn` is cancelled, its waits for lookups fail.
pub async fn holding<T>(
    admission: Arc<Admission>,
    permit: OwnedSemaphorePermit,
    withdrawn: Option<CancellationToken>,
    call: impl Future<Output = T>,
) -> T {
    let slot = Slot {
        admission,
        permit: RefCell::new(Some(permit)),
        waits: Cell::new(0),
        withdrawn,
    };
    SLOT.scope(slot, call).await
}

/// Gives `None` if the work goes on for `limit` with no wait for a lookup.
pub async fn timed<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let watched = async {
        let mut work = pin!(work);
        // Much work ends at once, and then needs no timer.
        if let std::task::Poll::Ready(ended) = futures::poll!(&mut work) {
            return Some(ended);
        }
        let mut since = Instant::now();
        loop {
            if let Ok(ended) = timeout_at(since + limit, &mut work).await {
                return Some(ended);
            }
            let resumed = TIMER.with(|timer| match timer.waits.get() {
                0 => timer.last_wait_ended.get(),
                _ => Some(Instant::now()),
            });
            since = resumed.filter(|resumed| *resumed > since)?;
        }
    };
    TIMER.scope(Timer::default(), watched).await
}

/// Waits for a lookup. The call that it is in gets a new slot and turn afterwards.
pub async fn aside<T>(lookup: impl Future<Output = T>) -> Result<T, Failure> {
    let _untimed = Untimed::begin();
    let Ok((admission, withdrawn)) = SLOT.try_with(Slot::give_up) else {
        return Ok(lookup.await);
    };
    let _counted = Counted::begin(&admission);
    let waiting = Waiting;
    let fetch_and_return = async {
        let reply = lookup.await;
        drop(waiting);
        if SLOT.with(|slot| slot.waits.get() == 0) {
            let permit = admission.admit().await;
            SLOT.with(|slot| slot.permit.replace(Some(permit)));
        }
        reply
    };
    let reply = withdrawn
        .unwrap_or_default()
        .run_until_cancelled_owned(fetch_and_return)
        .await;
    reply.ok_or_else(|| Failure::unavailable("the call was withdrawn").based_on(Basis::Untried))
}

impl Slot {
    fn give_up(&self) -> (Arc<Admission>, Option<CancellationToken>) {
        self.waits.update(|waits| waits + 1);
        if self.permit.take().is_some() {
            self.admission.pace.give_back();
        }
        (self.admission.clone(), self.withdrawn.clone())
    }
}

/// Counts a wait in the slot until it is dropped.
struct Waiting;

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = SLOT.try_with(|slot| slot.waits.update(|waits| waits.saturating_sub(1)));
    }
}

/// Counts a wait for the whole sink until it is dropped, so that the sink is not taken to hang.
struct Counted<'a>(&'a Admission);

impl<'a> Counted<'a> {
    fn begin(admission: &'a Admission) -> Self {
        admission.lookup_waits.fetch_add(1, Relaxed);
        Self(admission)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.lookup_waits.fetch_sub(1, Relaxed);
    }
}

/// Stops the timer until it is dropped.
struct Untimed;

impl Untimed {
    fn begin() -> Self {
        let _ = TIMER.try_with(|timer| timer.waits.update(|waits| waits + 1));
        Self
    }
}

impl Drop for Untimed {
    fn drop(&mut self) {
        let _ = TIMER.try_with(|timer| {
            timer.waits.update(|waits| waits.saturating_sub(1));
            timer.last_wait_ended.set(Some(Instant::now()));
        });
    }
}
