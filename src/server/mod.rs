//! The HTTP server: probes, metrics, the API and the console.

mod approvals;
mod audit;
mod auth;
mod body;
mod connections;
mod console;
mod dead;
mod error;
mod events;
mod mailbox;
mod metrics;
mod requests;
mod status;
mod totals;

use std::io::{ErrorKind, IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::routing::get;
use axum::{Json, Router, middleware};
use eventfan_core::{Secret, Worker};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::auth::Caller;
use self::auth::Tokens;
use self::totals::Totals;
use crate::app::App;
pub use crate::config::Right;
use crate::config::ServerConfig;

/// How long requests that are under way get to finish.
const FAREWELL: Duration = Duration::from_secs(2);

/// What every handler can reach.
pub type Shared = Arc<Server>;

pub struct Server {
    pub app: Arc<App>,
    tokens: Tokens,
    totals: Totals,
    /// Cancelled when the worker has stopped, which ends every wait.
    closing: CancellationToken,
}

impl Server {
    /// Whether deliveries must be masked for this caller. An operator needs the originals to mend them.
    fn masks_for(&self, caller: &Caller) -> bool {
        !self.app.masks().is_empty() && !caller.can(Right::Operate)
    }
}

fn routes() -> Router<Shared> {
    Router::new()
        .merge(audit::routes())
        .merge(approvals::routes())
        .merge(console::routes())
        .merge(dead::routes())
        .merge(events::routes())
        .merge(mailbox::routes())
        .merge(metrics::routes())
        .merge(requests::routes())
        .merge(status::routes())
        .route("/api/me", get(async |caller: Caller| Json(caller)))
        .layer(middleware::map_response(error::as_json))
}

/// A server that runs until it is stopped or dropped.
pub struct Serving {
    closing: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Serving {
    /// Listens, and shows a generated token if it `is_attended`.
    pub async fn start(app: &Arc<App>, is_attended: bool) -> Result<Self> {
        let listener = bind(&app.config.server).await?;
        let address = listener.local_addr()?;
        app.listens_on(address);
        tracing::info!(%address, "listening on http://{address}");
        let (tokens, closing) = (Tokens::new(&app.config.server), CancellationToken::new());
        if let Some(token) = tokens.generated.as_ref().filter(|_| is_attended) {
            show_token(address, token);
        }
        let server = Arc::new(Server { app: app.clone(), tokens, totals: Totals::default(), closing: closing.clone() });
        let serve = connections::serve(listener, routes().with_state(server), closing.clone());
        let app = app.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                () = serve => {}
                () = app.requests.forget_expired(app.store()) => {}
            }
        });
        Ok(Self { closing, task: AbortOnDropHandle::new(task) })
    }

    pub async fn stop(mut self) {
        self.closing.cancel();
        let _ = tokio::time::timeout(FAREWELL, &mut self.task).await;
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
    let host =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    let console = format!("http://{host}/#token={token}");
    let message = "the config has no `server.tokens`, so this token serves callers on this host until the worker stops";
    let text = match std::io::stderr().is_terminal() {
        true => format!("\n  Console    {console}\n  API token  {token}\n  ({message})\n\n"),
        false => {
            let timestamp = chrono::Utc::now();
            let line = serde_json::json!({ "timestamp": timestamp, "level": "INFO", "message": message, "token": token, "console": console });
            format!("{line}\n")
        }
    };
    let _ = std::io::stderr().write_all(text.as_bytes());
}
