//! A stream that takes several slices in one write, even over TLS.
//!
//! For any other, hyper copies each body into a buffer that never shrinks, and calls the connection ready while that
//! is still unsent.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};

/// The most that a TLS record holds.
const RECORD: usize = 16 << 10;

pub struct Gathered<T>(pub T);

impl<T: Read + Unpin> Read for Gathered<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<T: Write + Unpin> Write for Gathered<T> {
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Joins a head and a small body, so that they leave in one packet.
    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, slices: &[IoSlice]) -> Poll<Result<usize>> {
        match slices {
            [head, body, ..] if head.len() + body.len() <= RECORD => {
                self.poll_write(context, &[&**head, body].concat())
            }
            _ => self.poll_write(context, slices.iter().find(|slice| !slice.is_empty()).map_or(&[], |slice| slice)),
        }
    }

    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
