//! Clears dead letters without calling a sink, and tells the history who did.

use anyhow::{Context, Result};
use eventfan_core::Event;
use futures::future::try_join_all;
use serde_json::json;

use crate::dead::DeadLetter;
use crate::dispatch::REPLAY_HEADER;
use crate::engine::Engine;
use crate::journal::Outgoing;

pub async fn drop_letters(engine: &Engine, letters: &[DeadLetter], actor: &str) -> Result<()> {
    let mut drops = Vec::new();
    for letter in letters {
        let receipt = engine.receipt_of("dropped", letter, &letter.as_record(), Some(actor));
        let receipt = receipt.unwrap_or_else(|| notice(engine, "record.dropped", letter, actor));
        drops.push(clear(engine, letter, receipt));
    }
    try_join_all(drops).await.map(drop)
}

/// Puts a record that was unreadable back into its topic. Gives `false` if it still is.
pub async fn republish(engine: &Engine, letter: &DeadLetter, actor: &str) -> Result<bool> {
    let mut record = letter.as_record();
    let decoded = engine.decoders.for_topic(record.topic).decode(&record);
    let is_copied = record.value.is_some() || !decoded.events.is_empty();
    if decoded.unreadable.is_some() || !is_copied {
        return Ok(false);
    }
    let mark = (REPLAY_HEADER, Some(letter.id.as_bytes()));
    record.headers.push(mark);
    let again = Outgoing {
        topic: record.topic,
        key: record.key,
        headers: &record.headers,
        value: record.value,
    };
    let sent = engine.journal.producer.send(again).await;
    sent.with_context(|| format!("cannot write to the topic {}", record.topic))?;
    let receipt = notice(engine, "record.republished", letter, actor);
    clear(engine, letter, receipt).await?;
    Ok(true)
}

/// An unreadable record has no event to name, and its cause quotes no data.
fn notice(engine: &Engine, kind: &str, letter: &DeadLetter, actor: &str) -> Event {
    let data = json!({
        "cause": letter.cause,
        "position": letter.position,
        "dead_letter": letter.id,
        "actor": actor,
    });
    engine.journal.activity(kind, data)
}

/// The receipt goes first, so that no letter vanishes without one.
async fn clear(engine: &Engine, letter: &DeadLetter, receipt: Event) -> Result<()> {
    let recorded = engine.journal.emit(&receipt, 0).await;
    recorded.context("cannot write to the history")?;
    let cleared = engine.journal.clear_dead_letter(letter).await;
    cleared.context("cannot clear a dead letter")
}
