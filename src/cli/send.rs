//! `eventfan send`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use eventfan_core::Event;
use serde_json::json;

use crate::config::Need;
use crate::event_file::events_in;
use crate::inputs::Entrance;
use crate::invocation::Invocation;
use crate::output::say;

/// The most events and bytes that Kafka has not confirmed. Both are well within the producer's queue.
const WINDOW: usize = 10_000;
const WINDOW_BYTES: usize = 16 << 20;

/// Publish events to Kafka from files or standard input
///
/// A file holds one event, an array, or JSON Lines. Files are checked before anything is sent.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan send order.json\n  jq -c '.events[]' dump.json | eventfan send --topic shop.events"
)]
pub struct Send {
    /// Files of events; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// The topic [default: the first of `kafka.topics`]
    #[arg(long)]
    topic: Option<String>,
}

impl Send {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[Need::Kafka])?;
        let decoder = app.engine.decoders.events.clone().for_input();
        // A pipe can be read only once.
        for file in self
            .files
            .iter()
            .filter(|file| *file != Path::new("-") && (file.is_file() || !file.exists()))
        {
            events_in(file, &decoder)?.try_for_each(|event| event.map(drop))?;
        }
        let entrance = Entrance::new(
            &app.engine,
            app.config.kafka.topic_or_first(self.topic.as_ref()),
        );
        let topic = entrance.topic;
        let is_own = app.kafka.own_topics().contains(&topic);
        ensure!(!is_own, "`{topic}` is one of eventfan's own topics");
        let exists = app.kafka.inspector()?.partitions_of(topic).await?.is_some();
        ensure!(
            exists,
            "the topic `{topic}` does not exist: create it, or name another with --topic"
        );

        let files = self
            .files
            .iter()
            .map(|file| events_in(file, &decoder))
            .collect::<Result<Vec<_>>>()?;
        let mut sent = 0;
        let outcome = publish(&entrance, files.into_iter().flatten(), &mut sent).await;
        outcome.with_context(|| format!("stopped after sending {}", count(sent)))?;
        if invocation.json {
            Ok(say!("{}", json!({ "sent": sent, "topic": topic }))?)
        } else {
            Ok(say!("Sent {} to {topic}.", count(sent))?)
        }
    }
}

/// Stops at the first failure, once Kafka has answered for all that is under way, so that `sent` is exact.
async fn publish(
    entrance: &Entrance<'_>,
    mut events: impl Iterator<Item = Result<Event>>,
    sent: &mut u64,
) -> Result<()> {
    let mut under_way = VecDeque::new();
    let mut bytes = 0;
    let mut outcome = Ok(());
    let mut is_reading = true;
    loop {
        while is_reading && outcome.is_ok() && under_way.len() < WINDOW && bytes < WINDOW_BYTES {
            match events.next() {
                Some(Ok(event)) => {
                    bytes += event.json().len();
                    under_way.push_back((entrance.send(&event), event));
                }
                Some(Err(error)) => outcome = Err(error),
                None => is_reading = false,
            }
        }
        let Some((confirm, event)) = under_way.pop_front() else {
            return outcome;
        };
        bytes -= event.json().len();
        match confirm.await {
            Ok(()) => *sent += 1,
            Err(error) => {
                outcome = outcome.and(Err(anyhow!(
                    "Kafka did not take the event {:?}: {error}",
                    event.id()
                )));
            }
        }
    }
}

fn count(events: u64) -> String {
    format!("{events} event{}", if events == 1 { "" } else { "s" })
}
