//! Asks the workers to retry or give up parked deliveries, and tells the history who asked.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use chrono::Utc;
use eventfan_core::Event;
use eventfan_core::activity::Activity;
use eventfan_engine::{Engine, OrderKind, random_id};
use futures::future::try_join_all;
use serde_json::json;

use super::index::ParkedIndex;

/// How many orders are on their way to Kafka at a time.
const ORDERS_AT_ONCE: usize = 1000;

/// Leaves an order in Kafka for each of these rows that can take it, and says how many did.
///
/// The index is borrowed mutably only because its connection cannot be shared between threads.
pub async fn give_orders(
    engine: &Engine,
    index: &mut ParkedIndex,
    rows: &[i64],
    kind: OrderKind,
    actor: &str,
) -> Result<usize> {
    let mut act = Act {
        kind,
        actor,
        rows: Vec::new(),
        sinks: BTreeSet::new(),
    };
    for &row in rows {
        act.include(index, row)?;
        tokio::task::coop::consume_budget().await;
    }
    if act.rows.is_empty() {
        return Ok(0);
    }

    // The history is told first, so that no order is carried out unrecorded.
    let journal = &engine.journal;
    let activity = act.activity(engine, index)?;
    journal
        .emit(&activity, 0)
        .await
        .context("cannot write to Kafka")?;
    for rows in act.rows.chunks(ORDERS_AT_ONCE) {
        let mut sending = Vec::new();
        for &row in rows {
            let order = index.parked(row)?.order(kind, actor);
            sending.push(journal.send_parked(&order));
        }
        try_join_all(sending)
            .await
            .context("cannot write to Kafka")?;
    }
    Ok(act.rows.len())
}

/// What somebody asks for in one go.
struct Act<'a> {
    kind: OrderKind,
    actor: &'a str,
    rows: Vec<i64>,
    sinks: BTreeSet<String>,
}

impl Act<'_> {
    fn include(&mut self, index: &ParkedIndex, row: i64) -> Result<()> {
        let shown = index.summary(row)?;
        // A delivery has one row for its order, so a retry would take the place of a give-up that still waits.
        let is_given_up = shown
            .order
            .is_some_and(|order| order.kind == OrderKind::GiveUp);
        if self.kind == OrderKind::GiveUp || !is_given_up {
            self.rows.push(row);
            self.sinks.insert(shown.delivery.sink);
        }
        Ok(())
    }

    /// It does not quote the filter, since an operator may filter by a masked value.
    fn activity(&self, engine: &Engine, index: &ParkedIndex) -> Result<Event> {
        let mut data =
            json!({ "actor": self.actor, "count": self.rows.len(), "sinks": self.sinks });
        let mut case = None;
        // With these, an act on one delivery is a step in the timelines of its event and its case.
        if let [row] = self.rows[..] {
            let shown = index.whole(row)?.masked(engine);
            data["delivery"] = json!(shown.id);
            data["event"] = json!(shown.delivery.event);
            case = shown.delivery.case;
        }
        let activity = Activity {
            kind: match self.kind {
                OrderKind::Retry => "parked.retry",
                OrderKind::GiveUp => "parked.give-up",
            },
            id: format!("{:032x}", random_id()),
            time: Utc::now(),
            case: case.as_deref(),
            data,
        };
        Ok(activity.into_event(&engine.journal.name))
    }
}
