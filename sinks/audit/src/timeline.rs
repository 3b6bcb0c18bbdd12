//! What happened to an event or a case. Only entries that were stored as activity can tell of it.

use std::collections::{BTreeMap, BTreeSet};

use eventfan_core::store::{Cursor, Hit, Query, Term};
use eventfan_core::{Event, Failure, activity};
use eventfan_json as json;
use futures::TryStreamExt;
use serde_json::Value;

use crate::reader::Reader;

const MOST_STEPS: usize = 10_000;
/// Within the search engine's limit on the clauses of a query.
const IDS_AT_ONCE: usize = 200;

/// The story of an event or a case.
#[derive(Debug)]
pub struct Timeline {
    /// Oldest first.
    pub steps: Vec<Step>,
    /// There are more than 10,000 steps, and the oldest are left out.
    pub truncated: bool,
}

/// One thing that happened.
#[derive(Debug)]
pub struct Step {
    /// The entry that records it.
    pub hit: Hit,
    /// Such as `arrived`, `delivered`, `replayed`, `dead` or `approval approved`.
    pub what: String,
    /// To whom, by whom and why.
    pub detail: String,
}

type Hits = BTreeMap<Cursor, Hit>;

impl Reader {
    /// The timeline of the case called `name`, or else of the events with that id. A `source` asks for an event.
    pub async fn timeline(&self, name: &str, source: Option<&str>) -> Result<Timeline, Failure> {
        let mut hits = match source {
            None => self.collect(vec![vec![Term::Case(name.into())]]).await?,
            Some(_) => Hits::new(),
        };
        if hits.is_empty() {
            hits = self.of_event(name, source).await?;
        }
        let excess = hits.len().saturating_sub(MOST_STEPS);
        Ok(Timeline {
            steps: hits.into_values().skip(excess).map(Step::from).collect(),
            truncated: excess > 0,
        })
    }

    async fn of_event(&self, id: &str, source: Option<&str>) -> Result<Hits, Failure> {
        let named = |prefix: &str| {
            let parts = [("id", Some(id)), ("source", source)].into_iter();
            parts
                .filter_map(|(name, value)| {
                    Some(vec![Term::value(&format!("{prefix}{name}"), value?)])
                })
                .collect::<Vec<_>>()
        };
        let mut hits = self.collect(named("")).await?;
        hits.append(&mut self.activity(named("data.event.")).await?);

        // Who was told of an approval is in the receipts of the approval's own events.
        let own_events = hits
            .values()
            .filter(|hit| hit.is_activity)
            .filter_map(|hit| Event::parse(&hit.json).ok());
        let approvals: Vec<_> = own_events
            .filter(|event| kind(event.ty()).starts_with("approval."))
            .collect();
        for events in approvals.chunks(IDS_AT_ONCE) {
            let any = |path, part: fn(&Event) -> &str| {
                events
                    .iter()
                    .map(|event| Term::value(path, part(event)))
                    .collect()
            };
            hits.append(
                &mut self
                    .activity(vec![
                        any("data.event.id", Event::id),
                        any("data.event.source", Event::source),
                    ])
                    .await?,
            );
        }
        // In the history of release 0.1, the receipt of an ask of a service names the ask, and only the case leads to it.
        let cases: BTreeSet<_> = approvals
            .iter()
            .filter_map(|event| event.attribute("case"))
            .collect();
        let cases = cases
            .into_iter()
            .take(IDS_AT_ONCE)
            .map(|case| Term::Case(case.into()))
            .collect();
        let asks = vec![Term::value("data.event.type", "eventfan.approval.ask")];
        hits.append(&mut self.activity(vec![cases, asks]).await?);
        Ok(hits)
    }

    async fn activity(&self, mut terms: Vec<Vec<Term>>) -> Result<Hits, Failure> {
        terms.push(vec![Term::Activity(true)]);
        self.collect(terms).await
    }

    async fn collect(&self, terms: Vec<Vec<Term>>) -> Result<Hits, Failure> {
        let hits = self
            .pages(
                &Query {
                    terms,
                    ..Query::default()
                },
                MOST_STEPS + 1,
            )
            .try_concat()
            .await?;
        Ok(hits.into_iter().map(|hit| (hit.cursor, hit)).collect())
    }
}

impl From<Hit> for Step {
    fn from(hit: Hit) -> Self {
        let Ok(event) = Event::parse(&hit.json) else {
            return Self {
                hit,
                what: "damaged".into(),
                detail: "the entry is no longer an event".into(),
            };
        };
        let (what, detail) = if hit.is_activity {
            describe(
                kind(event.ty()),
                &json::to_value(event.member("data").unwrap_or("null")),
            )
        } else {
            (
                "arrived".into(),
                format!(
                    "{} {} from {}",
                    short_type(event.ty()),
                    event.id(),
                    event.source()
                ),
            )
        };
        Self { hit, what, detail }
    }
}

fn kind(ty: &str) -> &str {
    ty.strip_prefix(activity::PREFIX).unwrap_or(ty)
}

/// A type without the reversed domain and packages that Java classes bring.
pub fn short_type(ty: &str) -> &str {
    ty.rsplit('.')
        .next()
        .filter(|class| class.starts_with(char::is_uppercase))
        .unwrap_or(ty)
}

fn describe(kind: &str, data: &Value) -> (String, String) {
    let say = |label: &str, value: &Value| {
        Some(text(value))
            .filter(|text| !text.is_empty())
            .map(|text| format!("{label}{text}"))
    };
    let approval = &data["approval"];
    let actor = say("by ", &data["actor"]);
    let (what, parts) = match kind.split_once('.').unwrap_or_default() {
        ("delivery", outcome) => {
            let what = match outcome {
                "done" if data["replay"] == true => "replayed",
                "done" => "delivered",
                other => other,
            };
            let sent = format!(
                "{} to {}",
                short_type(self::kind(&text(&data["event"]["type"]))),
                text(&data["sink"])
            );
            let attempts = data["attempts"]
                .as_u64()
                .filter(|count| *count > 1)
                .map(|count| format!("{count} attempts"));
            (
                what.into(),
                vec![
                    Some(sent),
                    say("for ", &data["recipient"]),
                    attempts,
                    actor,
                    (outcome == "suppressed").then(|| "the same event came before".into()),
                    (outcome == "skipped")
                        .then(|| "its condition is false, or it has no recipient".into()),
                    say("next attempt at ", &data["until"]),
                    say("cause: ", &data["cause"]),
                ],
            )
        }
        ("approval", change) => {
            // These say what became of a decision, and must not be read as a yes.
            let outcome = match approval["decision"]
                .as_str()
                .filter(|_| matches!(change, "applied" | "failed"))
            {
                Some("approve") => Some("approved".into()),
                Some(_) => Some("rejected".into()),
                None => None,
            };
            let parts = vec![
                outcome,
                say("", &approval["sink"]),
                say("by ", &approval["deciders"])
                    .filter(|_| matches!(change, "approved" | "rejected"))
                    .or(actor),
                say("", &data["note"]),
            ];
            (format!("approval {change}"), parts)
        }
        ("parked", order) => (
            format!("asked to {}", order.replace('-', " ")),
            vec![say("", &data["sinks"]), actor],
        ),
        ("job", change) => {
            let job = &data["job"];
            let name = format!("{}: {}", text(&job["id"]), text(&job["summary"]));
            let mut parts = vec![Some(name), actor];
            if change == "ended" {
                let counts = ["delivered", "dropped"].into_iter();
                let counts = counts.filter(|count| job[count] != 0);
                parts.push(say("", &job["state"]));
                parts.extend(counts.map(|count| say(&format!("{count}: "), &job[count])));
                parts.push(say("cause: ", &job["cause"]));
            }
            (format!("job {change}"), parts)
        }
        ("record", change) => {
            let [topic, partition, offset] =
                ["topic", "partition", "offset"].map(|part| text(&data["position"][part]));
            let position = format!("{topic}/{partition}@{offset}");
            let parts = vec![Some(position), actor, say("cause: ", &data["cause"])];
            (format!("record {change}"), parts)
        }
        _ => (
            kind.replace('.', " "),
            vec![
                say("", &data["sink"]),
                actor,
                say("until ", &data["until"]),
                say("records: ", &data["records"]),
                say("cause: ", &data["cause"]),
            ],
        ),
    };
    (
        what,
        parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
    )
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(" and "),
        other => other.to_string(),
    }
}
