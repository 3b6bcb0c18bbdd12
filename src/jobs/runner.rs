//! Runs a job when its turn comes, keeps its progress in the table, and ends it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use chrono::Utc;
use eventfan_engine::Engine;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::claim::{Standing, Ticket};
use super::history;
use super::letters::LetterWork;
use super::range::replay_range;
use super::rows::{Ending, Job, Progress, Work};
use super::turn::Turn;
use crate::control::Control;
use crate::dead::DeadMirror;
use crate::kafka::Kafka;

/// How soon a job is halted, once it has to be.
const TICK: Duration = Duration::from_millis(50);
/// A crash repeats the deliveries of about this long.
const SAVING_INTERVAL: Duration = Duration::from_millis(500);
const ALL_SINKS: &str = "*";

pub struct Runner {
    pub kafka: Arc<Kafka>,
    pub control: Arc<Control>,
    pub engine: Arc<Engine>,
    pub dead: Arc<DeadMirror>,
}

impl Runner {
    /// Returns when the job has ended, or when it is no longer ours to run and its calls have ended.
    pub async fn run(&self, id: &str, is_ours: impl Fn() -> bool) -> Result<()> {
        while is_ours() {
            let Some(job) = Job::unfinished(&self.control.table(), id) else {
                break;
            };
            let was_cancelled = job.is_to_be_cancelled(&self.control.table());
            let is_wanted =
                || is_ours() && job.is_to_be_cancelled(&self.control.table()) == was_cancelled;
            let mut ticket = Ticket::take(&self.control, &job).await?;
            let outcome = self.queue_and_work(id, &mut ticket, is_wanted).await;
            ticket.withdraw().await;
            outcome?;
        }
        Ok(())
    }

    async fn queue_and_work(
        &self,
        id: &str,
        ticket: &mut Ticket<'_>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        loop {
            let standing = ticket.standing().await;
            // Whoever was before us may have ended it.
            let job = Job::unfinished(&self.control.table(), id).filter(|_| is_wanted());
            match (standing, job) {
                (Standing::First, Some(job)) => return self.work(job, ticket, is_wanted).await,
                (Standing::Behind, Some(_)) => sleep(TICK).await,
                _ => return Ok(()),
            }
        }
    }

    async fn work(
        &self,
        job: Job,
        ticket: &mut Ticket<'_>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        let progress = self.control.table().get(&job.id).unwrap_or_default();
        if job.is_to_be_cancelled(&self.control.table()) {
            return self.end(job, progress, true).await;
        }
        let turn = Turn {
            job: &job,
            engine: &self.engine,
            progress: Mutex::new(progress),
            halt: CancellationToken::new(),
        };
        let outcome = {
            let mut work = pin!(self.perform(&turn));
            // The claim comes first: a process that wakes from a long sleep must halt before it makes a call.
            tokio::select! {
                biased;
                () = hold(ticket, &turn.halt, is_wanted) => work.await,
                outcome = &mut work => outcome,
                never = self.keep_saving(&turn) => never,
            }
        };
        if turn.is_halted() {
            self.control.catch_up().await?;
        }
        if !ticket.is_in_table() {
            return Ok(());
        }
        if turn.is_halted() {
            let progress = turn.progress.into_inner();
            return self.control.put(&job.id, &progress).await;
        }
        if let Err(error) = outcome {
            turn.give_up_on(ALL_SINKS, &error);
        }
        let progress = turn.progress.into_inner();
        self.end(job, progress, false).await
    }

    async fn perform(&self, turn: &Turn<'_>) -> Result<()> {
        let letters = LetterWork {
            turn,
            dead: &self.dead,
        };
        let work = async {
            match &turn.job.work {
                Work::Replay(span) => replay_range(turn, &self.kafka, span).await,
                Work::DeadReplay(selection) => letters.replay(selection).await,
                Work::DeadDrop(selection) => letters.drop_all(selection).await,
            }
        };
        // A job that was left unfinished would be run again, and panic again.
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        outcome.unwrap_or_else(|_| Err(anyhow!("the job panicked")))
    }

    async fn keep_saving<Never>(&self, turn: &Turn<'_>) -> Never {
        let mut saved = turn.progress.lock().clone();
        loop {
            sleep(SAVING_INTERVAL).await;
            let progress = turn.progress.lock().clone();
            if progress != saved && self.control.put(&turn.job.id, &progress).await.is_ok() {
                saved = progress;
            }
        }
    }

    /// The history is told first, so that it has the ending by the time that anybody sees it.
    async fn end(&self, mut job: Job, mut progress: Progress, is_cancelled: bool) -> Result<()> {
        progress.checkpoints.clear();
        job.extent.stretches.clear();
        job.ending = Some(Ending {
            time: Utc::now(),
            is_cancelled,
            progress,
        });
        let event = history::ended(&self.engine.journal, &self.control.table(), &job);
        self.engine.journal.emit(&event, 0).await?;
        self.control.put(&job.id, &job).await
    }
}

/// Keeps the claim, even while the calls of a halted job end. Returns only if it lapses.
async fn hold(ticket: &mut Ticket<'_>, halt: &CancellationToken, is_wanted: impl Fn() -> bool) {
    loop {
        let standing = ticket.standing().await;
        if standing != Standing::First || !is_wanted() {
            halt.cancel();
        }
        if standing == Standing::Lapsed {
            return;
        }
        sleep(TICK).await;
    }
}
