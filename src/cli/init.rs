//! `eventfan init`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::Dir;

use super::Invocation;
use super::output::say;
use super::schema::schema;
use super::test::cases_of;
use crate::shipped::{APIMAN_CONFIG, APIMAN_STORY, TEMPLATES};

const STARTER: [&str; 2] = [include_str!("../../config/starter.toml"), include_str!("../../config/starter.test.toml")];
const APIMAN: [&str; 2] = [APIMAN_CONFIG, include_str!("../../config/apiman.test.toml")];
const SCHEMA_FILE: &str = "eventfan.schema.json";

/// Write a commented config with test cases, sample events and mail templates
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eventfan init && eventfan test\n  eventfan init --apiman deploy")]
pub struct Init {
    /// The folder to write to, if not this one
    dir: Option<PathBuf>,
    /// Write the full config for Apiman, which approves contracts through its management API
    #[arg(long)]
    apiman: bool,
}

impl Init {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let path = self.dir.unwrap_or_default().join(invocation.config_path());
        let dir = path.parent().unwrap_or(Path::new(""));
        let [config, cases] = if self.apiman { APIMAN } else { STARTER };
        let is_new = create(&path, format!("#:schema ./{SCHEMA_FILE}\n{config}"))?;
        ensure!(is_new, "{} exists already; name another folder, or remove it", path.display());
        create(&cases_of(&path), cases)?;
        create(&dir.join("events.jsonl"), APIMAN_STORY)?;
        create(&dir.join(SCHEMA_FILE), format!("{:#}\n", schema(&invocation.kinds)))?;
        for file in TEMPLATES.dirs().flat_map(Dir::files) {
            create(&dir.join("templates").join(file.path()), file.contents())?;
        }
        Ok(say!(
            "Wrote {}, with its test cases, events.jsonl and templates/. Next, in that folder:\n  \
             eventfan test                   run the cases\n  \
             eventfan explain events.jsonl   see what each event would send\n  \
             eventfan check --live           try your servers\n  \
             eventfan run\n\n\
             To make it yours, edit:\n  \
             kafka.topics                    the topics that hold your events\n  \
             [[routes]]                      which types of event go to which sinks\n  \
             templates/partials/brand.hbs    your name in every mail",
            path.display()
        )?)
    }
}

/// Writes a file unless there is one, and says whether it did.
fn create(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    let failed = || format!("cannot write {}", path.display());
    path.parent().map_or(Ok(()), std::fs::create_dir_all).with_context(failed)?;
    match std::fs::File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file.and_then(|mut file| file.write_all(content.as_ref())).map(|()| true).with_context(failed),
    }
}
