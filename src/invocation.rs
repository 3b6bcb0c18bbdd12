//! What every command is given.

use std::path::PathBuf;
use std::sync::Arc;

use eventfan_audit::Reader;

use crate::app::{App, Kinds};
use crate::config::{LoadError, Need, Source};

/// The options before the command, and the kinds of sink.
pub struct Invocation {
    /// `--config`, if it was given.
    pub config: Option<PathBuf>,
    pub json: bool,
    pub kinds: Kinds,
}

impl Invocation {
    pub fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or("eventfan.toml".into())
    }

    /// The whole config. Every reference in it must have a value.
    pub fn app(&self) -> Result<Arc<App>, LoadError> {
        App::load(&self.config_path(), &self.kinds)
    }

    /// The config, for a command that uses only these parts of it.
    ///
    /// A sink or store that lacks a variable fails each call, and names the variable. The ids of deliveries to such
    /// a sink may differ from a worker's.
    pub fn app_with(&self, needs: &[Need]) -> Result<Arc<App>, LoadError> {
        let source = Source::read(&self.config_path())?;
        App::new(&source.needing_only(needs), &self.kinds)
    }

    /// The history, for which the store and the masks are enough.
    pub fn history(&self) -> Result<Reader, LoadError> {
        let source = Source::read(&self.config_path())?;
        let app = App::new(&source.history_only(), &self.kinds)?;
        Ok(app.history.clone())
    }

    /// Who is at the terminal, for receipts.
    pub fn actor(&self) -> String {
        let of_process = || {
            let output = std::process::Command::new("id").arg("-un").output().ok()?;
            output
                .status
                .success()
                .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
        ["SUDO_USER", "USER", "USERNAME"]
            .into_iter()
            .find_map(variable)
            .or_else(of_process)
            .unwrap_or("cli".into())
    }
}
