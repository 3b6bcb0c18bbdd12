//! An approval sink at work, and the scripted sinks that it calls.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use eventfan_approval::{Answer, Approval, Approvals, Refusal};
use eventfan_core::testkit::{self, TestWorker};
use eventfan_core::{ConfigError, Delivery, Done, Reply, Setup, Sink, Verdict};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Gives the verdicts that it was told to, and then succeeds.
#[derive(Default)]
pub struct Scripted {
    verdicts: Mutex<VecDeque<Verdict>>,
    calls: Mutex<Vec<(Value, Delivery)>>,
    /// Calls end only once they are withdrawn.
    pub is_busy: Mutex<bool>,
}

impl Scripted {
    pub fn then(&self, verdict: Verdict) {
        self.verdicts.lock().push_back(verdict);
    }

    pub fn calls(&self) -> Vec<(Value, Delivery)> {
        self.calls.lock().clone()
    }
}

impl Sink for Scripted {
    type Config = Value;
    type With = Value;

    fn build(_: Value, _: &Setup) -> Result<Self, ConfigError> {
        Ok(Self::default())
    }

    async fn deliver(&self, with: &Value, delivery: &Delivery) -> Verdict {
        self.calls.lock().push((with.clone(), delivery.clone()));
        if *self.is_busy.lock() {
            delivery.withdrawn.as_ref().unwrap().cancelled().await;
        }
        self.verdicts
            .lock()
            .pop_front()
            .unwrap_or(Ok(Done::default()))
    }
}

pub fn reply(status: u16, body: Value) -> Verdict {
    Ok(Done {
        reply: Some(Reply {
            status: Some(status),
            content_type: None,
            body: body.to_string().into(),
        }),
    })
}

pub fn request(plan: &str) -> Value {
    let data = json!({ "plan": plan, "user": { "email": "req@x" } });
    json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "requested", "data": data })
}

pub struct Bench {
    pub worker: Arc<TestWorker>,
    pub sink: Arc<Approval>,
    pub approvals: Approvals,
    pub mail: Arc<Scripted>,
    pub rules: Arc<Scripted>,
    pub api: Arc<Scripted>,
    running: DropGuard,
}

fn start(worker: &Arc<TestWorker>, plan: &Value) -> (Arc<Approval>, Approvals, DropGuard) {
    let sink = worker.add::<Approval>("signup", plan).unwrap();
    let (stop, running) = (CancellationToken::new(), sink.clone());
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move { running.run(stop).await });
    (sink.clone(), Approvals::new(worker.clone(), [sink]), guard)
}

impl Bench {
    pub fn new(plan: Value) -> Self {
        let in_memory = eventfan_store::Config {
            path: Some(":memory:".into()),
            ..Default::default()
        };
        let store = eventfan_store::open(&in_memory, "test", Path::new(".")).unwrap();
        let worker = Arc::new(TestWorker {
            store: Some(store),
            ..TestWorker::default()
        });
        let [mail, rules, api] =
            ["mail", "rules", "api"].map(|name| worker.add(name, &Value::Null).unwrap());
        let (sink, approvals, running) = start(&worker, &plan);
        Self {
            worker,
            sink,
            approvals,
            mail,
            rules,
            api,
            running,
        }
    }

    pub fn restart(&mut self, plan: Value) {
        (self.sink, self.approvals, self.running) = start(&self.worker, &plan);
    }

    pub async fn open(&self, plan: &str) {
        let mut delivery = testkit::delivery(request(plan));
        delivery.scope.case = Some("case".into());
        self.sink
            .deliver(&Default::default(), &delivery)
            .await
            .unwrap();
    }

    /// Tells of an approval made elsewhere, and gives the event that does so.
    pub async fn settle(&self) -> Value {
        let mut delivery = testkit::delivery(request("Settled"));
        delivery.scope.case = Some("case".into());
        let with =
            eventfan_core::settings::read(&json!({ "settle": "true", "by": "'priya'" })).unwrap();
        self.sink.deliver(&with, &delivery).await.unwrap();
        delivery.event().to_value()
    }

    pub fn link_of(&self, person: &str) -> String {
        let (_, mail) = self
            .mail
            .calls()
            .into_iter()
            .find(|(_, to)| to.recipient.as_deref() == Some(person))
            .unwrap();
        mail.scope.variable("approval").unwrap()["link"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn vote(&self, link: &str, answer: &Answer) -> Result<(), Refusal> {
        let [.., id, "decide", token] = link.split('/').collect::<Vec<_>>()[..] else {
            panic!("{link} is no link")
        };
        self.approvals.vote(id, token, answer).await.unwrap().1
    }

    /// The kinds of what was emitted.
    pub fn announced(&self) -> String {
        let emitted = self.worker.emitted.lock();
        emitted
            .iter()
            .map(|event| event.ty().trim_start_matches("eventfan.approval."))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn until(&self, holds: impl Fn() -> bool) {
        let wait = async {
            while !holds() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), wait)
            .await
            .unwrap_or_else(|_| panic!("{}", self.announced()));
    }
}
