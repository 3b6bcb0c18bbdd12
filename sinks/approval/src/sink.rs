//! The sink: opens and settles approvals.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use eventfan_core::{
    CallSite, Condition, ConfigError, Delivery, Done, Failure, Scope, Setup, Sink, Traits, Verdict,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, With};
use crate::driver::Driver;
use crate::expressions::Expressions;
use crate::preview::Preview;
use crate::workflow::{Answer, Decision, Opening, Plan, Record, Request, State};
use crate::{ids, links};

/// The sink of kind `approval`.
pub struct Approval {
    config: Config,
    plan: Plan,
    pub(crate) driver: Arc<Driver>,
}

impl Sink for Approval {
    type Config = Config;
    type With = With;

    const VARIABLES: &[&str] = &["approval", "response"];

    fn build(config: Config, setup: &Setup) -> Result<Self, ConfigError> {
        let expressions = Expressions::default();
        config.check(&setup.name, &expressions)?;
        Ok(Self {
            plan: config.plan(),
            config,
            driver: Arc::new(Driver::new(setup, expressions)),
        })
    }

    fn prepare(&self, with: &mut With) -> Result<(), ConfigError> {
        if with.settle.is_none() && (with.by.is_some() || with.reason.is_some()) {
            return Err(ConfigError::new(
                "`by` and `reason` describe a decision made elsewhere; add the key `settle`",
            ));
        }
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits {
            // A request that comes again after an expiry opens a new approval.
            knows_repeats: true,
            uses_store: true,
            ..Traits::default()
        }
    }

    fn calls(&self) -> Vec<CallSite> {
        self.config.call_sites()
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let scope = &delivery.scope;
        if delivery.is_activity {
            return Err(Failure::reject(
                "eventfan's own activity cannot open or settle an approval: that would loop",
            ));
        }
        let id = match self.settlement(with, scope).await? {
            Some((by, answer)) => self.settle(scope, &by, &answer).await?,
            None => self.open(delivery, self.key_of(scope)?.as_deref()).await?,
        };
        self.driver.follow(&id).await;
        Ok(Done::default())
    }

    async fn preview(&self, with: &With, delivery: &Delivery) -> Result<Value, Failure> {
        let scope = &delivery.scope;
        let key = self.key_of(scope)?;
        if let Some((by, answer)) = self.settlement(with, scope).await? {
            return Ok(json!({ "settle": answer.decision, "by": by, "reason": answer.reason }));
        }
        let requesters = self.requesters(scope).await?;
        let mut shown = Preview::new(&self.driver, &self.plan, scope, key, requesters.clone())
            .show()
            .await?;
        shown["requester"] = json!(requesters);
        shown["deadline"] = json!(self.config.deadline);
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
        self.driver
            .storage
            .count(Some(&self.driver.sink), state)
            .await
    }

    /// Opens the request's approval unless it has one, and gives its id.
    async fn open(&self, delivery: &Delivery, key: Option<&str>) -> Result<String, Failure> {
        let scope = &delivery.scope;
        let request = Request {
            id: scope.event.id().into(),
            event: scope.event.json().into(),
            requesters: self.requesters(scope).await?,
            hops: delivery.hops,
        };
        let mut id = self.first_id(scope, key).await?;
        loop {
            match self
                .update(&id, scope, key, |record, now| record.open(&request, now))
                .await?
            {
                Opening::Taken => return Ok(id),
                Opening::Expired => id = ids::of_successor(&id),
                Opening::Conflict(first) => {
                    let name = key.or(scope.case.as_deref()).unwrap_or_default();
                    let advice = if key.is_some() {
                        "make the sink's `key` hold"
                    } else {
                        "set the sink's `key` to"
                    };
                    return Err(Failure::reject(format_args!(
                        "`{name}` already has an approval, for event {first}, and this request has other data; to give each request its own, {advice} what tells them apart"
                    )));
                }
            }
        }
    }

    /// Tells the approval of a decision that was made elsewhere, and gives its id.
    async fn settle(&self, scope: &Scope, by: &str, answer: &Answer) -> Result<String, Failure> {
        let key = match self.key_of(scope) {
            Ok(key) => key,
            // An approval from before the sink had a `key` is settled by its case, as it was then.
            Err(_) if self.has_approval_by_case(scope).await? => None,
            Err(failure) => return Err(failure),
        };
        let key = key.as_deref();
        let first = self.first_id(scope, key).await?;
        let succession = self.driver.storage.succession(&first).await?;
        let expired = succession
            .windows(2)
            .find(|pair| pair[0].is_settled_by(&scope.event, answer.decision, &pair[1]));
        let settled = expired.map(|pair| &pair[0]).or(succession.last());
        let id = settled.map_or(first, |record| record.id.clone());
        self.update(&id, scope, key, |record, now| {
            record.settle(by, answer, scope.event.json(), now)
        })
        .await?;
        Ok(id)
    }

    /// Changes the approval with this id, which is made if there is none.
    async fn update<T>(
        &self,
        id: &str,
        scope: &Scope,
        key: Option<&str>,
        change: impl Fn(&mut Record, DateTime<Utc>) -> T,
    ) -> Result<T, Failure> {
        let blank = || {
            let status_url = links::new_status_url(&self.driver.worker.public_url(), id);
            let record = Record::new(
                id,
                &self.driver.sink,
                scope.case.as_deref(),
                &self.plan,
                status_url,
                Utc::now(),
            );
            Some(Record {
                key: key.map(Into::into),
                ..record
            })
        };
        let (_, outcome) = self
            .driver
            .storage
            .update_or(id, blank, change)
            .await?
            .expect("there is a blank one");
        Ok(outcome)
    }

    fn key_of(&self, scope: &Scope) -> Result<Option<String>, Failure> {
        let key = self
            .config
            .key
            .as_ref()
            .map(|key| key.render_at_hand(scope));
        let key = key.transpose().map_err(|failure| failure.context("key"))?;
        if key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            return Err(Failure::reject("key: it is empty"));
        }
        Ok(key)
    }

    async fn has_approval_by_case(&self, scope: &Scope) -> Result<bool, Failure> {
        let Some(case) = &scope.case else {
            return Ok(false);
        };
        Ok(self
            .driver
            .storage
            .get(&ids::of_key(&self.driver.sink, case))
            .await?
            .is_some())
    }

    /// The id of the first approval that this event can be about. One that is stored keeps the id that it has.
    async fn first_id(&self, scope: &Scope, key: Option<&str>) -> Result<String, Failure> {
        let sink = &self.driver.sink;
        let storage = &self.driver.storage;
        match (key, scope.case.as_deref()) {
            (Some(key), Some(case)) => {
                // The case's approval may have been opened before the sink had a `key`.
                let of_case = ids::of_key(sink, case);
                let request = storage
                    .latest(&of_case)
                    .await?
                    .and_then(|record| record.request);
                let earlier_key = request.and_then(|request| {
                    let mut earlier = Scope::new(request.event());
                    earlier.case = scope.case.clone();
                    self.key_of(&earlier).ok()?
                });
                Ok(if earlier_key.as_deref() == Some(key) {
                    of_case
                } else {
                    ids::of_key(sink, key)
                })
            }
            (None, Some(case)) => Ok(ids::of_key(sink, case)),
            (key, None) => {
                let of_event = ids::of_event(sink, &scope.event);
                for id in [&ids::of_event_by_time(sink, &scope.event), &of_event] {
                    if storage
                        .get(id)
                        .await?
                        .is_some_and(|record| record.was_opened_by(&scope.event))
                    {
                        return Ok(id.clone());
                    }
                }
                Ok(key.map_or(of_event, |key| ids::of_key(sink, key)))
            }
        }
    }

    /// Who decided what elsewhere, if that is what this route is for.
    async fn settlement(
        &self,
        with: &With,
        scope: &Scope,
    ) -> Result<Option<(String, Answer)>, Failure> {
        let Some(settle) = &with.settle else {
            return Ok(None);
        };
        if scope.case.is_none() && self.config.key.is_none() {
            return Err(Failure::reject(
                "`settle` finds its approval by case; add this event's type to `[[cases]]`, or give the sink a `key`",
            ));
        }
        let decision = if settle.test(scope).await? {
            Decision::Approve
        } else {
            Decision::Reject
        };
        let by = text_of(with.by.as_ref(), scope)
            .await?
            .unwrap_or_else(|| scope.event.source().to_owned());
        let reason = text_of(with.reason.as_ref(), scope)
            .await?
            .unwrap_or_default();
        Ok(Some((by, Answer { decision, reason })))
    }

    /// Every name that the requester goes by.
    async fn requesters(&self, scope: &Scope) -> Result<Vec<String>, Failure> {
        let named = match &self.config.requester {
            Some(requester) => {
                self.driver
                    .expressions
                    .condition(requester)?
                    .value(scope)
                    .await?
            }
            None => {
                let event = scope.event.to_value();
                json!([
                    event["data"]["requester"],
                    event["data"]["user"],
                    event["authid"]
                ])
            }
        };
        Ok(names_in(&named))
    }
}

fn names_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(name) if !name.trim().is_empty() => vec![name.clone()],
        Value::Array(items) => items.iter().flat_map(names_in).collect(),
        Value::Object(_) => ["email", "username", "id"]
            .iter()
            .flat_map(|key| names_in(&value[key]))
            .collect(),
        _ => Vec::new(),
    }
}

async fn text_of(expression: Option<&Condition>, scope: &Scope) -> Result<Option<String>, Failure> {
    let Some(expression) = expression else {
        return Ok(None);
    };
    Ok(expression.value(scope).await?.as_str().map(str::to_owned))
}
