//! `eventfan explain`.

pub mod outline;
pub mod rehearsal;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use console::style;
use eventfan_core::{Scope, redact, settings};
use serde_json::{Value, json};

use self::outline::outline;
use self::rehearsal::{Rehearsal, Replies};
use crate::event_file::events_in;
use crate::invocation::Invocation;
use crate::output::{plain, say};

/// Show which routes an event matches and what it would send, without sending it
#[derive(clap::Args)]
#[command(after_help = "\
Lookups are fetched, unless --lookup gives their reply.

Examples:
  eventfan explain events.jsonl --html out
  eventfan audit search --json --limit 1 | eventfan explain --lookup 'members=[]'")]
pub struct Explain {
    /// Events as JSON, an array or JSON Lines
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Use this reply for a lookup
    #[arg(long, value_name = "NAME=JSON", value_parser = parse_reply)]
    lookup: Vec<(String, Value)>,
    /// Save each mail's HTML in this folder
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
}

impl Explain {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[])?;
        if let Some((name, _)) = self
            .lookup
            .iter()
            .find(|(name, _)| !app.config.lookups.contains_key(name))
        {
            bail!(settings::unknown("lookup", name, app.config.lookups.keys()));
        }
        let given = self.lookup.into_iter().collect();
        let replies = Arc::new(Replies::new(given, app.engine.routing().lookups.clone()));
        let mut events = 0;
        let mut failures = 0;
        for file in &self.files {
            for event in events_in(file, &app.engine.decoders.events)? {
                let rehearsal = Rehearsal::new(&app, event?, replies.clone());
                let routes = rehearsal.routes().await;
                let mut deliveries = rehearsal.deliveries(false).await;
                events += 1;
                failures += deliveries
                    .iter()
                    .filter(|delivery| delivery.get("error").is_some())
                    .count();
                if let Some(folder) = &self.html {
                    save_html(folder, events, &mut deliveries)?;
                }
                let Scope { event, case, .. } = &rehearsal.scope;
                let text = if invocation.json {
                    let event =
                        json!({ "id": event.id(), "source": event.source(), "type": event.ty() });
                    json!({ "event": event, "case": case, "routes": routes, "deliveries": deliveries }).to_string()
                } else {
                    for_people(&rehearsal.scope, &routes, deliveries)
                };
                say!("{}", redact(&text))?;
            }
        }
        ensure!(events > 0, "the input holds no event");
        ensure!(failures == 0, "{failures} of the deliveries would fail");
        Ok(())
    }
}

fn parse_reply(argument: &str) -> Result<(String, Value)> {
    let (name, reply) = argument
        .split_once('=')
        .context("write it like 'members=[]'")?;
    Ok((name.into(), serde_json::from_str(reply)?))
}

fn save_html(folder: &Path, event: usize, deliveries: &mut [Value]) -> Result<()> {
    let numbered = (1..).zip(deliveries).flat_map(|(number, delivery)| {
        htmls_in(delivery)
            .into_iter()
            .enumerate()
            .map(move |(place, html)| (number, place, html))
    });
    for (number, place, slot) in numbered {
        let html = slot.as_str().unwrap_or_default();
        let suffix = if place == 0 {
            String::new()
        } else {
            format!("-{}", place + 1)
        };
        let file = folder.join(format!("{event}-{number}{suffix}.html"));
        // A mail names its encoding in a header. In a file, the byte order mark does.
        let saved = std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(&file, format!("\u{feff}{html}")));
        saved.with_context(|| format!("cannot write {}", file.display()))?;
        *slot = file.display().to_string().into();
    }
    Ok(())
}

/// The HTML of a delivery's mail, or of those that an approval would send.
fn htmls_in(shown: &mut Value) -> Vec<&mut Value> {
    match shown {
        Value::Array(steps) => steps.iter_mut().flat_map(htmls_in).collect(),
        Value::Object(fields) => fields
            .iter_mut()
            .flat_map(|(name, value)| match name.as_str() {
                "html" if value.is_string() => vec![value],
                "steps" | "call" | "on_approved" | "on_rejected" => htmls_in(value),
                _ => Vec::new(),
            })
            .collect(),
        _ => Vec::new(),
    }
}

fn for_people(
    Scope { event, case, .. }: &Scope,
    routes: &[Value],
    deliveries: Vec<Value>,
) -> String {
    let text = |value: &Value| plain(value.as_str().unwrap_or_default());
    let mut lines = vec![
        style(plain(&format!(
            "{} {} from {}",
            event.ty(),
            event.id(),
            event.source()
        )))
        .bold()
        .to_string(),
    ];
    lines.extend(case.iter().map(|case| format!("  case {}", plain(case))));
    for route in routes {
        let mark = match route["matches"].as_bool() {
            Some(true) => style("match").green(),
            Some(false) => style("no   ").dim(),
            None => style("error").red(),
        };
        lines.push(format!(
            "  {mark}  {} -> {}: {}",
            text(&route["route"]),
            text(&route["sink"]),
            text(&route["why"])
        ));
    }
    lines.push(
        if deliveries.is_empty() {
            "\n  Nothing would be sent.\n"
        } else {
            ""
        }
        .into(),
    );
    let whole_event = event.to_value();
    for mut delivery in deliveries {
        lines.push(
            style(format!(
                "  To {}, by {}",
                text(&delivery["sink"]),
                text(&delivery["route"])
            ))
            .bold()
            .to_string(),
        );
        let fields = delivery.as_object_mut().expect("a delivery is an object");
        let repeats_to = fields.get("recipient") == fields.get("to");
        fields.retain(|name, value| {
            !(value.is_null()
                || *value == ""
                || name == "sink"
                || name == "route"
                || (name == "recipient" && repeats_to))
        });
        let is_only_html = fields.contains_key("html") && !fields.contains_key("text");
        for value in fields.values_mut().filter(|value| **value == whole_event) {
            *value = "(the event, as it is)".into();
        }
        for html in htmls_in(&mut delivery) {
            if !is_only_html && html.as_str().is_some_and(|html| html.lines().count() > 20) {
                *html = "(see it with --html DIR or --json)".into();
            }
        }
        lines.push(outline(&delivery, 4));
    }
    lines.join("\n")
}
