//! Walks a sample approval through the steps and outcomes, and renders each call without making it.

use eventfan_core::{Delivery, DeliveryId, Failure, FailureKind, Scope};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::ask::Ask;
use crate::driver::Driver;
use crate::links;
use crate::perform::Attempt;
use crate::workflow::{Answer, Decision, Job, Plan, Progress, Record, Request, TaskResult, Tell};

const SAMPLE: &str = "sample";
const SAMPLE_TOKEN: &str = "sample-token";
const SAMPLE_DECIDER: &str = "approver@example.com";
const SAMPLE_REASON: &str = "A sample reason.";

pub struct Preview<'a> {
    driver: &'a Driver,
    scope: &'a Scope,
    /// Just opened, and never stored.
    opened: Record,
    never_withdrawn: CancellationToken,
}

impl<'a> Preview<'a> {
    pub fn new(
        driver: &'a Driver,
        plan: &Plan,
        scope: &'a Scope,
        key: Option<String>,
        requesters: Vec<String>,
    ) -> Self {
        let event = &scope.event;
        let status_url = format!(
            "{}/approvals/{SAMPLE}/status/{SAMPLE}",
            driver.worker.public_url()
        );
        let time = event.time().unwrap_or_default();
        let mut opened = Record::new(
            SAMPLE,
            &driver.sink,
            scope.case.as_deref(),
            plan,
            status_url,
            time,
        );
        opened.key = key;
        opened.open(
            &Request {
                id: event.id().into(),
                event: event.json().into(),
                requesters,
                hops: 0,
            },
            time,
        );
        Self {
            driver,
            scope,
            opened,
            never_withdrawn: CancellationToken::new(),
        }
    }

    /// The `steps` that apply, `on_approved` and `on_rejected`.
    pub async fn show(&self) -> Result<Value, Failure> {
        let mut steps = Vec::new();
        let mut last = self.opened.clone();
        for (index, step) in self.opened.plan.steps.iter().enumerate() {
            let place = |failure: Failure| failure.context(format_args!("step {}", index + 1));
            let mut shown = json!({ "step": index + 1, "ask": step.ask, "decide": step.decide });
            shown["need"] = json!(step.people.as_ref().map(|_| step.quorum()));
            match self.attempt(&self.opened).begin(index).await {
                Ok(None) => continue,
                Ok(Some(progress)) => {
                    last = self.after(progress);
                    shown["people"] = json!(step.people.as_ref().map(|_| last.waiting_for()));
                    shown["problem"] = json!(last.shortage());
                    shown["call"] = self.ask(&last).await.map_err(place)?;
                }
                Err(failure) => shown["unknown"] = unknown(failure).map_err(place)?,
            }
            steps.push(without_nulls(shown));
            if last.outcome.is_some() {
                break;
            }
        }
        // A rule that comes before any question leaves one outcome.
        let certain = last
            .outcome
            .as_ref()
            .filter(|_| steps.len() == 1)
            .map(|answer| answer.decision);
        let mut shown = json!({ "steps": steps });
        for (key, decision) in [
            ("on_approved", Decision::Approve),
            ("on_rejected", Decision::Reject),
        ] {
            if let Some(tell) = last
                .plan
                .tell(decision)
                .filter(|_| certain.is_none_or(|only| only == decision))
            {
                shown[key] = self
                    .tell(tell, &decided(&last, decision))
                    .await
                    .map_err(|failure| failure.context(key))?;
            }
        }
        Ok(shown)
    }

    fn attempt<'r>(&'r self, record: &'r Record) -> Attempt<'r> {
        let mut attempt = Attempt::new(self.driver, record, 0, &self.never_withdrawn);
        attempt.scope.lookups = self.scope.lookups.clone();
        attempt
    }

    /// The approval once a step has begun.
    fn after(&self, progress: Progress) -> Record {
        let mut record = self.opened.clone();
        let task = record
            .tasks
            .iter()
            .find(|task| matches!(task.job, Job::Begin { .. }))
            .cloned();
        let outcome = TaskResult {
            task: task.expect("a new approval has its steps to begin"),
            result: Ok(progress),
        };
        record.finish(&outcome, record.opened);
        record
    }

    /// Renders everybody's question, since languages differ, and gives the first.
    async fn ask(&self, record: &Record) -> Result<Value, Failure> {
        let Some((round, step)) = record.current() else {
            return Ok(Value::Null);
        };
        let worker = &self.driver.worker;
        let sink = step.ask.as_ref().expect("only such a step has a round");
        let mut first = None;
        for person in &round.people {
            let ask = Ask {
                record,
                id: DeliveryId(0),
                person: step.people.is_some().then_some(person),
                link: links::decision_url(&worker.public_url(), SAMPLE, SAMPLE_TOKEN),
                is_reminder: false,
                is_escalation: false,
            };
            let shown = self
                .call(
                    sink,
                    &step.with,
                    ask.delivery(self.attempt(record).scope, worker.name()),
                )
                .await?;
            if let Some(fault) = ask
                .fault_in(&shown)
                .filter(|_| shown.get("unknown").is_none())
            {
                return Err(Failure::reject(fault));
            }
            first.get_or_insert(shown);
        }
        Ok(first.unwrap_or_default())
    }

    async fn tell(&self, tell: &Tell, record: &Record) -> Result<Value, Failure> {
        let delivery = Delivery::new(DeliveryId(0), self.attempt(record).scope);
        let mut shown = self.call(&tell.call, &tell.with, delivery.clone()).await?;
        let before = tell
            .before
            .as_ref()
            .map(|before| ("before", &before.call, &before.with));
        let read_back = tell
            .read_back
            .as_ref()
            .map(|read| ("read_back", &read.call, &read.with));
        for (key, sink, with) in [before, read_back].into_iter().flatten() {
            shown[key] = self
                .call(sink, with, delivery.clone())
                .await
                .map_err(|failure| failure.context(key))?;
        }
        Ok(shown)
    }

    async fn call(
        &self,
        sink: &str,
        with: &Map<String, Value>,
        delivery: Delivery,
    ) -> Result<Value, Failure> {
        let mut shown = match self
            .driver
            .worker
            .preview(sink, &with.clone().into(), &delivery)
            .await
        {
            Ok(fields @ Value::Object(_)) => fields,
            Ok(other) => json!({ "preview": other }),
            Err(failure) => json!({ "unknown": unknown(failure)? }),
        };
        shown["sink"] = sink.into();
        Ok(without_nulls(shown))
    }
}

/// The approval as it would stand if its last step ended in `decision`.
fn decided(last: &Record, decision: Decision) -> Record {
    let mut record = last.clone();
    if last
        .outcome
        .as_ref()
        .is_none_or(|ruled| ruled.decision != decision)
    {
        let need = last
            .current()
            .filter(|_| decision == Decision::Approve)
            .map_or(1, |(_, step)| step.quorum());
        record.deciders = last
            .waiting_for()
            .into_iter()
            .chain([SAMPLE_DECIDER.into()])
            .take(need)
            .collect();
        record.outcome = Some(Answer {
            decision,
            reason: SAMPLE_REASON.into(),
        });
    }
    record.state = decision.state();
    record.round = None;
    record
}

/// A lookup that has no reply now may have one when its turn comes, so that is no fault.
fn unknown(failure: Failure) -> Result<Value, Failure> {
    if failure.kind == FailureKind::Unavailable {
        Ok(failure.cause.into())
    } else {
        Err(failure)
    }
}

fn without_nulls(mut fields: Value) -> Value {
    fields
        .as_object_mut()
        .expect("it is an object")
        .retain(|_, value| !value.is_null());
    fields
}
