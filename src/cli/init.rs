//! `eventfan init`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, File, include_dir};

use super::schema::schema;
use super::test::cases_of;
use crate::invocation::Invocation;
use crate::output::say;
use crate::shipped::{APIMAN_CONFIG, APIMAN_STORY, TEMPLATES};

static STARTER: Dir = include_dir!("$CARGO_MANIFEST_DIR/config/starter");
const SCHEMA_FILE: &str = "eventfan.schema.json";

/// The files of a new project, and what to do with them.
struct Project {
    config: &'static str,
    tests: &'static str,
    events: &'static str,
    /// A folder of template folders.
    templates: &'static Dir<'static>,
    advice: &'static str,
}

impl Project {
    fn starter() -> Self {
        let text = |name| {
            STARTER
                .get_file(name)
                .and_then(File::contents_utf8)
                .expect("the starter has this file")
        };
        Self {
            config: text("eventfan.toml"),
            tests: text("eventfan.test.toml"),
            events: text("events.jsonl"),
            templates: STARTER
                .get_dir("templates")
                .expect("the starter has templates"),
            advice: "Then set `kafka.topics` to the topics that hold your events, and write your own routes.",
        }
    }

    fn apiman() -> Self {
        Self {
            config: APIMAN_CONFIG,
            tests: include_str!("../../config/apiman.test.toml"),
            events: APIMAN_STORY,
            templates: &TEMPLATES,
            advice: "All but `dev` need the environment variables that the config names.\n\
                     Your name in every mail is in templates/partials/brand.hbs.",
        }
    }
}

/// Write a small config with test cases, sample events and a mail template
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan init && eventfan test\n  eventfan init --apiman deploy"
)]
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
        let project = if self.apiman {
            Project::apiman()
        } else {
            Project::starter()
        };
        let is_new = create(
            &path,
            format!("#:schema ./{SCHEMA_FILE}\n{}", project.config),
        )?;
        ensure!(
            is_new,
            "{} exists already; name another folder, or remove it",
            path.display()
        );

        create(&cases_of(&path), project.tests)?;
        create(&dir.join("events.jsonl"), project.events)?;
        create(
            &dir.join(SCHEMA_FILE),
            format!("{:#}\n", schema(&invocation.kinds)),
        )?;
        for file in project.templates.dirs().flat_map(Dir::files) {
            let within = file.path().strip_prefix(project.templates.path())?;
            create(&dir.join("templates").join(within), file.contents())?;
        }
        say!(
            "Wrote {}, with its test cases, events.jsonl and templates/. Next, in that folder:\n  \
             eventfan dev events.jsonl       try it with no servers\n  \
             eventfan test                   run the cases\n  \
             eventfan explain events.jsonl   see what each event would send\n  \
             eventfan check --live           try your servers\n  \
             eventfan run\n\n{}",
            path.display(),
            project.advice
        )?;
        Ok(())
    }
}

/// Writes a file unless there is one, and says whether it did.
fn create(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    let failed = || format!("cannot write {}", path.display());
    path.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .with_context(failed)?;
    match std::fs::File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file
            .and_then(|mut file| file.write_all(content.as_ref()))
            .map(|()| true)
            .with_context(failed),
    }
}
