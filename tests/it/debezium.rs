//! Apiman's outbox, from PostgreSQL through Kafka Connect and Debezium to a webhook.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Cluster, Endpoint, Finished, Site, eventually, services, until};

const CONNECTORS: &str = "http://127.0.0.1:8083/connectors";

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn a_connector_with_default_settings_carries_the_outbox() {
    let mut site = Site::new(Cluster::real(), 1).await;
    site.topic = format!("{}.public.outbox", site.name);
    site.cluster.create_topic(&site.topic, 1).await;
    // The default plug-in does not come with PostgreSQL.
    let connector = json!({ "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput" });
    carries_committed_rows_only(&site, connector).await;
}

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn the_shipped_connector_carries_the_outbox() {
    let site = Site::new(Cluster::real(), 1).await;
    let mut connector: Value =
        serde_json::from_str(include_str!("../../config/debezium.json")).unwrap();
    connector["transforms.outbox.route.topic.replacement"] = site.topic.as_str().into();
    carries_committed_rows_only(&site, connector).await;
}

async fn carries_committed_rows_only(site: &Site, connector: Value) {
    let name = &site.name;
    sql("postgres", &format!("CREATE DATABASE {name}")).await;
    sql(name, include_str!("../../config/debezium-outbox.sql")).await;
    start_connector(name, connector).await;

    let sample = include_str!("../../config/apiman.jsonl").lines();
    let events: Vec<Value> = sample
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let mut abandoned = events[0].clone();
    abandoned["id"] = "999".into();
    sql(name, &(transaction(&abandoned) + "ROLLBACK")).await;
    for event in &events {
        sql(name, &(transaction(event) + "COMMIT")).await;
    }

    let endpoint = Endpoint::accepting().await;
    site.configure(&format!(
        "[server]\nlisten = '127.0.0.1:0'\n\
         [sinks.hook]\nkind = 'webhook'\nurl = '{}'\n\
         [[routes]]\ntype = '#'\nto = 'hook'",
        endpoint.url
    ));
    let mut worker = site.worker();
    until("every committed event", || {
        endpoint.accepted_count() >= events.len()
    })
    .await;
    reqwest::Client::new()
        .delete(format!("{CONNECTORS}/{name}"))
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    assert!(worker.end("TERM").await.success());
    site.drain().await;

    let mut arrived: Vec<Value> = endpoint
        .accepted()
        .iter()
        .map(|request| essence(&request.json()))
        .collect();
    arrived.sort_by_key(|event| event["id"].to_string());
    assert_eq!(arrived, events.iter().map(essence).collect::<Vec<_>>());
    assert_eq!(
        site.json(&["dead", "list"]).await,
        [] as [Value; 0],
        "deletes and tombstones are skipped"
    );

    // A server has only ten slots.
    let drop_slot = format!(
        "SELECT 'dropped', pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
         WHERE slot_name = '{name}' AND NOT active"
    );
    eventually("the slot's release", async || {
        sql(name, &drop_slot)
            .await
            .contains("dropped")
            .then_some(())
    })
    .await;
    sql("postgres", &format!("DROP DATABASE {name} WITH (FORCE)")).await;
}

/// Points a connector at the database `name`, and returns when it follows that database's log.
async fn start_connector(name: &str, mut connector: Value) {
    for (key, value) in [
        ("database.hostname", "127.0.0.1"),
        ("database.user", "postgres"),
        ("database.dbname", name),
        ("slot.name", name),
        ("topic.prefix", name),
    ] {
        connector[key] = value.into();
    }
    let request = reqwest::Client::new()
        .put(format!("{CONNECTORS}/{name}/config"))
        .json(&connector);
    let response = request.send().await.unwrap();
    assert!(
        response.status().is_success(),
        "{}",
        response.text().await.unwrap()
    );
    let streaming = format!(
        "SELECT state FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = '{name}'"
    );
    eventually("the connector", async || {
        sql(name, &streaming)
            .await
            .contains("streaming")
            .then_some(())
    })
    .await;
}

/// As Apiman does, adds the event's row and deletes it again. The transaction is left open.
fn transaction(event: &Value) -> String {
    let [id, version, source, subject, time, ty] =
        ["id", "eventversion", "source", "subject", "time", "type"]
            .map(|name| event[name].as_str().unwrap());
    format!(
        "BEGIN; INSERT INTO outbox (id, event_version, payload, source, subject, time, type) \
         VALUES ({id}, {version}, $${}$$, '{source}', '{subject}', '{time}', '{ty}'); \
         DELETE FROM outbox WHERE id = {id}; ",
        event["data"]
    )
}

/// What a row says of its event, with the time spelled one way.
fn essence(event: &Value) -> Value {
    let time = chrono::DateTime::parse_from_rfc3339(event["time"].as_str().unwrap()).unwrap();
    let attributes = ["id", "source", "type", "subject", "eventversion", "data"]
        .map(|name| (name, event[name].clone()));
    attributes
        .into_iter()
        .chain([("time", time.timestamp_micros().into())])
        .collect()
}

async fn sql(database: &str, statements: &str) -> String {
    let mut psql = Command::new(services(0, &["which", "psql"]).await);
    psql.args([
        "--no-psqlrc",
        "--tuples-only",
        "--host=127.0.0.1",
        "--port=5432",
        "--username=postgres",
    ]);
    Finished::of(
        psql.args([database, "--command", statements])
            .env("PGCLIENTENCODING", "UTF8"),
    )
    .await
    .succeeded()
    .stdout
}
