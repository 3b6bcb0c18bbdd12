//! A stream that goes on sending while it is read, since a server may answer before it has the whole request.

use std::future::poll_fn;
use std::io::Result;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::task::{unconstrained, yield_now};

use crate::dial::Stream;

/// A body up to this size is copied behind its head, so that both leave in one packet.
const SMALL_BODY: usize = 16 << 10;
const READ_SIZE: usize = 4 << 10;
/// After this many reads, other calls and the time-out get a turn, however fast the server sends.
const READS_PER_TURN: usize = 16;

pub struct Wire {
    /// What has come, and has not been taken.
    pub received: BytesMut,
    stream: TokioIo<Box<dyn Stream>>,
    unsent: [Bytes; 2],
    /// Bytes may have been lost in either direction, so no further exchange can follow.
    is_spoilt: bool,
    reads: usize,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (received, unsent) = Default::default();
        Self { received, stream: TokioIo::new(stream), unsent, is_spoilt: false, reads: 0 }
    }

    /// These leave while [`receive`](Self::receive) or [`finish_sending`](Self::finish_sending) is awaited.
    pub fn queue(&mut self, mut head: Vec<u8>, body: &Bytes) {
        let (joined, apart) = if body.len() <= SMALL_BODY { (&**body, Bytes::new()) } else { (&[][..], body.clone()) };
        head.extend_from_slice(joined);
        (self.unsent, self.reads) = ([head.into(), apart], 0);
    }

    /// Waits for more, and says whether there was any before the stream's end.
    pub async fn receive(&mut self) -> Result<bool> {
        self.reads += 1;
        if self.reads.is_multiple_of(READS_PER_TURN) {
            yield_now().await;
        }
        self.receive_unconstrained().await
    }

    /// Drops what comes meanwhile, or a server that echoes would stop reading.
    pub async fn finish_sending(&mut self) {
        poll_fn(|context| {
            while self.poll_send(context).is_pending() {
                self.is_spoilt = true;
                self.received.clear();
                match ready!(self.poll_receive(context)) {
                    Ok(true) => {}
                    Ok(false) => return self.poll_send(context),
                    Err(_) => break,
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Whether all is sent, and all that came is taken.
    pub fn is_clear(&self) -> bool {
        !self.is_spoilt && self.received.is_empty() && self.unsent.iter().all(Bytes::is_empty)
    }

    /// Whether an idle stream is fit for a request: the server is not known to have said more, or to have closed it.
    pub fn is_ready(&mut self) -> bool {
        pin!(self.receive_unconstrained()).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// All calls share one task's budget. Once that is spent, tokio would not even look at the stream.
    fn receive_unconstrained(&mut self) -> impl Future<Output = Result<bool>> {
        unconstrained(poll_fn(|context| {
            let _ = self.poll_send(context);
            self.poll_receive(context)
        }))
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Result<bool>> {
        self.received.reserve(READ_SIZE);
        pin!(self.stream.read_buf(&mut self.received)).poll(context).map_ok(|count| count > 0)
    }

    /// A server that stops reading may have said why, so a failure shows only in what is received.
    fn poll_send(&mut self, context: &mut Context) -> Poll<()> {
        while let Some(part) = self.unsent.iter_mut().find(|part| !part.is_empty()) {
            match ready!(Pin::new(&mut self.stream).poll_write(context, part)) {
                Ok(0) | Err(_) => {
                    self.is_spoilt = true;
                    break;
                }
                Ok(count) => part.advance(count),
            }
        }
        // An idle connection keeps no event in memory.
        self.unsent = Default::default();
        Poll::Ready(())
    }
}
