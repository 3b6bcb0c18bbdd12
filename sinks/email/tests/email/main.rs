//! The email sink against Mailpit, and against a scripted relay for the faults that Mailpit does not have.

mod faults;
mod mailpit;
mod recipients;
mod scripted;
mod templates;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eventfan_core::testkit::{self, TestWorker};
use eventfan_core::{AnySink, AnyWith, Delivery, Failure, Verdict};
use eventfan_email::Email;
use serde_json::{Value, json};

const FROM: &str = "Büro <shop@example.com>";

/// A sink and one `with` table.
struct Route {
    sink: Arc<Email>,
    with: AnyWith,
}

impl Route {
    fn new(config: Value, with: Value) -> Self {
        Self::over(&repository().join("templates"), config, with)
    }

    fn over(templates: &Path, config: Value, with: Value) -> Self {
        let sink = sink(templates, config);
        Self {
            with: sink.prepare_with(&with).unwrap(),
            sink,
        }
    }

    /// Splits the delivery as the engine does, and attempts each part.
    async fn deliver(&self, delivery: &Delivery) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for recipient in self
            .sink
            .split(&self.with, delivery)
            .await
            .unwrap()
            .unwrap()
        {
            verdicts.extend(
                self.sink
                    .attempt(&[(&self.with, &delivery.to(recipient))])
                    .await,
            );
        }
        verdicts
    }

    async fn send(&self, data: Value) -> Verdict {
        self.deliver(&event(data)).await.remove(0)
    }

    async fn preview(&self, delivery: &Delivery) -> Result<Value, Failure> {
        let recipient = delivery.recipient.clone().unwrap_or("a@x.example".into());
        self.sink.show(&self.with, &delivery.to(recipient)).await
    }
}

fn sink(templates: &Path, config: Value) -> Arc<Email> {
    Arc::new(TestWorker {
        templates: templates.into(),
        ..TestWorker::default()
    })
    .add("mail", &config)
    .unwrap()
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn relay(url: &str) -> Value {
    json!({ "url": url, "from": FROM })
}

/// For tests that send nothing.
fn offline() -> Value {
    relay("smtp://localhost")
}

fn note_to(to: impl Into<Value>) -> Value {
    json!({ "to": to.into(), "subject": "Note", "text": "Hello" })
}

fn event(data: Value) -> Delivery {
    testkit::delivery(
        json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "order", "data": data }),
    )
}
