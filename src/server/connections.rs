//! Accepts connections, and keeps them from using up the files that deliveries need.
//!
//! At the limit, the connection that has been idle the longest makes room, so idle callers cannot shut out a probe.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

const MOST_CONNECTIONS: u64 = 10_000;
/// The server gets one in this many of the files that the process may open.
const SHARE_OF_FILES: u64 = 4;
/// How long a connection may wait for a request's headers. Common proxies close theirs after 60 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// A new connection has this long to send its request before it can be closed for another.
const GRACE: Duration = Duration::from_millis(250);
/// How long to wait when every connection is busy, or accepting fails.
const PAUSE: Duration = Duration::from_millis(20);

/// Serves until `closing`, and then until the requests that are under way have their answers.
pub async fn serve(listener: TcpListener, router: Router, closing: CancellationToken) {
    let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    let limit = (files / SHARE_OF_FILES).min(MOST_CONNECTIONS) as usize;
    let idle = Arc::new(IdleConnections::default());
    let mut connections = JoinSet::new();
    let accept = async {
        for number in 0..=u64::MAX {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            while connections.len() >= limit {
                idle.close_oldest();
                let _ = timeout(PAUSE, connections.join_next()).await;
            }
            let connection = Connection::new(number, idle.clone());
            connections.spawn(connection.serve(socket, peer, router.clone(), closing.clone()));
        }
    };
    closing.run_until_cancelled(accept).await;
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// What closes each connection that has no request under way, by how long that has been so.
#[derive(Default)]
struct IdleConnections(Mutex<BTreeMap<(Instant, u64), CancellationToken>>);

impl IdleConnections {
    fn close_oldest(&self) {
        let mut idle = self.0.lock();
        if let Some(oldest) = idle
            .first_entry()
            .filter(|entry| entry.key().0.elapsed() >= GRACE)
        {
            oldest.remove().cancel();
        }
    }
}

struct Connection {
    number: u64,
    idle_since: Mutex<Instant>,
    evicted: CancellationToken,
    all_idle: Arc<IdleConnections>,
}

impl Connection {
    fn new(number: u64, all_idle: Arc<IdleConnections>) -> Arc<Self> {
        let connection = Self {
            number,
            idle_since: Mutex::new(Instant::now()),
            evicted: CancellationToken::new(),
            all_idle,
        };
        connection.become_idle();
        Arc::new(connection)
    }

    async fn serve(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        router: Router,
        closing: CancellationToken,
    ) {
        let _ = socket.set_nodelay(true);
        let router = TowerToHyperService::new(router);
        let service = service_fn(|mut request: hyper::Request<_>| {
            self.end_idleness();
            request.extensions_mut().insert(ConnectInfo(peer));
            let connection = self.clone();
            let response = router.call(request);
            async move { response.await.inspect(|_| connection.become_idle()) }
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT);
        let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            _ = &mut serving => {}
            () = self.evicted.cancelled() => {}
            () = closing.cancelled() => {
                serving.as_mut().graceful_shutdown();
                let _ = serving.await;
            }
        }
    }

    fn become_idle(&self) {
        let now = Instant::now();
        *self.idle_since.lock() = now;
        self.all_idle
            .0
            .lock()
            .insert((now, self.number), self.evicted.clone());
    }

    fn end_idleness(&self) {
        let since = *self.idle_since.lock();
        self.all_idle.0.lock().remove(&(since, self.number));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end_idleness();
    }
}
