//! Carries out one task: evaluates steps, asks, tells the management API, or announces.

use eventfan_core::activity::Activity;
use eventfan_core::{
    Delivery, DeliveryId, Failure, FailureKind, Reply, Scope, Verdict, json_or_text,
};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::ask::Ask;
use crate::driver::Driver;
use crate::workflow::{
    Answer, Job, Progress, ReadBack, Record, Refusal, Request, State, Step, Task, TaskResult, Tell,
};
use crate::{links, view};

/// The most people that one expression may name.
const MAX_PEOPLE: usize = 500;

impl Driver {
    pub async fn perform(
        &self,
        record: &Record,
        mut task: Task,
        withdrawn: &CancellationToken,
    ) -> TaskResult {
        let result = Attempt::new(self, record, task.id, withdrawn)
            .make(&mut task.job)
            .await;
        if let Err(failure) = &result
            && !withdrawn.is_cancelled()
        {
            let message = match task.job {
                Job::Apply { .. } => "the call with a decision failed",
                Job::Ask { .. } => "an ask failed",
                Job::Begin { .. } | Job::Escalate { .. } => "a step could not be evaluated",
                Job::Announce => "a change could not be announced",
            };
            let request = record.request.as_ref().map(Request::event);
            let cause = self
                .worker
                .masks()
                .hidden_in(&request)
                .hide_in(&failure.cause);
            self.warn(
                message,
                Some(&record.id),
                &Failure {
                    cause,
                    ..failure.clone()
                },
            );
        }
        TaskResult { task, result }
    }
}

pub struct Attempt<'a> {
    driver: &'a Driver,
    record: &'a Record,
    /// The same on every attempt at the task.
    id: DeliveryId,
    is_retry: bool,
    /// The request, and `approval`.
    pub scope: Scope,
    withdrawn: &'a CancellationToken,
}

impl<'a> Attempt<'a> {
    pub fn new(
        driver: &'a Driver,
        record: &'a Record,
        task: u64,
        withdrawn: &'a CancellationToken,
    ) -> Self {
        let request = record
            .request
            .as_ref()
            .expect("an approval has no tasks before its request");
        let mut scope = Scope::new(request.event());
        scope.case = record.case.as_deref().map(Into::into);
        scope.lookups = driver.worker.lookups();
        let id = DeliveryId::hash(&[&record.id, &record.opened.to_rfc3339(), &task.to_string()]);
        let is_retry = record
            .tasks
            .iter()
            .any(|known| known.id == task && known.problem.is_some());
        Self {
            driver,
            record,
            id,
            is_retry,
            withdrawn,
            scope: scope.with("approval", json!(record.summary())),
        }
    }

    async fn make(&self, job: &mut Job) -> Result<Progress, Failure> {
        let plan = &self.record.plan;
        match job {
            Job::Announce => self.announce().await,
            Job::Begin { step } => {
                for step in *step..plan.steps.len() {
                    let begun = self
                        .begin(step)
                        .await
                        .map_err(|failure| failure.context(place(step)))?;
                    if let Some(progress) = begun {
                        return Ok(progress);
                    }
                }
                Ok(Progress::NoStepLeft)
            }
            Job::Escalate { step } => {
                let escalation = plan.steps[*step]
                    .escalate
                    .as_ref()
                    .expect("only such a step escalates");
                let people = self
                    .people(&escalation.people)
                    .await
                    .map_err(|failure| failure.context(place(*step)))?;
                Ok(Progress::ToAsk {
                    step: *step,
                    people,
                })
            }
            Job::Ask {
                step,
                person,
                reminder,
                escalated,
            } => {
                let token = self.driver.signer.token(&self.record.id, *step, person);
                let ask = Ask {
                    record: self.record,
                    id: self.id,
                    person: plan.steps[*step].people.is_some().then_some(person),
                    link: links::decision_url(
                        &self.driver.worker.public_url(),
                        &self.record.id,
                        &token,
                    ),
                    is_reminder: *reminder,
                    is_escalation: *escalated,
                };
                self.ask(&plan.steps[*step], &ask)
                    .await
                    .map_err(|failure| failure.context(format_args!("asking {person}")))
            }
            Job::Apply { sent } => {
                let tell = self
                    .record
                    .outcome
                    .as_ref()
                    .and_then(|outcome| plan.tell(outcome.decision));
                self.apply(tell.expect("only a decision with a call is applied"), sent)
                    .await
            }
        }
    }

    fn hops(&self) -> u32 {
        self.record
            .request
            .as_ref()
            .map_or(0, |request| request.hops)
    }

    async fn announce(&self) -> Result<Progress, Failure> {
        let record = self.record;
        let worker = &self.driver.worker;
        let request = view::request_of(record);
        for notice in &record.notices {
            let change = &record.history[notice.change];
            let mut data =
                json!({ "approval": notice.approval, "note": change.note, "event": request });
            if let Some(actor) = &change.actor {
                data["actor"] = json!(actor);
            }
            // The approval quotes that event, and masks need it to tell which of the words to hide.
            if let Some(settlement) = record
                .settlement
                .as_ref()
                .filter(|_| notice.approval.state == State::Superseded)
            {
                data["settlement"] = eventfan_json::to_value(settlement);
            }
            let kind = format!("approval.{}", change.kind);
            let id = format!("{}-{}", record.id, change.time.timestamp_millis());
            let activity = Activity {
                kind: &kind,
                id,
                time: change.time,
                case: record.case.as_deref(),
                data,
            };
            worker
                .emit(activity.into_event(worker.name()), self.hops())
                .await?;
        }
        Ok(Progress::Announced(record.history.len()))
    }

    /// `None` if the step is skipped.
    pub async fn begin(&self, index: usize) -> Result<Option<Progress>, Failure> {
        let step = &self.record.plan.steps[index];
        let expressions = &self.driver.expressions;
        if let Some(when) = &step.when
            && !expressions.condition(when)?.test(&self.scope).await?
        {
            return Ok(None);
        }
        Ok(Some(match (step.decide, &step.people) {
            (Some(decision), _) => {
                let reason = expressions.template(step.reason.as_deref().unwrap_or_default())?;
                Progress::Ruled {
                    step: index,
                    answer: Answer {
                        decision,
                        reason: reason.render(&self.scope).await?,
                    },
                }
            }
            (None, Some(people)) => Progress::ToAsk {
                step: index,
                people: self.people(people).await?,
            },
            (None, None) => Progress::ToAsk {
                step: index,
                people: step.ask.iter().cloned().collect(),
            },
        }))
    }

    async fn people(&self, expression: &str) -> Result<Vec<String>, Failure> {
        let fault =
            |what: &str| Failure::reject(format_args!("people `{expression}`: it gives {what}"));
        let listed = match self
            .driver
            .expressions
            .condition(expression)?
            .value(&self.scope)
            .await?
        {
            Value::Array(many) if many.len() > MAX_PEOPLE => {
                return Err(fault(&format!("over {MAX_PEOPLE} people")));
            }
            Value::Array(many) => many,
            one => vec![one],
        };
        let address = |person: &Value| match person {
            Value::Null => None,
            Value::String(address) => Some(address.trim())
                .filter(|address| !address.is_empty())
                .map(|a| Ok(a.into())),
            _ => Some(Err(fault("something other than addresses"))),
        };
        listed.iter().filter_map(address).collect()
    }

    async fn ask(&self, step: &Step, ask: &Ask<'_>) -> Result<Progress, Failure> {
        let worker = &self.driver.worker;
        let sink = step.ask.as_ref().expect("only such a step asks");
        let with = step.with.clone().into();
        let delivery = self.as_our_own(ask.delivery(self.scope.clone(), worker.name()));
        let done = worker.call(sink, &with, &delivery).await?;
        if ask.person.is_some() {
            // The message went out all the same, since they may have a token to answer with.
            let fault = worker
                .preview(sink, &with, &delivery)
                .await
                .ok()
                .and_then(|preview| ask.fault_in(&preview));
            return fault.map_or(Ok(Progress::Asked(None)), |fault| {
                Err(Failure::reject(fault))
            });
        }
        match done.reply {
            None
            | Some(Reply {
                status: Some(202), ..
            }) => Ok(Progress::Asked(None)),
            Some(reply) => match serde_json::from_slice::<Answer>(&reply.body) {
                Ok(answer) if answer.is_too_long() => Err(Failure::reject(Refusal::LongReason)),
                Ok(answer) => Ok(Progress::Asked(Some(answer))),
                Err(_) => Err(Failure::reject(
                    r#"the reply is neither 202 nor {"decision": "approve" | "reject"}"#,
                )),
            },
        }
    }

    /// Keeps `sent` true to whether the management API may have acted on a call of ours.
    async fn apply(&self, tell: &Tell, sent: &mut bool) -> Result<Progress, Failure> {
        if let Some(before) = &tell.before {
            self.call("before", &before.call, &before.with, false)
                .await?;
        }
        match self.read_back(tell.read_back.as_ref(), *sent).await {
            Ok(Some(ending)) => return Ok(ending),
            Err(failure) if *sent || failure.kind == FailureKind::Unavailable => {
                return Err(failure);
            }
            // If the API still waits, no earlier call had any effect.
            Ok(None) => *sent &= tell.read_back.is_none(),
            // A first call is safe even if the state cannot be read.
            Err(_) => {}
        }
        let Err(failure) = self.call("call", &tell.call, &tell.with, *sent).await else {
            return Ok(Progress::Applied);
        };
        let status = failure.reply.as_ref().and_then(|reply| reply.status);
        *sent |= status.map_or(failure.kind != FailureKind::Reject, |status| status >= 500);
        let found = self.read_back(tell.read_back.as_ref(), *sent).await;
        // A call that timed out, here or at a gateway, may yet take effect.
        let is_over = status.is_some_and(|status| !matches!(status, 502 | 504));
        if is_over && tell.read_back.is_some() && matches!(found, Ok(None)) {
            *sent = false;
        }
        found.ok().flatten().ok_or(failure)
    }

    /// How the approval ends, unless the management API still awaits the decision.
    async fn read_back(
        &self,
        read: Option<&ReadBack>,
        sent: bool,
    ) -> Result<Option<Progress>, Failure> {
        let Some(read) = read else { return Ok(None) };
        let verdict = self.call("read_back", &read.call, &read.with, false).await;
        let reply = verdict.as_ref().map_or_else(
            |failure| failure.reply.as_deref(),
            |done| done.reply.as_ref(),
        );
        if let Some(reply) = reply {
            let scope = self.scope.clone().with("response", response(reply));
            let same = if sent {
                Progress::Applied
            } else {
                Progress::Forestalled
            };
            for (condition, ending) in [
                (Some(&read.applied), same),
                (read.superseded.as_ref(), Progress::Superseded),
            ] {
                let Some(condition) = condition else { continue };
                match self
                    .driver
                    .expressions
                    .condition(condition)?
                    .test(&scope)
                    .await
                {
                    Ok(true) => return Ok(Some(ending)),
                    Err(failure) if verdict.is_ok() => return Err(failure.context("read_back")),
                    Ok(false) | Err(_) => {}
                }
            }
        }
        verdict.map(|_| None)
    }

    async fn call(
        &self,
        part: &str,
        sink: &str,
        with: &Map<String, Value>,
        is_retry: bool,
    ) -> Verdict {
        let delivery = self.as_our_own(Delivery::new(self.id.part(part), self.scope.clone()));
        let delivery = Delivery {
            is_retry,
            wants_reply: true,
            ..delivery
        };
        let verdict = self
            .driver
            .worker
            .call(sink, &with.clone().into(), &delivery)
            .await;
        verdict.map_err(|failure| failure.context(format_args!("{part} to {sink}")))
    }

    fn as_our_own(&self, delivery: Delivery) -> Delivery {
        Delivery {
            is_retry: self.is_retry,
            hops: self.hops(),
            withdrawn: Some(self.withdrawn.clone()),
            ..delivery
        }
    }
}

fn place(step: usize) -> String {
    format!("step {}", step + 1)
}

fn response(reply: &Reply) -> Value {
    json!({ "status": reply.status, "body": json_or_text(&reply.body) })
}
