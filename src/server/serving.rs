//! Listens, and serves all routes until it is stopped.

use std::io::{ErrorKind, IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::routing::get;
use axum::{Json, Router, middleware};
use eventfan_core::Secret;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::auth::Caller;
use super::state::{Server, Shared};
use super::{
    approvals, audit, connections, console, dead, error, events, jobs, mailbox, metrics, parked,
    requests, sinks, status,
};
use crate::config::ServerConfig;

/// How long requests that are under way get to finish.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

fn routes() -> Router<Shared> {
    Router::new()
        .merge(audit::routes())
        .merge(approvals::routes())
        .merge(console::routes())
        .merge(dead::routes())
        .merge(events::routes())
        .merge(jobs::routes())
        .merge(mailbox::routes())
        .merge(metrics::routes())
        .merge(parked::routes())
        .merge(requests::routes())
        .merge(sinks::routes())
        .merge(status::routes())
        .route("/api/me", get(async |caller: Caller| Json(caller)))
        .layer(middleware::map_response(error::as_json))
}

/// A socket that is not served yet. The server's links depend on its port.
pub struct Listening {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Listening {
    pub async fn bind(config: &ServerConfig) -> Result<Self> {
        let listener = bind(config).await?;
        let address = listener.local_addr()?;
        tracing::info!(%address, "listening on http://{address}");
        Ok(Self { listener, address })
    }

    /// Shows a generated token if the worker `is_attended`.
    pub fn serve(self, server: Server, is_attended: bool) -> Serving {
        if is_attended && let Some(token) = &server.tokens.generated {
            show_token(self.address, token);
        }
        let closing = server.closing.clone();
        let engine = server.engine.clone();
        let serve = connections::serve(
            self.listener,
            routes().with_state(Arc::new(server)),
            closing.clone(),
        );
        let task = tokio::spawn(async move {
            tokio::select! {
                () = serve => {}
                () = engine.requests.forget_expired() => {}
            }
        });
        Serving {
            closing,
            task: AbortOnDropHandle::new(task),
        }
    }
}

/// A server that runs until it is stopped or dropped.
pub struct Serving {
    closing: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Serving {
    pub async fn stop(mut self) {
        self.closing.cancel();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, &mut self.task).await;
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

/// Without `listen`, a worker that finds the usual port taken uses a free one, so that several can share a host.
async fn bind(config: &ServerConfig) -> Result<TcpListener> {
    let address = config.address();
    match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && config.listen.is_none() => {
            TcpListener::bind((address.ip(), 0)).await
        }
        bound => bound,
    }
    .with_context(|| format!("cannot listen on {address}; change `server.listen`"))
}

/// Goes past the log's filter, in the log's form.
fn show_token(address: SocketAddr, token: &Secret) {
    let token = token.expose();
    let host = if address.ip().is_unspecified() {
        format!("localhost:{}", address.port())
    } else {
        address.to_string()
    };
    let console = format!("http://{host}/#token={token}");
    let message = "the config has no `server.tokens`, so this token serves callers on this host until the worker stops";
    let text = if std::io::stderr().is_terminal() {
        format!("\n  Console    {console}\n  API token  {token}\n  ({message})\n\n")
    } else {
        let timestamp = chrono::Utc::now();
        let line = serde_json::json!({ "timestamp": timestamp, "level": "INFO", "message": message, "token": token, "console": console });
        format!("{line}\n")
    };
    let _ = std::io::stderr().write_all(text.as_bytes());
}
