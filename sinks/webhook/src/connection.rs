//! One open connection.
//!
//! An HTTP/1 connection has no task of its own. The request that uses it drives it, which spares each request several
//! wake-ups, and closes it by being cancelled.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures::future::Either;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioExecutor;

use crate::dial::{Fault, Stream};
use crate::gathered::Gathered;

pub type Outgoing = hyper::Request<Full<Bytes>>;

type Driver = http1::Connection<Gathered<Box<dyn Stream>>, Full<Bytes>>;

pub enum Connection {
    /// The driver is gone once the connection has ended.
    Http1(http1::SendRequest<Full<Bytes>>, Option<Box<Driver>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    pub async fn over(stream: Box<dyn Stream>) -> Result<Self, Fault> {
        if stream.connected().is_negotiated_h2() {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(driver);
            return Ok(Self::Http2(sender));
        }
        let (sender, driver) = http1::handshake(Gathered(stream)).await?;
        Ok(Self::Http1(sender, Some(Box::new(driver))))
    }

    /// Another handle on it, if it takes many requests at once.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(..) => None,
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
        }
    }

    /// Whether it can take a request. This is when an idle one learns that the server has closed it.
    pub fn is_ready(&mut self) -> bool {
        self.poll_driver(&mut Context::from_waker(Waker::noop()));
        match self {
            Self::Http1(sender, driver) => driver.is_some() && sender.is_ready(),
            Self::Http2(sender) => sender.is_ready(),
        }
    }

    /// The error holds the request if none of it was sent.
    pub fn send(
        &mut self,
        request: Outgoing,
    ) -> impl Future<Output = Result<hyper::Response<Incoming>, TrySendError<Outgoing>>> {
        let response = match self {
            Self::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Self::Http2(sender) => Either::Right(sender.try_send_request(request)),
        };
        self.drive(Box::pin(response))
    }

    /// Sends what is left of the request, for a server that answered before it had read all.
    pub async fn finish_sending(&mut self) {
        let is_done = |this: &Self| !matches!(this, Self::Http1(sender, Some(_)) if !sender.is_ready());
        poll_fn(|context| {
            if !is_done(self) {
                self.poll_driver(context);
            }
            if is_done(self) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Moves bytes until `work` is done.
    pub fn drive<T>(&mut self, mut work: Pin<Box<impl Future<Output = T>>>) -> impl Future<Output = T> {
        let step = move |context: &mut Context| {
            self.poll_driver(context);
            work.as_mut().poll(context)
        };
        // All calls share one task's budget. Once that is spent, each further call would be polled in vain.
        tokio::task::unconstrained(poll_fn(step))
    }

    fn poll_driver(&mut self, context: &mut Context) {
        if let Self::Http1(_, driver) = self {
            // Its error reaches the request that is under way.
            driver.take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready());
        }
    }
}
