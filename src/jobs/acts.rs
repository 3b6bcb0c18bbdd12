//! Submitting a job and cancelling one. Commands and the API share this.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use eventfan_core::ConfigError;
use eventfan_engine::{Rate, random_id};

use super::history;
use super::rows::{Cancellation, Extent, Job, Span, Stretch, Work};
use super::view::View;
use crate::dead::{Cutoff, DeadIndex, DeadMirror, Selection, Worklist};
use crate::deployment::Operator;

pub enum Cancelling {
    /// It ends once its calls under way have.
    Begun,
    TooLate(Box<View>),
    UnknownJob,
}

/// Finds out what the work comes to, and changes nothing.
pub async fn draft(
    operator: &Operator<'_>,
    dead: &DeadMirror,
    work: Work,
    rate: Option<Rate>,
) -> Result<Job> {
    let extent = match &work {
        Work::Replay(span) => extent_of_span(operator, span).await?,
        Work::DeadReplay(selection) => extent_of_letters(operator, dead, selection).await?,
        Work::DeadDrop(selection) => {
            let mut extent = extent_of_letters(operator, dead, selection).await?;
            extent.held = 0;
            extent
        }
    };
    Ok(Job {
        id: format!("{:08x}", random_id() as u32),
        actor: operator.name.into(),
        submitted: Utc::now(),
        work,
        interval: rate.map(|rate| rate.0),
        extent,
        ending: None,
    })
}

pub async fn submit(operator: &Operator<'_>, job: &Job) -> Result<()> {
    let journal = &operator.engine.journal;
    let event = history::submitted(journal, &operator.control.table(), job);
    operator.kafka.ensure_own_topics().await?;
    operator.control.put(&job.id, job).await?;
    let recorded = journal.emit(&event, 0).await;
    recorded.with_context(|| {
        format!(
            "the job {} is submitted, but could not be written to the history",
            job.id
        )
    })
}

pub async fn cancel(operator: &Operator<'_>, id: &str) -> Result<Cancelling> {
    let Operator { control, name, .. } = *operator;
    control.catch_up().await?;
    let Some(job) = control.table().get::<Job>(id) else {
        return Ok(Cancelling::UnknownJob);
    };
    if job.ending.is_some() {
        let view = View::of(&control.table(), &job);
        return Ok(Cancelling::TooLate(view.into()));
    }
    if job.is_to_be_cancelled(&control.table()) {
        return Ok(Cancelling::Begun);
    }
    let journal = &operator.engine.journal;
    // It is dated before the job can end of it.
    let event = history::cancelled(journal, &control.table(), &job, name);
    control
        .put(id, &Cancellation { actor: name.into() })
        .await?;
    let recorded = journal.emit(&event, 0).await;
    recorded.context("it is cancelled, but that could not be written to the history")?;
    Ok(Cancelling::Begun)
}

async fn extent_of_span(operator: &Operator<'_>, span: &Span) -> Result<Extent> {
    if span.until.is_some_and(|until| until <= span.since) {
        return Err(ConfigError::new("it must be later than `since`")
            .at("until")
            .into());
    }
    let (generation, sink) = operator.find(&span.sink).await?;
    let pause = operator.control.table().pause_of(&generation, &sink);
    ensure!(pause.is_none(), "the sink `{}` is paused", sink.name);
    let ranges = operator
        .kafka
        .ranges(&sink.topics, Some(span.since))
        .await?;
    let mut extent = Extent {
        sinks: BTreeSet::from([sink.id]),
        ..Extent::default()
    };
    for (partition, offsets) in ranges.into_iter().filter(|(_, range)| !range.is_empty()) {
        extent.total += offsets.end.abs_diff(offsets.start);
        extent.stretches.push(Stretch {
            topic: partition.topic.to_string(),
            partition: partition.number,
            offsets,
        });
    }
    Ok(extent)
}

async fn extent_of_letters(
    operator: &Operator<'_>,
    dead: &DeadMirror,
    selection: &Selection,
) -> Result<Extent> {
    let routing = operator.engine.routing();
    let sinks = routing.sinks.clone();
    let selection = selection.clone();
    let survey = move |index: &DeadIndex| {
        let as_of = index.newest_time()?;
        let list = Worklist::new(index, &selection, Cutoff::Refused(as_of), &sinks)?;
        let (total, held) = list.counts()?;
        Ok(Extent {
            total,
            held,
            sinks: list.sinks()?.into_iter().collect(),
            as_of,
            ..Extent::default()
        })
    };
    let mut extent = dead.ask(survey).await?;

    operator.control.catch_up().await?;
    let generation = operator.control.generation_in_effect(&routing).await?;
    let table = operator.control.table();
    for sink in &generation.sinks {
        if extent.sinks.contains(&sink.id) && table.pause_of(&generation, sink).is_some() {
            extent.paused.insert(sink.id.clone());
        }
    }
    Ok(extent)
}
