//! A stream that goes on sending while it is read, since a server may answer before it has the whole request.

use std::future::poll_fn;
use std::io::Result;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::task::unconstrained;

use crate::dial::Stream;

/// A body up to this size is copied behind its head, so that both leave in one packet.
const SMALL_BODY: usize = 16 << 10;
const READ_SIZE: usize = 4 << 10;

pub struct Wire {
    /// What has come, and has not been taken.
    pub received: BytesMut,
    stream: TokioIo<Box<dyn Stream>>,
    unsent: [Bytes; 2],
    is_broken: bool,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { received: BytesMut::new(), stream: TokioIo::new(stream), unsent: Default::default(), is_broken: false }
    }

    /// These leave while [`receive`](Self::receive) or [`finish_sending`](Self::finish_sending) is awaited.
    pub fn queue(&mut self, mut head: Vec<u8>, body: &Bytes) {
        let (joined, apart) = if body.len() <= SMALL_BODY { (&**body, Bytes::new()) } else { (&[][..], body.clone()) };
        head.extend_from_slice(joined);
        self.unsent = [head.into(), apart];
    }

    /// Waits for more, and says whether there was any before the stream's end.
    pub async fn receive(&mut self) -> Result<bool> {
        // All calls share one task's budget. Once that is spent, each further call would be polled in vain.
        unconstrained(poll_fn(|context| {
            let _ = self.poll_send(context);
            self.poll_receive(context)
        }))
        .await
    }

    pub async fn finish_sending(&mut self) {
        unconstrained(poll_fn(|context| self.poll_send(context))).await;
    }

    /// Whether all is sent, and the server has neither said more nor closed the stream.
    pub fn is_quiet(&mut self) -> bool {
        let is_clear = !self.is_broken && self.received.is_empty() && self.unsent.iter().all(Bytes::is_empty);
        is_clear && self.poll_receive(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Result<bool>> {
        self.received.reserve(READ_SIZE);
        pin!(self.stream.read_buf(&mut self.received)).poll(context).map_ok(|count| count > 0)
    }

    /// A server that stops reading may have said why, so a failure shows only in what is received.
    fn poll_send(&mut self, context: &mut Context) -> Poll<()> {
        while let Some(part) = self.unsent.iter_mut().find(|part| !part.is_empty() && !self.is_broken) {
            match ready!(Pin::new(&mut self.stream).poll_write(context, part)) {
                Ok(0) | Err(_) => self.is_broken = true,
                Ok(count) => part.advance(count),
            }
        }
        // An idle connection keeps no event in memory.
        self.unsent = Default::default();
        Poll::Ready(())
    }
}
