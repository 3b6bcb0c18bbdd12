//! `eventfan approvals`.

use anyhow::{Context, Result, ensure};
use eventfan_approval::{Actor, Answer, Approvals, Decision, Details, Filter, Standing, Summary};

use crate::app::App;
use crate::config::Need;
use crate::config::Right;
use crate::invocation::Invocation;
use crate::output;
use crate::output::{plain, say};

/// List, show, decide or retry approvals
#[derive(clap::Subcommand)]
pub enum ApprovalsCommand {
    /// List approvals, newest first
    #[command(
        after_help = "Examples:\n  eventfan approvals list\n  eventfan approvals list --state pending,failed"
    )]
    List(Listing),
    /// Show an approval with its history and request
    #[command(after_help = "Example:\n  eventfan approvals show contract/1041")]
    Show {
        /// The approval's key, which by default is its case, or its id
        approval: String,
    },
    /// Approve as one of those who are asked, or with --overrule past all steps
    #[command(after_help = "Example:\n  eventfan approvals approve contract/1041")]
    Approve(Ruling),
    /// Reject as one of those who are asked, or with --overrule past all steps
    #[command(
        after_help = "Example:\n  eventfan approvals reject contract/1057 --reason 'Not a production client'"
    )]
    Reject(Ruling),
    /// Try again a call or ask that was given up
    #[command(after_help = "Example:\n  eventfan approvals retry contract/1041")]
    Retry(Act),
}

#[derive(clap::Args)]
pub struct Listing {
    /// pending, stalled, approved, rejected, applied, failed, superseded or expired; can be repeated
    #[arg(long, value_delimiter = ',')]
    state: Vec<Standing>,
    /// Only this sink's
    #[arg(long)]
    sink: Option<String>,
    /// At most this many [default: 50, or all with --json]
    #[arg(long)]
    limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct Act {
    /// The approval's key, which by default is its case, or its id
    approval: String,
    /// One of the config's `server.tokens`; the history gets its name
    #[arg(long, env = "EVENTFAN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(clap::Args)]
pub struct Ruling {
    #[command(flatten)]
    act: Act,
    /// Why; the requester may see it
    #[arg(long)]
    reason: Option<String>,
    /// Decide it whatever step it is in; that takes the right `overrule`
    #[arg(long, requires = "reason")]
    overrule: bool,
}

impl ApprovalsCommand {
    pub async fn execute(self, invocation: &Invocation) -> Result<()> {
        let app = match self {
            Self::List(_) | Self::Show { .. } => {
                invocation.app_with(&[Need::Store, Need::Masks, Need::Sinks("approval")])?
            }
            // A decision checks the caller's token, and may begin a step that calls any sink.
            _ => invocation.app()?,
        };
        let approvals = &app.approvals.borrow().clone();
        let decide = async |Ruling {
                                act,
                                reason,
                                overrule,
                            },
                            decision| {
            let right = if overrule {
                Right::Overrule
            } else {
                Right::Decide
            };
            let actor = Act::caller(&act, &app, invocation, &[right])?;
            let answer = Answer {
                decision,
                reason: reason.unwrap_or_default(),
            };
            let decided = if overrule {
                approvals.overrule(&act.approval, &actor, &answer).await
            } else {
                approvals.answer_as(&act.approval, &actor, &answer).await
            };
            decided.context(act.approval)
        };
        let is_show = matches!(self, Self::Show { .. });
        let details = match self {
            Self::List(listing) => return listing.print(&app, approvals, invocation.json).await,
            Self::Show { approval } => approvals.show(&approval).await.context(approval)?,
            Self::Approve(ruling) => decide(ruling, Decision::Approve).await?,
            Self::Reject(ruling) => decide(ruling, Decision::Reject).await?,
            Self::Retry(act) => {
                let by = act.caller(&app, invocation, &[Right::Decide, Right::Operate])?;
                approvals
                    .retry(&act.approval, &by.name)
                    .await
                    .context(act.approval)?
            }
        };
        let summary = &details.summary;
        match (invocation.json, is_show) {
            (true, _) => output::json_lines([&details])?,
            (false, true) => show(&details)?,
            (false, false) => {
                say!("{} {}.", plain(summary.name()), summary.in_words())?;
                if !summary.waiting_for.is_empty() {
                    say!("It waits for {}.", plain(&summary.waiting_for.join(", ")))?;
                }
                let retried = details
                    .history
                    .last()
                    .filter(|change| change.kind == "retried");
                if let Some(caveat) = retried.filter(|change| !change.note.is_empty()) {
                    say!("note: {}", caveat.note)?;
                }
            }
        }
        Ok(())
    }
}

impl Act {
    /// Who acts, given any one of `rights`.
    fn caller(&self, app: &App, invocation: &Invocation, rights: &[Right]) -> Result<Actor> {
        let tokens = &app.config.server.tokens;
        if tokens.is_empty() {
            return Ok(Actor::named(&invocation.actor()));
        }
        let given = self
            .token
            .as_ref()
            .context("give one of `server.tokens`, by --token or EVENTFAN_TOKEN")?;
        let found = tokens
            .iter()
            .find(|(_, known)| known.token.expose().trim() == given.trim());
        let (name, token) = found.context("the token is not one of `server.tokens`")?;
        ensure!(
            token.can.iter().any(|right| rights.contains(right)),
            "the token `{name}` lacks the right `{}`",
            rights[0]
        );
        Ok(Actor {
            name: name.clone(),
            person: token.person.to_vec(),
        })
    }
}

impl Listing {
    async fn print(self, app: &App, approvals: &Approvals, json: bool) -> Result<()> {
        // An approval knows its sink by the name that the sink first had.
        let sink = match &self.sink {
            Some(name) => Some(app.engine.sinks().named(name)?.id.clone()),
            None => None,
        };
        let limit = self.limit.unwrap_or(if json { usize::MAX } else { 50 });
        let mut filter = Filter {
            states: self.state,
            sink,
            after: None,
            limit,
        };
        let mut rows = Vec::new();
        while filter.limit > 0 {
            let page = approvals.list(&filter).await?;
            filter.limit -= page.approvals.len();
            if json {
                output::json_lines(&page.approvals)?
            } else {
                rows.extend(page.approvals.into_iter().map(row))
            }
            filter.after = page.next;
            if filter.after.is_none() {
                break;
            }
        }
        match (json, rows.is_empty()) {
            (true, _) => return Ok(()),
            (false, true) => say!("No approvals match.")?,
            (false, false) => output::table(["ID", "KEY", "STATE", "OPENED", "DETAIL"], rows)?,
        }
        if filter.after.is_some() {
            say!("There may be more; raise --limit.")?;
        }
        Ok(())
    }
}

fn row(details: Details) -> [String; 5] {
    let standing = standing(&details);
    let summary = details.summary;
    let detail = [standing, summary.problem.clone()]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("; ");
    let name = summary
        .key
        .clone()
        .or(summary.case.clone())
        .unwrap_or_default();
    [
        summary.id.clone(),
        name,
        state_of(&summary),
        output::time(summary.opened),
        detail,
    ]
}

/// The decision comes first, since `applied` alone reads like a yes.
fn state_of(summary: &Summary) -> String {
    match summary.decision.map(Decision::state) {
        Some(outcome) if outcome != summary.state => format!("{outcome}, {}", summary.state),
        _ => summary.state.to_string(),
    }
}

fn standing(Details { summary, .. }: &Details) -> String {
    match (summary.decision, summary.step) {
        (Some(decision), _) if summary.deciders.is_empty() => decision.state().to_string(),
        (Some(decision), _) => format!("{} by {}", decision.state(), summary.deciders.join(", ")),
        (None, Some(step)) => format!("step {step} waits for {}", summary.waiting_for.join(", ")),
        (None, None) => String::new(),
    }
}

fn show(details: &Details) -> Result<()> {
    let summary = &details.summary;
    let facts = [
        ("id", summary.id.clone()),
        ("sink", summary.sink.clone()),
        ("case", summary.case.clone().unwrap_or_default()),
        ("key", summary.key.clone().unwrap_or_default()),
        ("state", state_of(summary)),
        ("detail", standing(details)),
        ("reason", summary.reason.clone()),
        ("problem", summary.problem.clone()),
        ("deadline", output::time(summary.deadline)),
        ("status", summary.status_url.clone()),
        ("request", details.event.to_string()),
    ];
    for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        say!("{name:<9} {}", plain(value))?;
    }
    say!()?;
    let changes = details.history.iter().cloned();
    let rows = changes.map(|change| {
        [
            output::time(change.time),
            change.kind,
            change.actor.unwrap_or_default(),
            change.note,
        ]
    });
    output::table(["TIME", "CHANGE", "BY", "NOTE"], rows)
}
