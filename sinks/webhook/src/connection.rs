//! One open connection, in whichever version of HTTP the server chose. Cancelling a request closes its HTTP/1 one.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http2;
use hyper::http::response::Parts;
use hyper_util::rt::TokioExecutor;
use tokio::task::unconstrained;

use crate::dial::{Dialer, Fault, Stream};
use crate::http1::Http1;

/// A request whose URI is a path and query.
pub type Outgoing = hyper::Request<Bytes>;

pub enum Connection {
    Http1(Box<Http1>),
    /// With the body of the answer that this handle is reading.
    Http2(http2::SendRequest<Full<Bytes>>, Option<Box<Incoming>>),
}

pub struct Unanswered {
    pub cause: Fault,
    /// The server is known not to have begun on the request.
    pub is_untaken: bool,
}

impl Connection {
    pub async fn over(stream: Box<dyn Stream>) -> Result<Self, Fault> {
        if !stream.connected().is_negotiated_h2() {
            return Ok(Self::Http1(Http1::new(stream).into()));
        }
        let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(driver);
        Ok(Self::Http2(sender, None))
    }

    /// Another handle on it, if it takes many requests at once.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(_) => None,
            Self::Http2(sender, _) => Some(Self::Http2(sender.clone(), None)),
        }
    }

    pub fn is_ready(&mut self) -> bool {
        match self {
            Self::Http1(http1) => http1.is_ready(),
            Self::Http2(sender, _) => sender.is_ready(),
        }
    }

    /// Gives the head of the answer.
    pub async fn send(&mut self, request: &Outgoing, dialer: &Dialer) -> Result<Parts, Unanswered> {
        match self {
            Self::Http1(http1) => {
                http1.send(request, dialer).await.map_err(|cause| Unanswered { cause, is_untaken: false })
            }
            Self::Http2(sender, body) => {
                let mut request = Box::new(request.clone().map(Full::new));
                *request.uri_mut() = dialer.absolute(request.uri());
                // All calls share one task's budget. Once that is spent, each further call would be polled in vain.
                let response =
                    Box::pin(unconstrained(sender.try_send_request(*request))).await.map_err(|mut error| Unanswered {
                        is_untaken: error.take_message().is_some() || is_declined(error.error()),
                        cause: error.into_error().into(),
                    });
                let (head, incoming) = response?.into_parts();
                *body = Some(Box::new(incoming)).filter(|incoming| !incoming.is_end_stream());
                Ok(head)
            }
        }
    }

    /// Whether the answer has a body to read.
    pub fn has_body(&self) -> bool {
        match self {
            Self::Http1(http1) => !http1.has_ended(),
            Self::Http2(_, body) => body.is_some(),
        }
    }

    /// The next piece of the answer's body.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Fault> {
        match self {
            Self::Http1(http1) => http1.next_piece().await,
            Self::Http2(_, None) => Ok(None),
            Self::Http2(_, Some(body)) => {
                Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
            }
        }
    }

    /// Sends what is left of the request, for a server that answered before it had read all.
    pub async fn finish_sending(&mut self) {
        if let Self::Http1(http1) = self {
            http1.finish_sending().await;
        }
    }
}

/// A server that retires a connection, or has too many streams, declines those that it has not begun.
fn is_declined(error: &hyper::Error) -> bool {
    let error = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).filter(|error| error.is_remote());
    error.is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
