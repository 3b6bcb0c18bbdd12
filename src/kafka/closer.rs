//! Closes a consumer without making anybody wait.

use std::sync::Arc;

use rdkafka::consumer::BaseConsumer;

use super::context::Context;

/// rdkafka takes 100 ms to drop a consumer that names a group, even if it never joined. As the last field of the
/// consumer's owner, this leaves the wait to a thread of its own.
pub struct Closer(Option<Arc<BaseConsumer<Context>>>);

impl Closer {
    pub fn of(consumer: &Arc<BaseConsumer<Context>>) -> Self {
        Self(Some(consumer.clone()))
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        let consumer = self.0.take();
        let _ = std::thread::Builder::new().spawn(move || drop(consumer));
    }
}
