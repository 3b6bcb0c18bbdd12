//! Keeps one task running for each of some things, while reloads change which those are.

use anyhow::{Result, anyhow};
use futures::future::select_all;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// If it is dropped, its tasks are told to stop, and end by themselves.
pub struct Crew<T> {
    members: Vec<Member<T>>,
}

struct Member<T> {
    subject: T,
    stop: Option<DropGuard>,
    task: JoinHandle<()>,
}

impl<T: Clone + PartialEq> Crew<T> {
    pub fn new() -> Self {
        Self {
            members: Vec::new(),
        }
    }

    /// Stops the tasks that are no longer wanted, waits for them, and then starts those that are missing.
    ///
    /// If it is cancelled, the next call goes on waiting.
    pub async fn adjust<F>(&mut self, wanted: Vec<T>, work: impl Fn(T, CancellationToken) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.keep_only(&wanted).await;
        for subject in wanted {
            if self.members.iter().all(|member| member.subject != subject) {
                let stop = CancellationToken::new();
                self.members.push(Member {
                    task: tokio::spawn(work(subject.clone(), stop.clone())),
                    stop: Some(stop.drop_guard()),
                    subject,
                });
            }
        }
    }

    pub async fn stop(&mut self) {
        self.keep_only(&[]).await;
    }

    /// Returns only if a task panics, since none ends unless it is stopped.
    pub async fn panicked(&mut self) -> Result<()> {
        if self.members.is_empty() {
            return std::future::pending().await;
        }
        let (_, place, _) =
            select_all(self.members.iter_mut().map(|member| &mut member.task)).await;
        self.members.remove(place);
        Err(anyhow!("a task of the worker panicked"))
    }

    async fn keep_only(&mut self, wanted: &[T]) {
        for member in &mut self.members {
            if !wanted.contains(&member.subject) {
                member.stop = None;
            }
        }
        while let Some(place) = self.members.iter().position(|member| member.stop.is_none()) {
            let _ = (&mut self.members[place].task).await;
            self.members.remove(place);
        }
    }
}
