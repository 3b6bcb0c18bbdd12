//! `eventfan audit show`.

use anyhow::{Result, ensure};
use eventfan_audit::Timeline;

use crate::history::Shown;
use crate::invocation::Invocation;
use crate::output;
use crate::output::say;

/// Show what happened to a case or an event: arrivals, deliveries, dead letters, replays and approval steps
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eventfan audit show contract/1041\n  eventfan audit show 103 --source /orders"
)]
pub struct Show {
    /// A case, or an event's id
    #[arg(value_name = "CASE_OR_ID")]
    name: String,
    /// The event's source, if several use that id
    #[arg(long)]
    source: Option<String>,
}

impl Show {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let history = invocation.history()?;
        let Timeline { steps, truncated } =
            history.timeline(&self.name, self.source.as_deref()).await?;
        ensure!(
            !steps.is_empty(),
            "the history has no case or event `{}`; try `eventfan audit search`",
            self.name
        );
        if truncated {
            tracing::warn!(
                "older steps are left out; `eventfan audit search --case` exports them all"
            );
        }
        if invocation.json {
            return Ok(output::json_lines(steps.into_iter().map(Shown::from))?);
        }
        // Not a table, which would cut a cause or a list of people short.
        let width = steps.iter().map(|step| step.what.len()).max().unwrap_or(0);
        for step in steps {
            let line = format!(
                "{}  {:width$}  {}",
                output::time(step.hit.time),
                step.what,
                step.detail
            );
            say!("{}", output::plain(&line))?;
        }
        Ok(())
    }
}
