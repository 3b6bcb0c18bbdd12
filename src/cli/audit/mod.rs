//! `eventfan audit`.

mod search;
mod show;
mod verification;
mod verify;

use anyhow::Result;

use crate::invocation::Invocation;

/// Search the audit history, show what happened to an event, or compare the history with Kafka
#[derive(clap::Subcommand)]
pub enum Audit {
    Search(search::Search),
    Show(show::Show),
    Verify(verify::Verify),
}

impl Audit {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Search(command) => command.execute(invocation).await,
            Self::Show(command) => command.execute(invocation).await,
            Self::Verify(command) => command.execute(invocation).await,
        }
    }
}
