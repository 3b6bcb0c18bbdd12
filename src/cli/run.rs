//! `eventfan run`.

use anyhow::Result;

use crate::app::App;
use crate::invocation::Invocation;
use crate::signals::obey_signals;
use crate::worker::{RunOptions, run};

/// Run a worker
///
/// SIGTERM and Ctrl-C drain and stop it. SIGHUP reloads sinks, routes, templates and tokens.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan run\n  eventfan run --only mail --only crm\n  eventfan run --drain"
)]
pub struct Run {
    /// Run only this sink, which needs a `group` of its own; can be repeated
    #[arg(long, value_name = "SINK", value_delimiter = ',')]
    only: Vec<String>,
    /// Exit once all that is in Kafka has been handled
    #[arg(long)]
    drain: bool,
}

impl Run {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = invocation.app()?;
        let stop = obey_signals(&app, App::reload)?;
        run(
            app,
            RunOptions {
                only: self.only,
                drain: self.drain,
                stop,
            },
        )
        .await
    }
}
