//! Approval workflows: rules, services and people decide on an event, and a management API is told.
//!
//! An approval is one document in the store. The `workflow` module changes it without any I/O, and writes into it
//! what is still to do. The `driver` leases those tasks, and `perform` carries them out through other sinks.
//! People and services answer at the [`Desk`].

mod config;
mod desk;
mod driver;
mod expressions;
mod ledger;
mod links;
mod perform;
mod preview;
mod view;
mod workflow;

use std::sync::Arc;

use chrono::Utc;
use eventfan_core::{CallSite, Condition, ConfigError, Delivery, Done, Failure, Scope, Setup, Sink, Verdict};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::config::{Call, Config, Escalation, OnDeadline, ReadBack, Step, Tell, With};
pub use self::desk::{Desk, DeskError, Filter, Page, Ticket};
use self::driver::Driver;
use self::expressions::Expressions;
use self::preview::Preview;
pub use self::view::{Details, Summary};
pub use self::workflow::{Answer, Change, Decision, MAX_REASON, Refusal, Standing, State, Vote};
use self::workflow::{Record, Request};

/// The sink of kind `approval`.
pub struct Approval {
    config: Config,
    driver: Arc<Driver>,
}

impl Sink for Approval {
    type Config = Config;
    type With = With;

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let expressions = Expressions::default();
        config.check(&setup.name, &expressions)?;
        Ok(Self { config, driver: Arc::new(Driver::new(setup, expressions)) })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        if with.settle.is_none() && (with.by.is_some() || with.reason.is_some()) {
            return Err(ConfigError::new("`by` and `reason` describe a decision made elsewhere; add the key `settle`"));
        }
        Ok(())
    }

    fn calls(&self) -> Vec<CallSite> {
        self.config.call_sites()
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let scope = &delivery.scope;
        if delivery.is_activity {
            return Err(Failure::reject("eventfan's own activity cannot open or settle an approval: that would loop"));
        }
        let settlement = settlement(with, scope).await?;
        let request = match settlement {
            Some(_) => None,
            None => Some(Request {
                id: scope.event.id().into(),
                event: scope.event.json().into(),
                requesters: self.requesters(scope).await?,
                hops: delivery.hops,
            }),
        };

        let (sink, case) = (&self.driver.sink, scope.case.as_deref());
        let id = case.map_or_else(|| ledger::id_of_event(sink, &scope.event), |case| ledger::id_of_case(sink, case));
        let blank = || {
            let status_url = links::new_status_url(self.driver.worker.public_url(), &id);
            Record::new(&id, sink, case, &self.config, status_url, Utc::now())
        };
        let change = |record: &mut Record, now| {
            if let Some(request) = &request {
                record.open(request, now);
            }
            if let Some((by, answer)) = &settlement {
                record.settle(by, answer, scope.event.json(), now);
            }
        };
        self.driver.ledger.update_or(&id, || Some(blank()), change).await?;
        self.driver.follow(&id).await;
        Ok(Done::default())
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        let scope = &delivery.scope;
        if let Some((by, answer)) = settlement(with, scope).await? {
            return Ok(json!({ "settle": answer.decision, "by": by, "reason": answer.reason }));
        }
        let requesters = self.requesters(scope).await?;
        let mut shown = Preview::new(self, scope, requesters.clone()).show().await?;
        (shown["requester"], shown["deadline"]) = (json!(requesters), json!(self.config.deadline));
        Ok(shown)
    }

    async fn check(&self) -> Result<String, Failure> {
        Ok(format!("{} pending", self.count(State::Pending).await?))
    }

    async fn run(&self, stop: CancellationToken) {
        self.driver.run(stop).await;
    }

    async fn is_idle(&self) -> bool {
        self.driver.is_idle().await
    }
}

impl Approval {
    /// How many of this sink's approvals are in a state. The count may be a few seconds old.
    pub async fn count(&self, state: State) -> Result<u64, Failure> {
        self.driver.ledger.count(Some(&self.driver.sink), state).await
    }

    /// Every name that the requester goes by.
    async fn requesters(&self, scope: &Scope) -> Result<Vec<String>, Failure> {
        let named = match &self.config.requester {
            Some(requester) => self.driver.expressions.condition(requester)?.value(scope).await?,
            None => {
                let event = scope.event.to_value();
                json!([event["data"]["requester"], event["data"]["user"], event["authid"]])
            }
        };
        Ok(names_in(&named))
    }
}

fn names_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(name) if !name.trim().is_empty() => vec![name.clone()],
        Value::Array(items) => items.iter().flat_map(names_in).collect(),
        Value::Object(_) => ["email", "username", "id"].iter().flat_map(|key| names_in(&value[key])).collect(),
        _ => Vec::new(),
    }
}

/// Who decided what elsewhere, if that is what this route is for.
async fn settlement(with: &With, scope: &Scope) -> Result<Option<(String, Answer)>, Failure> {
    let Some(settle) = &with.settle else { return Ok(None) };
    if scope.case.is_none() {
        return Err(Failure::reject("`settle` finds its approval by case; add this event's type to `[[cases]]`"));
    }
    let decision = if settle.test(scope).await? { Decision::Approve } else { Decision::Reject };
    let by = text_of(with.by.as_ref(), scope).await?.unwrap_or_else(|| scope.event.source().to_owned());
    let reason = text_of(with.reason.as_ref(), scope).await?.unwrap_or_default();
    Ok(Some((by, Answer { decision, reason })))
}

async fn text_of(expression: Option<&Condition>, scope: &Scope) -> Result<Option<String>, Failure> {
    let Some(expression) = expression else { return Ok(None) };
    Ok(expression.value(scope).await?.as_str().map(str::to_owned))
}
