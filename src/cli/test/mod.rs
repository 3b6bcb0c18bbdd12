//! `eventfan test`.

mod compare;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use console::style;
use eventfan_core::{ConfigError, Event, activity, redact, settings};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::cli::explain::rehearsal::{Rehearsal, Replies};
use crate::config::Source;
use crate::event_file::events_in;
use crate::invocation::Invocation;
use crate::output::say;

/// Run the config's test cases, from an event to the deliveries that it must cause
#[derive(clap::Args)]
#[command(after_help = "\
A case looks like this:
  [[test]]
  name = \"a paid order is confirmed\"
  event = { type = \"shop.order.paid\", data = { email = \"ada@example.com\" } }
  expect = [{ sink = \"mail\", to = \"ada@example.com\", text = { contains = \"Thank you\" } }]")]
pub struct Test {
    /// Files of cases [default: the config's name, ending in .test.toml]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    test: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    /// A table, or the path of a file.
    event: Value,
    #[serde(default)]
    lookups: Map<String, Value>,
    expect: Vec<Value>,
}

/// The file of cases that belongs to a config.
pub fn cases_of(config: &Path) -> PathBuf {
    config.with_extension("test.toml")
}

impl Test {
    pub async fn execute(mut self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        if self.files.is_empty() {
            self.files.push(cases_of(&app.source.path));
        }
        let mut total = 0;
        let mut failed = 0;
        for file in &self.files {
            ensure!(
                file.exists(),
                "{} does not exist; `eventfan test --help` shows what goes in it",
                file.display()
            );
            let source = Source::read(file)?;
            let cases: Cases =
                settings::read(&source.tree).map_err(|error| source.locate(error))?;
            for (index, case) in cases.test.into_iter().enumerate() {
                let checked = case
                    .check(&app)
                    .and_then(|()| case.event(&app, source.dir()));
                let event = checked.map_err(|error| source.locate(error.at(index).at("test")))?;
                let replies = Arc::new(Replies {
                    given: case.lookups,
                    others: None,
                });
                let deliveries = Rehearsal::new(&app, event, replies).deliveries().await;
                let diff = redact(&compare::differences(&case.expect, &deliveries));
                total += 1;
                failed += usize::from(!diff.is_empty());
                report(&case.name, &diff, invocation.json)?;
            }
        }
        ensure!(total > 0, "there is no [[test]] to run");
        ensure!(failed == 0, "{failed} of {total} tests failed");
        if !invocation.json {
            say!("{total} passed")?;
        }
        Ok(())
    }
}

fn report(name: &str, diff: &str, as_json: bool) -> std::io::Result<()> {
    match diff {
        _ if as_json => {
            say!(
                "{}",
                json!({ "name": name, "ok": diff.is_empty(), "diff": console::strip_ansi_codes(diff) })
            )
        }
        "" => say!("{}    {name}", style("ok").green()),
        _ => say!("{}  {name}\n{diff}", style("FAIL").red()),
    }
}

impl Case {
    fn check(&self, app: &App) -> Result<(), ConfigError> {
        for (index, delivery) in self.expect.iter().enumerate() {
            let name = delivery["sink"]
                .as_str()
                .ok_or_else(|| ConfigError::new("add the key `sink`"));
            name.and_then(|name| Ok(app.engine.sinks().named(name).map(drop)?))
                .map_err(|error| error.at(index).at("expect"))?;
        }
        let known = &app.config.lookups;
        match self.lookups.keys().find(|name| !known.contains_key(*name)) {
            Some(name) => Err(
                ConfigError::new(settings::unknown("lookup", name, known.keys()))
                    .at(name)
                    .at("lookups"),
            ),
            None => Ok(()),
        }
    }

    fn event(&self, app: &App, dir: &Path) -> Result<Event, ConfigError> {
        let read = || match &self.event {
            Value::String(file) => {
                match &events_in(&dir.join(file), &app.engine.decoders.events)?
                    .take(2)
                    .collect::<Result<Vec<_>>>()?[..]
                {
                    [event] => Ok(event.clone()),
                    _ => bail!("{file} must hold exactly one event"),
                }
            }
            Value::Object(given) => {
                let is_activity = self.event["type"]
                    .as_str()
                    .is_some_and(|ty| ty.starts_with(activity::PREFIX));
                let source = if is_activity {
                    format!("/eventfan/{}", app.config.name)
                } else {
                    "/test".into()
                };
                let mut event = json!({ "specversion": "1.0", "id": "1", "source": source });
                given
                    .iter()
                    .for_each(|(name, value)| event[name] = value.clone());
                Ok(Event::parse(&event.to_string())?)
            }
            _ => bail!("expected a table, or the path of a file"),
        };
        read().map_err(|error| ConfigError::new(format_args!("{error:#}")).at("event"))
    }
}
