//! Reads the input and activity topics, and prints what each event caused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use console::style;
use eventfan_core::Event;
use eventfan_engine::{Offsets, Partition};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset};

use super::stage::Stage;
use crate::kafka::{Context, partition_list, record_of};
use crate::output::{plain, say};

/// Lines are held back until nothing has happened for this long, so that a case's lines stand together.
const QUIET: Duration = Duration::from_millis(700);
/// Of more cases than this at once, the rest are only counted.
const MAX_CASES: usize = 30;

struct Line {
    time: DateTime<Utc>,
    is_caused: bool,
    text: String,
}

pub struct Narrator<'a> {
    stage: &'a Stage,
    json: bool,
    topics: Vec<String>,
    consumer: BaseConsumer<Context>,
    read_to: Offsets,
    /// By case, or else by event.
    untold: HashMap<String, Vec<Line>>,
    told_actions: usize,
    /// How many more cases to print.
    pub room: usize,
    pub events: usize,
    /// Deliveries and dead letters, by sink.
    pub outcomes: BTreeMap<String, [usize; 2]>,
    /// The ids of approvals, under `failed` and `stalled`.
    pub troubled: BTreeMap<String, HashSet<String>>,
}

impl<'a> Narrator<'a> {
    pub async fn new(stage: &'a Stage, json: bool) -> Result<Self> {
        let app = &stage.app;
        let topics = app.kafka.routed_topics();
        let read_to = app.kafka.ends_of(&topics).await?;
        let consumer = app.kafka.clients.consumer(Some("narrator"), &[])?;
        consumer.assign(&partition_list(
            read_to
                .keys()
                .map(|partition| (partition, Offset::Beginning)),
        ))?;

        Ok(Self {
            stage,
            json,
            topics,
            consumer,
            read_to,
            untold: HashMap::new(),
            told_actions: 0,
            room: MAX_CASES,
            events: 0,
            outcomes: BTreeMap::new(),
            troubled: BTreeMap::new(),
        })
    }

    /// Tells what happens, for ever.
    pub async fn follow(&mut self, is_playing: bool) -> Result<()> {
        loop {
            tokio::time::sleep(QUIET).await;
            if !self.read()? {
                self.room = if is_playing { self.room } else { MAX_CASES };
                self.tell()?;
            }
        }
    }

    /// Tells all that has happened so far.
    pub async fn catch_up(&mut self) -> Result<()> {
        let ends = self.stage.app.kafka.ends_of(&self.topics).await?;
        while ends
            .iter()
            .any(|(partition, end)| self.read_to[partition] < *end)
        {
            self.read()?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.tell()
    }

    /// Whether there was anything to read.
    fn read(&mut self) -> Result<bool> {
        let mut found = Vec::new();
        while let Some(polled) = self.consumer.poll(Duration::ZERO) {
            let message = polled?;
            let partition = Partition {
                topic: message.topic().into(),
                number: message.partition(),
            };
            self.read_to.insert(partition, message.offset() + 1);
            let decoders = &self.stage.app.engine.decoders;
            let is_activity = decoders.is_activity(message.topic());
            let arrived = message
                .timestamp()
                .to_millis()
                .and_then(DateTime::from_timestamp_millis);
            let events = decoders
                .for_topic(message.topic())
                .decode(&record_of(&message))
                .events;
            found.extend(
                events
                    .into_iter()
                    .map(|event| (event, is_activity, arrived.unwrap_or_default())),
            );
        }
        for (event, is_activity, arrived) in &found {
            if self.json {
                say!("{}", eventfan_json::one_line(event.json()))?;
            }
            let (about, text) = if *is_activity {
                self.caused(event)
            } else {
                self.arrived(event)
            };
            let time = event.time().filter(|_| *is_activity).unwrap_or(*arrived);
            self.untold.entry(about).or_default().push(Line {
                time,
                is_caused: *is_activity,
                text,
            });
        }
        Ok(!found.is_empty())
    }

    fn arrived(&mut self, event: &Event) -> (String, String) {
        self.events += 1;
        let routing = self.stage.app.engine.routing();
        let case = routing.scope(event.clone(), false).case;
        let mut text = format!("{} {}", event.ty(), event.id());
        // These leave no receipt to tell of.
        let keepers = routing
            .sinks
            .iter()
            .filter(|sink| !sink.traits.writes_receipts);
        for sink in keepers {
            let mut routes = routing.routes_to(&sink.name).iter();
            if routes.any(|route| route.when.is_none() && route.matches(event.ty(), false)) {
                text += &format!(", kept by {}", sink.name);
            }
        }
        (
            case.map_or_else(|| format!("event {}", event.id()), |case| case.to_string()),
            text,
        )
    }

    fn caused(&mut self, activity: &Event) -> (String, String) {
        let value = activity.to_value();
        let field = |path: &str| {
            value["data"]
                .pointer(path)
                .and_then(|found| found.as_str())
                .unwrap_or_default()
        };
        let after = |lead: &str, text: &str| {
            if text.is_empty() {
                String::new()
            } else {
                format!("{lead}{text}")
            }
        };
        let sink = field("/sink");
        let to = after(" to ", field("/recipient"));
        let text = match activity.ty().trim_start_matches("eventfan.") {
            "delivery.done" => {
                self.outcomes.entry(sink.into()).or_default()[0] += 1;
                match self.stage.mailbox.subject_of(field("/delivery")) {
                    Some(subject) => format!("{sink}{to}: \"{subject}\""),
                    None if field("/route").is_empty() => format!("{sink}: called{to}"),
                    None => format!("{sink}: delivered{to}"),
                }
            }
            "delivery.dead" => {
                self.outcomes.entry(sink.into()).or_default()[1] += 1;
                format!("{sink}: DEAD LETTER{to}: {}", field("/cause"))
            }
            kind => {
                if let Some(trouble @ ("failed" | "stalled")) = kind.strip_prefix("approval.") {
                    self.troubled
                        .entry(trouble.into())
                        .or_default()
                        .insert(field("/approval/id").into());
                }
                let actors = match value["data"]["approval"]["deciders"].as_array() {
                    Some(all) if kind == "approval.approved" => {
                        all.iter().filter_map(|name| name.as_str()).collect()
                    }
                    _ => vec![field("/actor")],
                };
                let rest = [
                    after(" ", sink),
                    after(" by ", &actors.join(", ")),
                    after(": ", field("/note")),
                ];
                kind.replace('.', " ") + &rest.concat() + &after(": ", field("/cause"))
            }
        };
        let about = match field("/event/id") {
            "" => "the worker".into(),
            id => format!("event {id}"),
        };
        (activity.attribute("case").map_or(about, Into::into), text)
    }

    fn tell(&mut self) -> Result<()> {
        let mut cases: Vec<_> = self.untold.drain().filter(|_| !self.json).collect();
        cases
            .iter_mut()
            .for_each(|(_, lines)| lines.sort_by_key(|line| (line.time, line.is_caused)));
        cases.sort_by(|(a, a_lines), (b, b_lines)| (a_lines[0].time, a).cmp(&(b_lines[0].time, b)));
        let had_room = self.room > 0;
        let shown = cases.len().min(self.room);
        self.room -= shown;
        for (about, lines) in &cases[..shown] {
            say!("\n{}", style(plain(about)).bold())?;
            for same in lines.chunk_by(|a, b| a.text == b.text) {
                let times = if same.len() > 1 {
                    format!(" ({} times)", same.len())
                } else {
                    String::new()
                };
                if same[0].is_caused {
                    say!("    {}{times}", plain(&same[0].text))?
                } else {
                    say!("  {}{times}", style(plain(&same[0].text)).cyan())?
                }
            }
        }
        if had_room && shown < cases.len() {
            say!("\nThe rest is only counted here; the history has it all.")?;
        }
        if let Some(stand_ins) = &self.stage.stand_ins {
            let actions = &stand_ins.apiman.lock().actions;
            for (body, status) in actions[self.told_actions..].iter().take(shown) {
                say!(
                    "\nApiman's stand-in got POST /actions/contracts {}: {status}",
                    plain(&body.to_string())
                )?;
            }
            self.told_actions = actions.len();
        }
        Ok(())
    }
}
