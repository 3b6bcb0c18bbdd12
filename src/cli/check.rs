//! `eventfan check`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use console::style;
use eventfan_core::redact;
use futures::future::join_all;
use serde_json::json;

use crate::app::App;
use crate::invocation::Invocation;
use crate::output::{json_lines, plain, say, table};

const PATIENCE: Duration = Duration::from_secs(30);

/// Check the config, its templates and its conditions, offline
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan check\n  eventfan check --live --config production.toml"
)]
pub struct Check {
    /// Also try every connection, and list the permissions that the worker needs
    #[arg(long)]
    live: bool,
}

impl Check {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        let counts = format!(
            "valid; sinks: {}, routes: {}",
            app.config.sinks.len(),
            app.config.routes.len()
        );
        report(
            &app.source.path.display().to_string(),
            &Ok(counts),
            invocation.json,
        )?;
        if !self.live {
            return Ok(());
        }
        let sinks = app.engine.sinks();
        let sinks = join_all(sinks.iter().map(async |sink| {
            (
                format!("sink {}", sink.name),
                sink.check().await.map_err(Into::into),
            )
        }));
        let queues = app
            .inputs
            .iter()
            .flat_map(|input| input.queues.iter().map(move |queue| (input, queue)));
        let inputs = join_all(queues.map(async |(input, queue)| {
            (
                format!("input {}", queue.input),
                in_time(async { Ok(input.check(queue).await?) }).await,
            )
        }));
        let store = async { Ok(app.store.check().await?) };
        let (kafka, store, sinks, inputs) =
            tokio::join!(in_time(kafka(&app)), in_time(store), sinks, inputs);
        let results: Vec<_> = [("kafka".into(), kafka), ("store".into(), store)]
            .into_iter()
            .chain(sinks)
            .chain(inputs)
            .collect();
        for (what, result) in &results {
            report(what, result, invocation.json)?;
        }
        if invocation.json {
            json_lines(
                permissions(&app)
                    .iter()
                    .map(|[on, name, needs]| json!({ "on": on, "name": name, "needs": needs })),
            )?;
        } else {
            say!("")?;
            table(["ON", "NAME", "THE WORKER NEEDS"], permissions(&app))?;
        }
        let failed = results.iter().filter(|(_, result)| result.is_err()).count();
        ensure!(
            failed == 0,
            "{failed} of {} connections failed",
            results.len()
        );
        Ok(())
    }
}

fn report(what: &str, result: &Result<String>, as_json: bool) -> std::io::Result<()> {
    let detail = redact(
        &result
            .as_ref()
            .map_or_else(|error| format!("{error:#}"), Clone::clone),
    );
    let mark = if result.is_ok() {
        style("ok  ").green()
    } else {
        style("FAIL").red()
    };
    if as_json {
        say!(
            "{}",
            json!({ "check": what, "ok": result.is_ok(), "detail": detail })
        )
    } else {
        say!("{mark}  {what}: {}", plain(&detail))
    }
}

async fn in_time(work: impl Future<Output = Result<String>>) -> Result<String> {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer in {PATIENCE:?}")))
}

/// Reads the topics' metadata and each group's offsets. It creates and joins nothing.
async fn kafka(app: &App) -> Result<String> {
    app.kafka.check_input_topics().await?;
    let inspector = app.kafka.inspector()?;
    let partitions = inspector.partitions(&app.config.kafka.topics).await?;
    app.kafka.check_groups(&groups(app)).await?;
    let mut found = format!("the input topics exist; partitions: {}", partitions.len());
    for topic in app.kafka.own_topics() {
        if inspector.partitions_of(topic).await?.is_none() {
            found += &format!("; `run` will create {topic}");
        }
    }
    for topic in app.kafka.check_own_topics().await? {
        found +=
            &format!("; the broker does not show the settings of {topic}, so they are not checked");
    }
    Ok(found)
}

fn groups(app: &App) -> Vec<String> {
    let sinks: Vec<_> = app.engine.sinks().iter().cloned().collect();
    app.kafka.groups_of(&app.engine.routing(), &sinks)
}

/// Kafka's ACL operations and Elasticsearch's privileges: on what, its name, and which.
fn permissions(app: &App) -> Vec<[String; 3]> {
    let config = &app.config;
    let mut rows = Vec::new();
    let mut need =
        |on: &str, name: &str, needs: &str| rows.push([on, name, needs].map(str::to_owned));
    for topic in config.kafka.topics.iter() {
        need(
            "Kafka topic",
            topic,
            "Read, Describe; Write if inputs or `send` publish to it",
        );
    }
    need(
        "Kafka topic",
        &app.kafka.activity_topic,
        "Read, Write, Describe, DescribeConfigs; Create unless it exists",
    );
    let kafka = &app.kafka;
    for table in [&kafka.dead_topic, &kafka.parked_topic, &kafka.control_topic] {
        need(
            "Kafka topic",
            table,
            "Read, Write, Describe, DescribeConfigs; Create unless it exists, compacted",
        );
    }
    for group in groups(app) {
        need("Kafka group", &group, "Read, Describe");
    }
    need("Kafka group", &app.kafka.reader_group(), "Describe");
    if config.store.url.is_some() {
        need("Store cluster", "", "manage_index_templates, monitor");
        need(
            "Store indices",
            &format!("{}-*", config.name),
            "create_index, write, read, maintenance",
        );
        need(
            "Store indices",
            &format!("{}-audit-*", config.name),
            "view_index_metadata, delete_index if `retain` is set",
        );
    }
    rows
}
