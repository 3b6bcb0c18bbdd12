//! The pages behind decision links and status URLs.

use std::sync::LazyLock;

use axum::response::Html;
use chrono::{DateTime, Utc};
use eventfan_approval::{Decision, MAX_REASON, Refusal, State, Summary, Ticket};
use handlebars::Handlebars;
use serde_json::{Value, json};

const MAX_ROWS: usize = 500;
/// In bytes. Every value below a key repeats it.
const MAX_PATH: usize = 200;

static TEMPLATE: LazyLock<Handlebars> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    registry.set_prevent_indent(true);
    registry
        .register_template_string("page", include_str!("page.hbs"))
        .expect("the template is valid");
    registry
});

type Rows = Vec<(String, String)>;

fn render(values: &Value) -> Html<String> {
    Html(
        TEMPLATE
            .render("page", values)
            .expect("the template takes any values"),
    )
}

pub fn notice(title: &str, message: &str) -> Html<String> {
    render(&json!({ "title": title, "message": message }))
}

/// For the requester, so it names nobody and shows nothing of the request.
pub fn status(approval: &Summary) -> Html<String> {
    let (title, message) = standing(approval);
    render(&json!({ "title": title, "message": message, "facts": facts(approval) }))
}

/// `refusal` is why the answer that was just posted did not count.
pub fn ticket(ticket: &Ticket, refusal: Option<Refusal>) -> Html<String> {
    let approval = &ticket.approval.summary;
    let event = &ticket.approval.event;
    let (standing, explanation) = standing(approval);
    let mut facts = facts(approval);
    // Once it is over, the title is how it ended, whatever this person said.
    let is_pending = approval.state == State::Pending;
    let (title, message) = match &ticket.answer {
        None if ticket.is_open => (
            "Your decision is needed",
            invitation(&ticket.person, approval.need),
        ),
        None if is_pending => ("No longer needed", "Others have answered this step.".into()),
        None => (standing, explanation),
        Some(answer) => {
            facts.extend(
                (answer.reason != approval.reason)
                    .then(|| ("Your reason".into(), answer.reason.clone())),
            );
            (
                standing,
                format!("{explanation} You {} it.", answer.decision.state()),
            )
        }
    };
    let is_overruled = ticket
        .approval
        .history
        .iter()
        .any(|change| change.kind == "overruled");
    facts.push((
        if is_overruled {
            "Overruled by"
        } else {
            "Decided by"
        }
        .into(),
        approval.deciders.join(", "),
    ));
    let votes = ticket
        .approval
        .history
        .iter()
        .filter(|change| change.kind == "voted" && ticket.is_open);
    facts.extend(votes.map(|vote| (vote.actor.clone().unwrap_or_default(), vote.note.clone())));
    facts.retain(|(_, value)| !value.is_empty());

    let message = match refusal {
        Some(refusal) => {
            format!("{message} The answer that you just sent was not counted: {refusal}.")
        }
        None => message,
    };
    let request = request_rows(event);
    let form = ticket.is_open.then(|| json!({ "max_reason": MAX_REASON }));
    render(
        &json!({ "title": title, "message": message, "facts": facts, "request": request, "form": form }),
    )
}

fn invitation(person: &str, need: usize) -> String {
    let quorum = if need > 1 {
        format!(" It takes {need} approvals; one rejection ends it.")
    } else {
        String::new()
    };
    format!("You answer as {person}. An answer cannot be changed.{quorum}")
}

fn standing(approval: &Summary) -> (&'static str, String) {
    let title = match (approval.decision, approval.state) {
        (Some(Decision::Approve), _) => "Approved",
        (Some(Decision::Reject), _) => "Rejected",
        (None, State::Pending) => "Waiting for a decision",
        (None, State::Expired) => "Expired",
        (None, _) => "Closed",
    };
    (title, format!("The request {}.", approval.in_words()))
}

fn facts(approval: &Summary) -> Rows {
    let time = |time: DateTime<Utc>| time.format("%-d %B %Y, %H:%M UTC").to_string();
    let is_timed = matches!(approval.state, State::Pending | State::Expired);
    let facts = [
        ("Case", approval.case.clone().unwrap_or_default()),
        ("Request", approval.key.clone().unwrap_or_default()),
        ("Opened", time(approval.opened)),
        (
            "Deadline",
            if is_timed {
                time(approval.deadline)
            } else {
                String::new()
            },
        ),
        ("Reason", approval.reason.clone()),
    ];
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value))
        .collect()
}

/// The first [`MAX_ROWS`] values of a request, by their paths.
#[derive(Default)]
struct Table {
    rows: Rows,
    left_out: usize,
}

impl Table {
    fn add(&mut self, path: &str, value: &Value) {
        let below = |key: &str| {
            let path = if path.is_empty() {
                key.to_owned()
            } else {
                format!("{path}.{key}")
            };
            if path.len() > MAX_PATH {
                format!("{}…", &path[..path.floor_char_boundary(MAX_PATH)])
            } else {
                path
            }
        };
        match value {
            Value::Null => {}
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, field)| self.add(&below(key), field)),
            Value::Array(items) => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.add(&below(&index.to_string()), item));
            }
            _ if self.rows.len() == MAX_ROWS => self.left_out += 1,
            Value::String(text) => self.rows.push((path.into(), text.clone())),
            other => self.rows.push((path.into(), other.to_string())),
        }
    }
}

fn request_rows(event: &Value) -> Rows {
    let mut table = Table::default();
    for name in ["type", "subject", "time"] {
        table.add(name, &event[name]);
    }
    table.add(
        if event["data"].is_object() {
            ""
        } else {
            "data"
        },
        &event["data"],
    );
    if table.left_out > 0 {
        table
            .rows
            .push(("…".into(), format!("and {} more values", table.left_out)));
    }
    table.rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_key_over_many_values_gives_a_short_table() {
        let rows = request_rows(&json!({ "data": { "k".repeat(10_000): vec![0; 2000] } }));
        assert_eq!(rows[0].0, format!("{}…", "k".repeat(MAX_PATH)));
        assert_eq!(rows[MAX_ROWS].1, "and 1500 more values");
    }
}
