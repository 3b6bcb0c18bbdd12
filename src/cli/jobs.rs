//! `eventfan jobs`.

use anyhow::{Result, bail};

use super::waiting::Submitter;
use crate::config::Need;
use crate::invocation::Invocation;
use crate::jobs::{self, Cancelling, State, View};
use crate::output::{self, say};

/// List or cancel the jobs of `replay`, `dead replay` and `dead drop`
#[derive(clap::Subcommand)]
pub enum Jobs {
    /// List the unfinished jobs and those of the last day, newest first
    #[command(after_help = "Example:\n  eventfan jobs list")]
    List,
    /// End a job. Calls that are under way finish, and the letters that it has not come to stay
    #[command(after_help = "Example:\n  eventfan jobs cancel 5d1c09ae")]
    Cancel { id: String },
}

impl Jobs {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::List => list(invocation).await,
            Self::Cancel { id } => cancel(invocation, &id).await,
        }
    }
}

async fn list(invocation: &Invocation) -> Result<()> {
    let app = invocation.app_with(&[Need::Kafka])?;
    app.control.connect().await?;
    let jobs = View::all(&app.control.table());
    if invocation.json {
        return Ok(output::json_lines(jobs)?);
    }
    if jobs.is_empty() {
        return Ok(say!("No jobs.")?);
    }
    let cells = |job: View| {
        [
            job.id.clone(),
            output::time(job.submitted),
            job.actor.clone(),
            job.state.name().into(),
            format!("{}/{}", job.handled, job.total),
            job.summary.clone(),
            job.trouble().unwrap_or_default(),
        ]
    };
    let head = ["ID", "SUBMITTED", "BY", "STATE", "PROGRESS", "JOB", "CAUSE"];
    output::table(head, jobs.into_iter().map(cells))
}

async fn cancel(invocation: &Invocation, id: &str) -> Result<()> {
    let submitter = Submitter::connect(invocation).await?;
    let job = match jobs::cancel(&submitter.operator(), id).await? {
        Cancelling::Begun => submitter.wait_for(id).await?,
        Cancelling::TooLate(job) => *job,
        Cancelling::UnknownJob => bail!("found no job `{id}`; see `eventfan jobs list`"),
    };
    if job.state != State::Cancelled {
        bail!("the job {id} has already ended: {}", job.state.name());
    }
    match invocation.json {
        true => output::json_lines([job])?,
        false => say!("Cancelled job {id}, at {} of {}.", job.handled, job.total)?,
    }
    Ok(())
}
