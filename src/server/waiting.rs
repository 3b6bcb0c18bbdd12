//! What the events of a timeline still wait for.

use std::time::Duration;

use eventfan_approval::{ApprovalError, Summary};
use eventfan_audit::Timeline;
use serde::Serialize;

use super::auth::Caller;
use super::error::ApiError;
use super::state::Shared;
use crate::history::{RoutesByTarget, Story, Unconfirmed, is_open};
use crate::parked::{ParkedIndex, Shown};

/// How long a timeline waits for Kafka. It is of most use when something is down.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most of each kind in one answer.
const MOST: usize = 100;

/// A list that is `None` cannot be known, which is not the same as empty.
#[derive(Serialize)]
pub struct Waiting {
    parked: Option<Vec<Shown>>,
    approvals: Vec<Summary>,
    unconfirmed: Option<Vec<Unconfirmed>>,
    /// A list had more, which are left out.
    truncated: bool,
}

#[derive(Default)]
struct FoundParked {
    first: Vec<Shown>,
    has_more: bool,
    routes: RoutesByTarget,
}

impl Waiting {
    pub async fn in_timeline(
        timeline: &Timeline,
        server: &Shared,
        caller: &Caller,
    ) -> Result<Self, ApiError> {
        let story = Story::of(timeline, &server.engine.sinks());
        let mut truncated = false;

        let mut open_approvals = story.open_approvals();
        truncated |= cut(&mut open_approvals);
        let approvals = still_open(&open_approvals, server, caller).await?;

        let parked = find_parked(&story, server, caller).await;
        let is_parked_known = parked.is_some();
        let parked = parked.unwrap_or_default();
        truncated |= parked.has_more;

        let mut unconfirmed = story.unconfirmed(&server.engine, &parked.routes);
        truncated |= unconfirmed.as_mut().is_some_and(cut);
        Ok(Self {
            parked: is_parked_known.then_some(parked.first),
            approvals,
            unconfirmed,
            truncated,
        })
    }
}

/// Shortens a list, and says whether it had to.
fn cut<T>(list: &mut Vec<T>) -> bool {
    let is_too_long = list.len() > MOST;
    list.truncate(MOST);
    is_too_long
}

/// The history can be behind, so each approval is asked how it stands now.
async fn still_open(
    ids: &[String],
    server: &Shared,
    caller: &Caller,
) -> Result<Vec<Summary>, ApiError> {
    let mut approvals = server.approvals();
    if server.masks_for(caller) {
        approvals = approvals.masked();
    }
    let mut open = Vec::new();
    for id in ids {
        let summary = match approvals.show(id).await {
            Err(ApprovalError::NotFound) => continue,
            found => found?.summary,
        };
        if is_open(summary.state) {
            open.push(summary);
        }
    }
    Ok(open)
}

/// `None` if Kafka does not answer in time.
async fn find_parked(story: &Story, server: &Shared, caller: &Caller) -> Option<FoundParked> {
    let names = story.event_names().clone();
    let engine = server.masks_for(caller).then(|| server.engine.clone());
    let question = move |index: &ParkedIndex| {
        let ids: Vec<_> = names.iter().map(|(id, _)| id.clone()).collect();
        let mut found = FoundParked::default();
        for row in index.of_events(&ids)? {
            let shown = index.summary(row)?;
            let delivery = &shown.delivery;
            if !names.contains(&(delivery.event.id.clone(), delivery.event.source.clone())) {
                continue;
            }
            found
                .routes
                .add(&delivery.event, &delivery.sink, &delivery.route);
            match &engine {
                _ if found.first.len() == MOST => found.has_more = true,
                Some(engine) => found
                    .first
                    .push(index.whole(row)?.masked(engine).without_record()),
                None => found.first.push(shown),
            }
        }
        Ok(found)
    };
    let answer = tokio::time::timeout(PATIENCE, server.parked.ask(question))
        .await
        .ok()?;
    answer
        .inspect_err(|error| tracing::debug!("cannot read the parked deliveries: {error:#}"))
        .ok()
}
