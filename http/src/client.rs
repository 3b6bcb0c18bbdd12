//! Sends requests through reqwest, and replaces its connections when they are old or stuck.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use eventfan_core::{ConfigError, Failure, Tls, root_cause};
use native_tls::TlsConnector;
use parking_lot::Mutex;
use reqwest::{Proxy, Request, redirect, retry};
use tower::util::MapFutureLayer;
use url::Url;

use crate::dials::Dials;
use crate::response::Response;

const USER_AGENT: &str = concat!("eventfan/", env!("CARGO_PKG_VERSION"));
/// Less than common servers keep an idle connection for.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// A busy connection never idles. Without this, it would never follow a change of DNS or reach a new instance.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Probes keep an idle connection alive in firewalls, and show when its other end has vanished.
const PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// How often a request that an HTTP/2 server declined to begin is sent again at once.
const RESENDS: u32 = 3;
/// How long a body that nobody wants may take. It is read so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What a [`Client`] is made from.
pub struct ClientSettings<'a> {
    /// A private authority, or a client certificate.
    pub tls: &'a Tls,
    /// Without one, the proxy comes from the environment.
    pub proxy: Option<Proxy>,
    /// How long the caller waits for an exchange. Connecting gets half of it, so that a silent host is an outage.
    pub timeout: Duration,
    /// The most bytes of a body that are read, after decompression.
    pub max_reply: usize,
}

/// A client for one origin. It follows no redirects, and its errors never show a URL's path or query.
pub struct Client {
    /// The scheme, host and port, which unlike the rest of a URL are never secret.
    origin: String,
    connector: Connector,
    max_reply: usize,
    pool: Mutex<Arc<Pool>>,
}

struct Connector {
    host: String,
    tls: TlsConnector,
    proxy: Option<Proxy>,
    timeout: Duration,
    dials: Dials,
}

/// reqwest cannot be told to close a connection, so its client is replaced as a whole.
/// The requests that are under way keep the old one until they end.
struct Pool {
    client: reqwest::Client,
    created: Instant,
    answers: AtomicU64,
    is_stuck: AtomicBool,
}

impl Client {
    /// A client for the origin of `url`. It connects on first use.
    pub fn new(url: &Url, settings: &ClientSettings) -> Result<Self, ConfigError> {
        let connector = Connector {
            host: url.host_str().unwrap_or_default().into(),
            tls: crate::tls::connector(settings.tls)?,
            proxy: settings.proxy.clone(),
            timeout: settings.timeout / 2,
            dials: Dials::default(),
        };
        let pool = connector
            .new_pool()
            .map_err(|error| ConfigError::new(root_cause(&error)))?;
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            connector,
            max_reply: settings.max_reply,
            pool: Mutex::new(pool),
        })
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Sends a request. Unless the caller `wants_body`, a slow body is left unread.
    pub async fn send(&self, request: Request, wants_body: bool) -> Result<Response, Failure> {
        self.connector.dials.have_room().await;
        let pool = self.current_pool()?;
        let watchdog = Watchdog::start(&pool, self.connector.timeout);
        // All of a sink's calls share one task, and so its cooperative budget in tokio.
        // Once that is spent, each further call would be polled in vain.
        let sent = tokio::task::unconstrained(pool.client.execute(request)).await;
        let mut incoming = sent.map_err(|error| self.failure(error))?;
        pool.answers.fetch_add(1, Relaxed);
        drop(watchdog);

        let mut body = Vec::new();
        let cut_short = if incoming.content_length() == Some(0) {
            None
        } else if wants_body {
            self.read_body(&mut incoming, &mut body).await.err()
        } else {
            let drain = async {
                // The start is kept for an error to quote. A server that echoes as it reads needs the rest read too.
                let _ = self.read_body(&mut incoming, &mut body).await;
                while let Ok(Some(_)) = incoming.chunk().await {}
            };
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, drain).await;
            None
        };
        let headers = std::mem::take(incoming.headers_mut());
        Ok(Response {
            status: incoming.status(),
            headers,
            body: body.into(),
            cut_short,
        })
    }

    async fn read_body(
        &self,
        incoming: &mut reqwest::Response,
        body: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        while let Some(chunk) = incoming
            .chunk()
            .await
            .map_err(|error| self.failure(error))?
        {
            let room = self.max_reply - body.len();
            body.extend_from_slice(&chunk[..chunk.len().min(room)]);
            if chunk.len() > room {
                return Err(Failure::reject(format_args!(
                    "the reply is over `max_reply`, {} bytes",
                    self.max_reply
                )));
            }
        }
        Ok(())
    }

    fn current_pool(&self) -> Result<Arc<Pool>, Failure> {
        let mut pool = self.pool.lock();
        if pool.is_stuck.load(Relaxed) || pool.created.elapsed() > MAX_AGE {
            *pool = self
                .connector
                .new_pool()
                .map_err(|error| self.failure(error))?;
        }
        Ok(pool.clone())
    }

    fn failure(&self, error: reqwest::Error) -> Failure {
        let error = error.without_url();
        let cause = root_cause(&error);
        // In TLS 1.3, the alert that refuses our certificate comes after the handshake.
        if error.is_connect() || cause.contains(" alert ") {
            Failure::unavailable(format_args!("cannot connect to {}: {cause}", self.origin))
        } else if error.is_builder() {
            Failure::reject(format_args!("the request cannot be made: {cause}"))
        } else {
            Failure::retry(format_args!("{}: {cause}", self.origin))
        }
    }
}

impl Connector {
    fn new_pool(&self) -> reqwest::Result<Arc<Pool>> {
        let resends = retry::for_host(self.host.clone())
            .no_budget()
            .max_retries_per_request(RESENDS);
        let resends = resends.classify_fn(|exchange| {
            if exchange.error().is_some_and(was_declined) {
                exchange.retryable()
            } else {
                exchange.success()
            }
        });
        let dials = self.dials.clone();
        let mut builder = reqwest::Client::builder()
            .connector_layer(MapFutureLayer::new(move |dial| dials.count(dial)))
            .tls_backend_preconfigured(self.tls.clone())
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .retry(resends)
            .connect_timeout(self.timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .tcp_keepalive(PROBE_INTERVAL)
            .http2_keep_alive_interval(PROBE_INTERVAL)
            .http2_keep_alive_timeout(PROBE_INTERVAL);
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(proxy.clone());
        }
        Ok(Arc::new(Pool {
            client: builder.build()?,
            created: Instant::now(),
            answers: AtomicU64::new(0),
            is_stuck: AtomicBool::new(false),
        }))
    }
}

/// A server that retires a connection, or has too many streams, declines those that it has not begun.
fn was_declined(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let Some(error) = causes.find_map(|cause| cause.downcast_ref::<h2::Error>()) else {
        return false;
    };
    match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
        _ => false,
    }
}

/// Marks the pool as stuck if a request ends after a long time in which no request got an answer.
///
/// Cancelling a request closes its HTTP/1 connection. An HTTP/2 connection stays, and may go on answering pings.
struct Watchdog<'a> {
    pool: &'a Pool,
    answers_before: u64,
    suspect_from: Instant,
}

impl<'a> Watchdog<'a> {
    fn start(pool: &'a Pool, patience: Duration) -> Self {
        Self {
            pool,
            answers_before: pool.answers.load(Relaxed),
            suspect_from: Instant::now() + patience,
        }
    }
}

impl Drop for Watchdog<'_> {
    fn drop(&mut self) {
        if self.pool.answers.load(Relaxed) == self.answers_before
            && Instant::now() >= self.suspect_from
        {
            self.pool.is_stuck.store(true, Relaxed);
        }
    }
}
