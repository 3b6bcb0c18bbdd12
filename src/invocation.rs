//! What every command is given.

use std::path::PathBuf;
use std::sync::Arc;

use crate::app::{App, Kinds};
use crate::config::LoadError;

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

    pub fn app(&self) -> Result<Arc<App>, LoadError> {
        App::load(&self.config_path(), &self.kinds)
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
