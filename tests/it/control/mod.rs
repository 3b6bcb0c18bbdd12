//! Several workers act as one deployment, through the control table.

mod generations;
mod rate;
mod reload;
mod starts;
mod status;
mod steering;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::*;

/// A route from one type to one sink.
fn route(ty: &str, sink: &str) -> String {
    format!("[[routes]]\ntype = '{ty}'\nto = '{sink}'\n")
}

/// Events of one type with these numbers as ids, each with a key of its own.
fn typed(ty: &str, numbers: Range<u64>) -> impl Iterator<Item = (u64, Value)> {
    numbers.map(move |number| (number, event(number, ty, json!({}))))
}

fn sorted_numbers(endpoint: &Endpoint) -> Vec<u64> {
    let mut numbers = crate::delivery::accepted_numbers(endpoint);
    numbers.sort();
    numbers
}

/// Waits until the sink's row in `status` has these fields, and gives the row.
async fn until_status(site: &Site, sink: &str, fields: Value) -> Value {
    eventually(&format!("{fields} for {sink}"), async || {
        let rows = site.json(&["status"]).await;
        let row = rows.into_iter().find(|row| row["sink"] == sink)?;
        has_fields(&row, &fields).then_some(row)
    })
    .await
}

/// Waits until this many workers hold partitions, and all `partitions` are held.
async fn until_shared(site: &Site, workers: usize, partitions: u64) {
    eventually("the partitions to be shared out", async || {
        let rows = site.json(&["status", "--workers"]).await;
        let live = rows.iter().filter(|row| row["state"] == "working");
        let held: Vec<_> = live
            .map(|row| row["partitions"].as_u64().unwrap())
            .collect();
        let holders = held.iter().filter(|count| **count > 0).count();
        (holders == workers && held.iter().sum::<u64>() == partitions).then_some(())
    })
    .await;
}

async fn sink_in_console(api: &Api, sink: &str) -> Value {
    let status = api.get("/api/status").await.expect(200).json();
    let mut sinks = status["sinks"].as_array().unwrap().iter();
    sinks
        .find(|row| row["name"] == sink)
        .cloned()
        .unwrap_or_default()
}

fn has_fields(row: &Value, fields: &Value) -> bool {
    let mut fields = fields.as_object().unwrap().iter();
    fields.all(|(name, value)| row[name] == *value)
}
