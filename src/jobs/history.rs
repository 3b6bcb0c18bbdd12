//! What the history is told of a job. Its events have the case `job/<id>`, so `audit show` gives its story.

use chrono::{DateTime, Utc};
use eventfan_core::Event;
use eventfan_core::activity::Activity;
use eventfan_engine::{Journal, random_id};
use serde_json::json;

use super::rows::Job;
use super::view::View;
use crate::control::Table;

pub fn submitted(journal: &Journal, table: &Table, job: &Job) -> Event {
    let view = View::of(table, job);
    event(journal, "job.submitted", &job.actor, job.submitted, view)
}

pub fn cancelled(journal: &Journal, table: &Table, job: &Job, actor: &str) -> Event {
    let view = View::of(table, job);
    event(journal, "job.cancelled", actor, Utc::now(), view)
}

pub fn ended(journal: &Journal, table: &Table, job: &Job) -> Event {
    let view = View::of(table, job);
    event(journal, "job.ended", &job.actor, Utc::now(), view)
}

fn event(journal: &Journal, kind: &str, actor: &str, time: DateTime<Utc>, job: View) -> Event {
    let job = match journal.masks.is_empty() {
        true => job,
        false => job.masked(),
    };
    let activity = Activity {
        kind,
        id: format!("{:032x}", random_id()),
        time,
        case: Some(&format!("job/{}", job.id)),
        data: json!({ "actor": actor, "job": job }),
    };
    activity.into_event(&journal.name)
}
