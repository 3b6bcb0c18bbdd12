//! The parts that handlers use.

use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use eventfan_approval::{Approval, Approvals};
use eventfan_audit::Reader;
use eventfan_engine::Engine;
use eventfan_stand_ins::Mailbox;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::auth::{Caller, Tokens};
use super::error::ApiError;
use super::totals::{ApprovalCounts, Totals};
use crate::config::{Config, Right};
use crate::consumer::Health;
use crate::control::Control;
use crate::dead::DeadMirror;
use crate::deployment::{DeadCounts, Operator};
use crate::inputs::Input;
use crate::kafka::Kafka;
use crate::parked::ParkedMirror;

/// What every handler can reach.
pub type Shared = Arc<Server>;

pub struct Server {
    pub config: Arc<Config>,
    pub public_url: String,
    pub kafka: Arc<Kafka>,
    pub control: Arc<Control>,
    pub engine: Arc<Engine>,
    pub inputs: Arc<[Input]>,
    pub history: Reader,
    pub approvals: watch::Receiver<Approvals>,
    pub health: Arc<Health>,
    pub dead: Arc<DeadMirror>,
    pub parked: ParkedMirror,
    /// Under `dev`.
    pub mailbox: Option<Arc<Mailbox>>,
    pub tokens: Tokens,
    pub totals: Totals,
    /// Cancelled when the worker has stopped, which ends every wait.
    pub closing: CancellationToken,
}

impl Server {
    /// Whether deliveries must be masked for this caller. An operator needs the originals to mend them.
    pub fn masks_for(&self, caller: &Caller) -> bool {
        !self.engine.journal.masks.is_empty() && !caller.can(Right::Operate)
    }

    /// With the approval sinks as they are now.
    pub fn approvals(&self) -> Approvals {
        self.approvals.borrow().clone()
    }

    pub fn operator<'a>(&'a self, caller: &'a Caller) -> Operator<'a> {
        Operator {
            name: &caller.name,
            kafka: &self.kafka,
            control: &self.control,
            engine: &self.engine,
        }
    }

    pub fn require_ready(&self) -> Result<(), ApiError> {
        match &*self.health.not_ready.lock() {
            Some(problem) => Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("not ready: {problem}"),
            )),
            None => Ok(()),
        }
    }

    /// The dead letters that stand, and the approvals if any sink makes them.
    pub async fn totals(&self) -> (Option<DeadCounts>, Option<ApprovalCounts>) {
        let has_approvals = self.engine.sinks().of_kind::<Approval>().next().is_some();
        let approvals = async {
            if has_approvals {
                self.totals.approvals(self.approvals()).await
            } else {
                None
            }
        };
        tokio::join!(self.totals.dead(&self.dead), approvals)
    }
}

impl FromRequestParts<Shared> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, server: &Shared) -> Result<Self, ApiError> {
        let ConnectInfo(peer) = request
            .extensions
            .get()
            .expect("the server records each peer");
        let authorization = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        server.tokens.caller(authorization, *peer)
    }
}
