//! `eventfan test`.

mod case;
mod compare;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use console::style;
use eventfan_core::{redact, settings};
use serde::Deserialize;
use serde_json::json;

use self::case::Case;
use crate::config::{Source, TomlFile};
use crate::invocation::Invocation;
use crate::output::say;

/// Run the config's test cases, from events to the deliveries that they must cause
#[derive(clap::Args)]
#[command(after_help = "\
A case looks like this:
  [[test]]
  name = \"a paid order is confirmed\"
  event = { type = \"shop.order.paid\", data = { email = \"ada@example.com\" } }
  expect = [{ sink = \"mail\", to = \"ada@example.com\", text = { contains = \"Thank you\" } }]")]
pub struct Test {
    /// Files of cases [default: the name of each of the config's files, ending in .test.toml]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    test: Vec<Case>,
}

/// The file of cases that belongs to a config.
pub fn cases_of(config: &Path) -> PathBuf {
    config.with_extension("test.toml")
}

/// The files of cases that a config has. With none, the one that it should have.
fn files_beside(source: &Source) -> Vec<PathBuf> {
    let mut files = vec![cases_of(&source.path)];
    files.extend(source.included().map(cases_of));
    files.retain(|file| file.exists());
    if files.is_empty() {
        files.push(cases_of(&source.path));
    }
    files
}

impl Test {
    pub async fn execute(mut self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app_with(&[])?;
        if self.files.is_empty() {
            self.files = files_beside(&app.source);
        }
        let mut total = 0;
        let mut failed = 0;
        for file in &self.files {
            ensure!(
                file.exists(),
                "{} does not exist; `eventfan test --help` shows what goes in it",
                file.display()
            );
            let file = TomlFile::read(file)?;
            let cases: Cases = settings::read(&file.tree).map_err(|error| file.locate(error))?;
            for (index, case) in cases.test.iter().enumerate() {
                let diff = case.run(&app, file.dir()).await;
                let diff = diff.map_err(|error| file.locate(error.at(index).at("test")))?;
                let diff = redact(&diff);
                total += 1;
                failed += usize::from(!diff.is_empty());
                report(&case.name, &diff, invocation.json)?;
            }
        }
        ensure!(total > 0, "there is no [[test]] to run");
        let note = if app.config.gaps.has_any {
            "; they ran without some of the config's variables, see `eventfan check`"
        } else {
            ""
        };
        ensure!(failed == 0, "{failed} of {total} tests failed{note}");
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
