//! Where approvals are read and answered: by the pages, the API and the command line, on any worker.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use eventfan_core::store::DocumentQuery;
use eventfan_core::{Failure, Worker};

use crate::driver::Driver;
use crate::sink::Approval;
use crate::storage::Storage;
use crate::view::Details;
use crate::workflow::{Actor, Answer, Record, Refusal, Standing, State, Summary};
use crate::{ids, links, storage};

/// The approvals of all sinks.
#[derive(Clone)]
pub struct Approvals {
    storage: Storage,
    drivers: Vec<Arc<Driver>>,
    is_masked: bool,
    voter: Option<Actor>,
}

/// Why an approval could not be shown or changed.
#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    /// There is no such approval, or the token or key is not one of its own.
    #[error("there is no such approval")]
    NotFound,
    /// Several sinks have an approval for this case.
    #[error("several approvals have this key; name one by its id: {}", .0.join(", "))]
    Ambiguous(Vec<String>),
    /// A cursor that no listing gave.
    #[error("`after` is not the `next` of a listing")]
    BadCursor,
    /// The workflow said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The store cannot be reached.
    #[error(transparent)]
    Store(#[from] Failure),
}

/// Which approvals to list.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// In one of these states, or in any if there are none.
    pub states: Vec<Standing>,
    /// Of this sink.
    pub sink: Option<String>,
    /// The [`next`](Page::next) of the page before.
    pub after: Option<String>,
    /// At most this many, and never over 1,000.
    pub limit: usize,
}

/// Approvals, newest first.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Page {
    /// This page's.
    pub approvals: Vec<Details>,
    /// Where the next page starts, if there may be one.
    pub next: Option<String>,
}

/// What a link or callback is good for.
#[derive(Debug, Clone)]
pub struct Ticket {
    /// Its approval.
    pub approval: Details,
    /// Whom it was sent to.
    pub person: String,
    /// What they said, if they have answered.
    pub answer: Option<Answer>,
    /// Whether it can still be used.
    pub is_open: bool,
}

impl Approvals {
    /// The approvals in `worker`'s store. `sinks` act at once on what is decided here.
    pub fn new(worker: Arc<dyn Worker>, sinks: impl IntoIterator<Item = Arc<Approval>>) -> Self {
        Self {
            storage: Storage { worker },
            drivers: sinks.into_iter().map(|sink| sink.driver.clone()).collect(),
            is_masked: false,
            voter: None,
        }
    }

    /// The same for whoever may only read: listings and details are masked.
    pub fn masked(self) -> Self {
        Self {
            is_masked: true,
            ..self
        }
    }

    /// The same, with details that say whether an approval waits for this actor.
    pub fn for_voter(self, actor: Actor) -> Self {
        Self {
            voter: Some(actor),
            ..self
        }
    }

    /// One page of approvals.
    pub async fn list(&self, filter: &Filter) -> Result<Page, ApprovalError> {
        let cursor = |text: &String| {
            let (millis, id) = text.split_once('-')?;
            Some((
                DateTime::from_timestamp_millis(millis.parse().ok()?)?,
                id.to_owned(),
            ))
        };
        let query = DocumentQuery {
            owner: filter.sink.clone(),
            states: storage::words(&filter.states),
            after: filter
                .after
                .as_ref()
                .map(|text| cursor(text).ok_or(ApprovalError::BadCursor))
                .transpose()?,
            limit: filter.limit.min(1000),
            fresh: true,
            due_by: None,
        };
        let records = self.storage.list(&query).await?;
        let last = records.last().filter(|_| records.len() == query.limit);
        Ok(Page {
            next: last.map(|record| format!("{}-{}", record.opened.timestamp_millis(), record.id)),
            approvals: records.iter().map(|record| self.details(record)).collect(),
        })
    }

    /// How many approvals are in a state. The count may be a few seconds old.
    pub async fn count(&self, state: State) -> Result<u64, Failure> {
        self.storage.count(None, state).await
    }

    /// The approval with this id or key.
    pub async fn show(&self, name: &str) -> Result<Details, ApprovalError> {
        Ok(self.details(&self.find(name).await?))
    }

    /// Casts the actor's own vote on the approval with this id or key.
    pub async fn answer_as(
        &self,
        name: &str,
        actor: &Actor,
        answer: &Answer,
    ) -> Result<Details, ApprovalError> {
        self.act_on(name, |record, now| record.answer_as(actor, answer, now))
            .await
    }

    /// Decides the whole approval with this id or key, whatever step it is in.
    pub async fn overrule(
        &self,
        name: &str,
        actor: &Actor,
        answer: &Answer,
    ) -> Result<Details, ApprovalError> {
        self.act_on(name, |record, now| record.overrule(actor, answer, now))
            .await
    }

    /// Takes up again a call or ask that was given up.
    pub async fn retry(&self, name: &str, by: &str) -> Result<Details, ApprovalError> {
        self.act_on(name, |record, now| record.retry(by, now)).await
    }

    /// What a status URL shows. Whoever may read has that URL, so it is masked.
    pub async fn status(&self, id: &str, key: &str) -> Result<Summary, ApprovalError> {
        let record = self.get(id).await?;
        if !links::opens_status(&record.status_url, key) {
            return Err(ApprovalError::NotFound);
        }
        Ok(Details::masked(&record, self.storage.worker.masks()).summary)
    }

    /// What a link shows. It changes nothing.
    pub async fn ticket(&self, id: &str, token: &str) -> Result<Ticket, ApprovalError> {
        ticket(&self.get(id).await?, token)
    }

    /// Answers by a link or callback. Gives the ticket as it then is, and whether this answer was taken.
    pub async fn vote(
        &self,
        id: &str,
        token: &str,
        answer: &Answer,
    ) -> Result<(Ticket, Result<(), Refusal>), ApprovalError> {
        let grant = self
            .get(id)
            .await?
            .grant(&links::digest(token))
            .cloned()
            .ok_or(ApprovalError::NotFound)?;
        let (record, result) = self
            .change(id, |record, now| {
                record.vote(grant.step, &grant.person, answer, now)
            })
            .await?;
        Ok((ticket(&record, token)?, result))
    }

    fn details(&self, record: &Record) -> Details {
        let details = if self.is_masked {
            Details::masked(record, self.storage.worker.masks())
        } else {
            Details::of(record)
        };
        Details {
            waits_for_you: self
                .voter
                .as_ref()
                .is_some_and(|actor| record.waits_for(actor)),
            ..details
        }
    }

    async fn act_on(
        &self,
        name: &str,
        act: impl Fn(&mut Record, DateTime<Utc>) -> Result<(), Refusal>,
    ) -> Result<Details, ApprovalError> {
        let id = self.find(name).await?.id;
        let (record, result) = self.change(&id, act).await?;
        result?;
        Ok(self.details(&record))
    }

    async fn get(&self, id: &str) -> Result<Record, ApprovalError> {
        let found = if ids::is_id(id) {
            self.storage.get(id).await?
        } else {
            None
        };
        found.map(as_of_now).ok_or(ApprovalError::NotFound)
    }

    async fn find(&self, name: &str) -> Result<Record, ApprovalError> {
        let mut found = Vec::new();
        for driver in &self.drivers {
            found.extend(
                self.storage
                    .latest(&ids::of_key(&driver.sink, name))
                    .await?,
            );
        }
        if ids::is_id(name) {
            found.extend(self.storage.get(name).await?);
        }
        if found.len() > 1 {
            return Err(ApprovalError::Ambiguous(
                found.into_iter().map(|record| record.id).collect(),
            ));
        }
        found.pop().map(as_of_now).ok_or(ApprovalError::NotFound)
    }

    async fn change<T>(
        &self,
        id: &str,
        change: impl Fn(&mut Record, DateTime<Utc>) -> T,
    ) -> Result<(Record, T), ApprovalError> {
        let (record, result) = self
            .storage
            .update(id, change)
            .await?
            .ok_or(ApprovalError::NotFound)?;
        let Some(driver) = self
            .drivers
            .iter()
            .find(|driver| driver.sink == record.sink)
        else {
            return Ok((record, result));
        };
        let record = driver.begin_next_step(record).await;
        driver.wake(id);
        Ok((record, result))
    }
}

/// The approval as it stands, even if no worker has seen to its deadline yet.
fn as_of_now(mut record: Record) -> Record {
    record.tick(Utc::now());
    record
}

fn ticket(record: &Record, token: &str) -> Result<Ticket, ApprovalError> {
    let grant = record
        .grant(&links::digest(token))
        .ok_or(ApprovalError::NotFound)?;
    let answer = record
        .vote_of(grant.step, &grant.person)
        .map(|vote| vote.answer.clone());
    let is_open = answer.is_none()
        && record
            .round
            .as_ref()
            .is_some_and(|round| round.step == grant.step);
    Ok(Ticket {
        approval: Details::of(record),
        person: grant.person.clone(),
        answer,
        is_open,
    })
}
