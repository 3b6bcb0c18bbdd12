//! Sends mail over connections that are kept open.
//!
//! A connection is out of the pool while it is in use, so one that is cancelled mid-dialogue is closed, never reused.

use std::time::{Duration, Instant};

use eventfan_core::Failure;
use lettre::Address;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::AsyncSmtpConnection as Connection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt, Rset};
use lettre::transport::smtp::extension::{Extension, MailParameter};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::refusal;
use crate::relay::Relay;

/// Relays and firewalls drop quiet connections, some without a word.
pub const IDLE: Duration = Duration::from_secs(20);
const GOODBYE: Duration = Duration::from_secs(1);

pub struct Pool {
    pub relay: Relay,
    from: Address,
    /// Relays refuse a client that opens too many connections.
    places: Semaphore,
    /// With the time of their last use, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(relay: Relay, from: Address, size: usize) -> Self {
        Self {
            relay,
            from,
            places: Semaphore::new(size),
            idle: Mutex::default(),
        }
    }

    pub async fn send(&self, to: &Address, mail: &[u8]) -> Result<(), Failure> {
        let _place = self.places.acquire().await;
        let mut connection = self.begin(to).await?;
        let outcome = transfer(&mut connection, to, mail).await;
        let is_usable = match &outcome {
            Ok(()) => true,
            Err(error) => error.status().is_some() && connection.command(Rset).await.is_ok(),
        };
        if is_usable {
            self.idle.lock().push((connection, Instant::now()));
        }
        outcome.map_err(|error| refusal::judge(&error))
    }

    /// Tries the sender too, and says whether the connection has TLS.
    pub async fn check(&self) -> Result<bool, Failure> {
        let connection = self.begin(&self.from).await?;
        let is_encrypted = connection.is_encrypted();
        close(connection).await;
        Ok(is_encrypted)
    }

    pub async fn close_idle(&self, at_least: Duration) {
        let stale: Vec<_> = self
            .idle
            .lock()
            .extract_if(.., |(_, used)| used.elapsed() >= at_least)
            .collect();
        for (connection, _) in stale {
            close(connection).await;
        }
    }

    /// A connection on which the sender is accepted. That also proves an idle one alive, with no NOOP.
    async fn begin(&self, to: &Address) -> Result<Connection, Failure> {
        let needs_utf8 = !(self.from.user().is_ascii() && to.user().is_ascii());
        let parameters = if needs_utf8 {
            vec![MailParameter::SmtpUtfEight]
        } else {
            Vec::new()
        };
        let sender = Mail::new(Some(self.from.clone()), parameters);
        let mut kept = self
            .idle
            .lock()
            .pop()
            .filter(|(_, used)| used.elapsed() < IDLE);
        loop {
            let is_new = kept.is_none();
            let mut connection = match kept.take() {
                Some((connection, _)) => connection,
                None => Box::pin(self.relay.connect()).await?,
            };
            if needs_utf8
                && !connection
                    .server_info()
                    .supports_feature(Extension::SmtpUtfEight)
            {
                self.idle.lock().push((connection, Instant::now()));
                return Err(if self.from.user().is_ascii() {
                    Failure::reject(format_args!("{to} needs SMTPUTF8, which the relay lacks"))
                } else {
                    Failure::unavailable("the `from` address needs SMTPUTF8, which the relay lacks")
                });
            }
            match connection.command(&sender).await {
                Ok(_) => return Ok(connection),
                Err(error) if is_new => {
                    return Err(Failure::unavailable(format_args!("MAIL FROM: {error}")));
                }
                Err(_) => {}
            }
        }
    }
}

async fn transfer(connection: &mut Connection, to: &Address, mail: &[u8]) -> Result<(), Error> {
    connection
        .command(Rcpt::new(to.clone(), Vec::new()))
        .await?;
    connection.command(Data).await?;
    // The end of the data brings a line break of its own.
    connection
        .message(mail.strip_suffix(b"\r\n").unwrap_or(mail))
        .await
        .map(drop)
}

async fn close(mut connection: Connection) {
    // It is dropped either way.
    let _ = tokio::time::timeout(GOODBYE, connection.quit()).await;
}
