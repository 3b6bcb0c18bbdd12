//! How a command submits a job and waits for it. While no worker runs, the command runs the job itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use eventfan_engine::{Engine, Rate};
use indicatif::ProgressBar;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use crate::app::App;
use crate::config::{LoadError, Need};
use crate::control::{Generation, Role, apply_pauses};
use crate::dead::DeadMirror;
use crate::deployment::Operator;
use crate::invocation::Invocation;
use crate::jobs::{self, Job, Runner, View, Work};
use crate::output::{self, say};

const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, clap::Args)]
pub struct Waiting {
    /// Leave the job to the workers, and print its id. Without this, the command waits, and Ctrl-C cancels the job
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
}

pub struct Submitter<'a> {
    /// It has only what Kafka needs.
    pub app: Arc<App>,
    pub dead: Arc<DeadMirror>,
    invocation: &'a Invocation,
    actor: String,
}

impl<'a> Submitter<'a> {
    pub async fn connect(invocation: &'a Invocation) -> Result<Self> {
        let app = invocation.app_with(&[Need::Kafka])?;
        app.control.connect_and_listen().await?;
        Ok(Self {
            dead: Arc::new(DeadMirror::new(app.kafka.clone())),
            app,
            invocation,
            actor: invocation.actor(),
        })
    }

    pub fn operator(&self) -> Operator<'_> {
        Operator {
            name: &self.actor,
            kafka: &self.app.kafka,
            control: &self.app.control,
            engine: &self.app.engine,
        }
    }

    /// Gives the job once it has ended. If it is not to wait, it prints the job instead.
    pub async fn perform(
        &self,
        work: Work,
        rate: Option<Rate>,
        waiting: Waiting,
    ) -> Result<Option<View>> {
        let job = jobs::draft(&self.operator(), &self.dead, work, rate).await?;
        if waiting.no_wait {
            jobs::submit(&self.operator(), &job).await?;
            self.announce(&job)?;
            return Ok(None);
        }
        // A config that cannot run the job must not leave one behind.
        if !self.has_workers() {
            self.app_for(&job)?;
        }
        if job.extent.total == 0 {
            return Ok(Some(View::of(&self.app.control.table(), &job)));
        }
        let interrupts = signal(SignalKind::interrupt())?;
        jobs::submit(&self.operator(), &job).await?;
        let bar = output::progress_bar(job.extent.total);
        tokio::select! {
            ended = self.wait_for(&job.id) => ended.map(Some),
            never = self.show_progress(&job.id, &bar) => never,
            failed = self.cancel_at_interrupt(&job.id, interrupts, &bar) => failed,
        }
    }

    pub async fn wait_for(&self, id: &str) -> Result<View> {
        let control = &self.app.control;
        let mut has_warned = false;
        loop {
            let job = control.table().get::<Job>(id);
            let job = job.with_context(|| format!("the job {id} is gone"))?;
            if job.ending.is_some() {
                return Ok(View::of(&control.table(), &job));
            }
            if self.has_workers() {
                sleep(TICK).await;
                continue;
            }
            let unfinished = || format!("the job {id} is unfinished; see `eventfan jobs list`");
            // The workers may only seem silent, because Kafka is.
            control.catch_up().await.with_context(unfinished)?;
            match self.app_for(&job) {
                Ok(app) => self.run(id, &app).await.with_context(unfinished)?,
                Err(error) if !has_warned => {
                    has_warned = true;
                    tracing::warn!(
                        "waiting for a worker, since this command cannot run the job: {error}"
                    );
                }
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Returns when the job has ended, or a worker has come.
    async fn run(&self, id: &str, app: &App) -> Result<()> {
        let control = &self.app.control;
        let generation = control.generation_in_effect(&app.engine.routing()).await?;
        let runner = Runner {
            kafka: self.app.kafka.clone(),
            control: control.clone(),
            engine: app.engine.clone(),
            dead: self.dead.clone(),
        };
        tokio::select! {
            biased;
            () = self.obey_pauses(&generation, &app.engine) => {}
            ran = runner.run(id, || !self.has_workers()) => ran?,
        }
        // That is no part of what was asked for, and the next job tries again.
        let _ = jobs::remove_old_jobs(control).await;
        Ok(())
    }

    /// The part of the config that it takes to run the job.
    fn app_for(&self, job: &Job) -> Result<Arc<App>, LoadError> {
        match job.work {
            _ if job.is_to_be_cancelled(&self.app.control.table()) => Ok(self.app.clone()),
            Work::DeadDrop(_) => self.invocation.app_with(&[Need::Kafka, Need::Masks]),
            Work::Replay(_) | Work::DeadReplay(_) => self.invocation.app(),
        }
    }

    fn has_workers(&self) -> bool {
        let table = self.app.control.table();
        let mut workers = table.live_workers();
        workers.any(|worker| worker.role != Role::Stopping)
    }

    async fn obey_pauses(&self, generation: &Generation, engine: &Engine) {
        loop {
            apply_pauses(&self.app.control.table(), generation, &engine.sinks());
            sleep(TICK).await;
        }
    }

    async fn show_progress<Never>(&self, id: &str, bar: &ProgressBar) -> Never {
        loop {
            if let Some(job) = View::find(&self.app.control.table(), id) {
                bar.set_position(job.handled);
                bar.set_prefix(format!("job {id} {}  ", job.state.name()));
            }
            sleep(2 * TICK).await;
        }
    }

    /// A second Ctrl-C exits at once.
    async fn cancel_at_interrupt<Never>(
        &self,
        id: &str,
        mut interrupts: Signal,
        bar: &ProgressBar,
    ) -> Result<Never> {
        interrupts.recv().await;
        bar.suspend(|| tracing::warn!("cancelling the job {id}; calls that are under way finish"));
        let cancelling = async {
            let cancelled = jobs::cancel(&self.operator(), id).await;
            cancelled.with_context(|| format!("the job {id} may go on"))?;
            std::future::pending().await
        };
        tokio::select! {
            failed = cancelling => failed,
            _ = interrupts.recv() => std::process::exit(130),
        }
    }

    fn announce(&self, job: &Job) -> Result<()> {
        if !self.has_workers() {
            tracing::warn!("no worker runs, so the job waits until one does");
        }
        let view = View::of(&self.app.control.table(), job);
        match self.invocation.json {
            true => output::json_lines([view])?,
            false => say!("Submitted job {}. See `eventfan jobs list`.", job.id)?,
        }
        Ok(())
    }
}
