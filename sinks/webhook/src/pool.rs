//! The connections to one origin. A request opens one only if none is idle, so they never outnumber the calls.

use std::error::Error;
use std::mem::take;
use std::time::{Duration, Instant};

use eventfan_core::{ConfigError, Failure, root_cause};
use hyper::Uri;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use parking_lot::Mutex;
use url::{Position, Url};

use crate::connection::{Connection, Outgoing};
use crate::dial::{Dialer, Network};

/// Less than common servers keep an idle connection for.
pub const IDLE: Duration = Duration::from_secs(50);

/// How often a request that the server never took is sent again at once.
const RESENDS: usize = 3;

pub struct Pool {
    /// The scheme, host and port, which unlike the rest of a URL are never secret.
    pub name: String,
    dialer: Dialer,
    host: HeaderValue,
    /// The last to be used is taken first, so that those which a burst left over can expire.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    /// `key` is where the config gives the URL.
    pub fn new(url: &Url, key: &str, network: &Network) -> Result<Self, ConfigError> {
        let (name, host) = (url.origin().ascii_serialization(), &url[Position::BeforeHost..Position::AfterPort]);
        let (Ok(origin), Ok(host)) = (name.parse(), host.parse()) else {
            return Err(ConfigError::new("the host has a character that HTTP does not allow").at(key));
        };
        Ok(Self { name, dialer: Dialer::new(origin, network)?, host, idle: Mutex::default() })
    }

    /// Sends a request whose URI is a path and query. The body of the answer comes as the connection is driven.
    pub async fn send(&self, mut request: Box<Outgoing>) -> Result<(Connection, hyper::Response<Incoming>), Failure> {
        let headers = request.headers_mut();
        for (name, value) in &self.dialer.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let mut resends = 0..RESENDS;
        loop {
            let mut connection = match self.take_idle() {
                Some(connection) => connection,
                None => Box::pin(self.open()).await?,
            };
            self.address(&mut request, &connection);
            // Only HTTP/2 can say of a request that has left that it was not taken.
            let spare = matches!(connection, Connection::Http2(_)).then(|| request.clone());
            let mut error = match connection.send(take(&mut request)).await {
                Ok(response) => return Ok((connection, response)),
                Err(error) => error,
            };
            let untaken = error.take_message().map(Box::new).or(spare.filter(|_| is_declined(error.error())));
            request = untaken.filter(|_| resends.next().is_some()).ok_or_else(|| self.failure(error.error()))?;
        }
    }

    /// Takes back a connection whose answer has been read.
    pub fn keep(&self, connection: Connection) {
        if matches!(connection, Connection::Http1(_, Some(_))) {
            self.idle.lock().push((connection, Instant::now()));
        }
    }

    /// Closes the connections that have been idle for this long, or that the server has closed.
    pub fn close_idle(&self, limit: Duration) {
        self.idle.lock().retain_mut(|(connection, since)| since.elapsed() < limit && connection.is_ready());
    }

    pub fn failure(&self, error: &hyper::Error) -> Failure {
        match root_cause(error) {
            // In TLS 1.3, the alert that refuses our certificate comes after the handshake.
            cause if cause.contains(" alert ") => self.unreachable(&cause),
            cause => Failure::retry(format_args!("{}: {cause}", self.name)),
        }
    }

    fn unreachable(&self, cause: &str) -> Failure {
        Failure::unavailable(format_args!("cannot connect to {}: {cause}", self.name))
    }

    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        while let Some((mut connection, since)) = idle.pop() {
            if now - since < IDLE && connection.is_ready() {
                idle.extend(connection.share().map(|shared| (shared, now)));
                return Some(connection);
            }
        }
        None
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let opened = async { Connection::over(self.dialer.dial().await?).await };
        let connection = opened.await.map_err(|error| self.unreachable(&root_cause(&*error)))?;
        if let Some(shared) = connection.share() {
            *self.idle.lock() = vec![(shared, Instant::now())];
        }
        Ok(connection)
    }

    fn address(&self, request: &mut Outgoing, connection: &Connection) {
        let is_http1 = matches!(connection, Connection::Http1(..));
        match is_http1 {
            true => request.headers_mut().insert(HOST, self.host.clone()),
            false => request.headers_mut().remove(HOST),
        };
        let names_host = !is_http1 || self.dialer.is_forwarded();
        if names_host != request.uri().host().is_some() {
            let mut parts = if names_host { self.dialer.origin.clone() } else { Uri::default() }.into_parts();
            parts.path_and_query = request.uri().path_and_query().cloned();
            *request.uri_mut() = Uri::from_parts(parts).expect("a request has a path");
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
