//! The connections to one origin. A request opens one only if none is idle, so they never outnumber the calls.

use std::time::{Duration, Instant};

use eventfan_core::{ConfigError, Failure, root_cause};
use hyper::http::response::Parts;
use parking_lot::Mutex;
use url::Url;

use crate::connection::{Connection, Outgoing};
use crate::dial::{Dialer, Fault, Network};

/// Less than common servers keep an idle connection for.
pub const IDLE: Duration = Duration::from_secs(50);

/// How often a request that the server never took is sent again at once.
const RESENDS: usize = 3;

pub struct Pool {
    dialer: Dialer,
    /// The last to be used is taken first, so that those which a burst left over can expire.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(url: &Url, key: &str, network: &Network) -> Result<Self, ConfigError> {
        Ok(Self { dialer: Dialer::new(url, key, network)?, idle: Mutex::default() })
    }

    /// The scheme, host and port, which unlike the rest of a URL are never secret.
    pub fn name(&self) -> &str {
        &self.dialer.origin
    }

    /// Gives the head of the answer, and the connection that has its body.
    pub async fn send(&self, mut request: Box<Outgoing>) -> Result<(Connection, Parts), Failure> {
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
            match connection.send(&request, &self.dialer).await {
                Ok(head) => return Ok((connection, head)),
                Err(error) if error.is_untaken && resends.next().is_some() => {}
                Err(error) => return Err(self.failure(&error.cause)),
            }
        }
    }

    /// Takes back a connection that can serve another request. One that is shared never left.
    pub fn keep(&self, connection: Connection) {
        if matches!(&connection, Connection::Http1(http1) if http1.is_reusable()) {
            self.idle.lock().push((connection, Instant::now()));
        }
    }

    /// Closes the connections that have been idle for this long, or that the server has closed.
    pub fn close_idle(&self, limit: Duration) {
        self.idle.lock().retain_mut(|(connection, since)| since.elapsed() < limit && connection.is_ready());
    }

    pub fn failure(&self, error: &Fault) -> Failure {
        match root_cause(&**error) {
            // In TLS 1.3, the alert that refuses our certificate comes after the handshake.
            cause if cause.contains(" alert ") => self.unreachable(&cause),
            cause => Failure::retry(format_args!("{}: {cause}", self.name())),
        }
    }

    fn unreachable(&self, cause: &str) -> Failure {
        Failure::unavailable(format_args!("cannot connect to {}: {cause}", self.name()))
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
}
