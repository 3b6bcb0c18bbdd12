//! eventfan with a sink of its own, `kind = "file"`, which writes each event to a file. See docs/library.md.

use std::path::PathBuf;
use std::process::ExitCode;

use eventfan::{ConfigError, Delivery, Done, Failure, Kinds, Setup, Sink, Template, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;

/// The sink, and its table in the config.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// Where the files go.
    folder: PathBuf,
}

/// A route's `with`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct With {
    /// What each file holds.
    text: Template,
}

impl Sink for Files {
    type Config = Self;
    type With = With;

    fn build(config: Self, _: &Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }

    async fn deliver(&self, with: &With, delivery: &Delivery) -> Verdict {
        let text = with.text.render(&delivery.scope).await?;
        // A repeat has the same id, so it lands on itself.
        let file = self.folder.join(delivery.id.to_string());
        tokio::fs::write(file, text)
            .await
            .map_err(Failure::unavailable)?;
        Ok(Done::default())
    }

    async fn check(&self) -> Result<String, Failure> {
        tokio::fs::read_dir(&self.folder)
            .await
            .map(|_| "the folder exists".into())
            .map_err(Failure::unavailable)
    }
}

fn main() -> ExitCode {
    eventfan::main(Kinds::default().with::<Files>("file"))
}
