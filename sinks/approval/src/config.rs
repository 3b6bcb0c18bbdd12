//! The sink's table.

use std::time::Duration;

use eventfan_core::{CallSite, Condition, ConfigError, Period, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::expressions::Expressions;
use crate::workflow::{Decision, OnDeadline, Plan};

const DAY: u64 = 86_400;

/// An approval workflow.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Approval")]
pub struct Config {
    /// A template for what one approval is about, such as `refund/{{data.refundId}}`. The default is the event's case.
    #[serde(skip_serializing)]
    pub key: Option<Template>,
    /// Run in order. If none applies, the approval waits for a decision by the API, console or command line.
    pub steps: Vec<Step>,
    /// How long an approval may stay pending.
    pub deadline: Period,
    /// What happens at the deadline.
    pub on_deadline: OnDeadline,
    /// CEL for who asked, and so may not approve: a name, an object with `email`, `username` or `id`, or a list of
    /// those. The default is `data.requester`, `data.user` and the attribute `authid`.
    pub requester: Option<String>,
    /// The call that applies an approval.
    pub on_approved: Option<Tell>,
    /// The call that applies a rejection.
    pub on_rejected: Option<Tell>,
    /// How long a failing ask or call is retried. One whose receiver is unavailable is retried without end.
    pub give_up_after: Period,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            key: None,
            steps: Vec::new(),
            deadline: Period(Duration::from_secs(7 * DAY)),
            on_deadline: OnDeadline::Expire,
            requester: None,
            on_approved: None,
            on_rejected: None,
            give_up_after: Period(Duration::from_secs(DAY)),
        }
    }
}

/// A rule (`decide`), a question to a service (`ask`), or a question to people (`ask` and `people`).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// CEL. If it is false, the step is skipped.
    pub when: Option<String>,
    /// Ends the approval with this decision.
    pub decide: Option<Decision>,
    /// A template for the reason of `decide`.
    pub reason: Option<String>,
    /// The sink to ask through.
    pub ask: Option<String>,
    /// What that sink is called with.
    pub with: Map<String, Value>,
    /// CEL for the address, or the list of addresses, to ask.
    pub people: Option<String>,
    /// How many of them must approve: 1 unless given. Any one of them can reject.
    pub need: Option<usize>,
    /// When to ask again those who have not answered, counted from the step's start.
    pub remind: Vec<Period>,
    /// Whom to ask as well, if the step takes long or has too few people.
    pub escalate: Option<Escalation>,
}

/// More people for a step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Escalation {
    /// Counted from the step's start.
    pub after: Period,
    /// CEL for the address, or the list of addresses, to ask.
    pub people: String,
}

/// How a management API is told of a decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tell {
    /// The sink to call.
    pub call: String,
    /// What it is called with. Templates see the request, and `approval`.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// A call that must succeed before each attempt.
    pub before: Option<Call>,
    /// How to learn what the API holds, before each attempt and after one that failed.
    pub read_back: Option<ReadBack>,
}

/// A call through another sink.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The sink to call.
    pub call: String,
    /// What it is called with.
    #[serde(default)]
    pub with: Map<String, Value>,
}

/// A call that reads the state of what is being approved. If neither condition holds, it still awaits the decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadBack {
    /// The sink to call.
    pub call: String,
    /// What it is called with.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// CEL over `response.status` and `response.body`: the API holds this decision.
    pub applied: String,
    /// Likewise: the API holds another decision, or the request is gone.
    pub superseded: Option<String>,
}

/// A route's `with`. Without `settle`, the event opens an approval.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ApprovalWith")]
pub struct With {
    /// CEL. The event says that its case was decided elsewhere: approved if this is true, else rejected.
    pub settle: Option<Condition>,
    /// CEL for who decided there. The default is the event's source.
    pub by: Option<Condition>,
    /// CEL for their reason.
    pub reason: Option<Condition>,
}

impl Config {
    /// What each new approval keeps, and finishes by.
    pub(crate) fn plan(&self) -> Plan {
        Plan::deserialize(json!(self)).expect("a config has every key of a plan")
    }

    fn tells(&self) -> impl Iterator<Item = (&'static str, &Tell)> {
        [
            ("on_approved", &self.on_approved),
            ("on_rejected", &self.on_rejected),
        ]
        .into_iter()
        .filter_map(|(key, tell)| Some((key, tell.as_ref()?)))
    }

    pub(crate) fn call_sites(&self) -> Vec<CallSite> {
        let site = |path: &[&str], sink: &str, with: &Map<String, Value>| CallSite {
            path: path.iter().map(ToString::to_string).collect(),
            sink: sink.into(),
            with: with.clone().into(),
        };
        let mut sites = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            sites.extend(
                step.ask
                    .iter()
                    .map(|sink| site(&["steps", &index.to_string()], sink, &step.with)),
            );
        }
        for (key, tell) in self.tells() {
            sites.push(site(&[key], &tell.call, &tell.with));
            sites.extend(
                tell.before
                    .iter()
                    .map(|before| site(&[key, "before"], &before.call, &before.with)),
            );
            sites.extend(
                tell.read_back
                    .iter()
                    .map(|read| site(&[key, "read_back"], &read.call, &read.with)),
            );
        }
        sites
    }

    /// Refuses what could never work, and compiles the rest into `expressions`.
    pub(crate) fn check(&self, name: &str, expressions: &Expressions) -> Result<(), ConfigError> {
        if let Some(site) = self.call_sites().into_iter().find(|site| site.sink == name) {
            return Err(ConfigError {
                path: site.path,
                ..ConfigError::new("an approval cannot call itself")
            });
        }
        if self.key.as_ref().is_some_and(Template::uses_lookups) {
            return Err(ConfigError::new("a key cannot use lookups").at("key"));
        }
        compile(expressions, "requester", self.requester.as_ref())?;
        for (index, step) in self.steps.iter().enumerate() {
            step.check(self.deadline, expressions)
                .map_err(|error| error.at(index).at("steps"))?;
        }
        for (key, tell) in self.tells() {
            let Some(read) = &tell.read_back else {
                continue;
            };
            compile(expressions, "applied", Some(&read.applied))
                .and_then(|()| compile(expressions, "superseded", read.superseded.as_ref()))
                .map_err(|error| error.at("read_back").at(key))?;
        }
        Ok(())
    }
}

impl Step {
    fn check(&self, deadline: Period, expressions: &Expressions) -> Result<(), ConfigError> {
        if self.decide.is_some() == self.ask.is_some() {
            return Err(ConfigError::new("give a step either `decide` or `ask`"));
        }
        let asks = self.ask.is_some();
        let has_people = self.people.is_some();
        let too_late = "this comes no sooner than the `deadline`, so it would never happen";
        let faults = [
            (
                "reason",
                self.reason.is_some() && asks,
                "`reason` goes with `decide`",
            ),
            ("people", has_people && !asks, "`people` goes with `ask`"),
            (
                "with",
                !self.with.is_empty() && !asks,
                "`with` goes with `ask`",
            ),
            (
                "remind",
                !self.remind.is_empty() && !asks,
                "`remind` goes with `ask`",
            ),
            (
                "need",
                self.need.is_some() && !has_people,
                "`need` goes with `people`",
            ),
            (
                "escalate",
                self.escalate.is_some() && !has_people,
                "`escalate` goes with `people`",
            ),
            ("need", self.need == Some(0), "at least 1 must approve"),
            (
                "remind",
                self.remind.iter().any(|after| *after >= deadline),
                too_late,
            ),
            (
                "escalate",
                self.escalate
                    .as_ref()
                    .is_some_and(|escalate| escalate.after >= deadline),
                too_late,
            ),
        ];
        if let Some((key, _, message)) = faults.into_iter().find(|(_, is_fault, _)| *is_fault) {
            return Err(ConfigError::new(message).at(key));
        }
        if let Some(reason) = &self.reason {
            expressions
                .template(reason)
                .map_err(|error| ConfigError::new(error).at("reason"))?;
        }
        compile(expressions, "when", self.when.as_ref())?;
        compile(expressions, "people", self.people.as_ref())?;
        compile(
            expressions,
            "people",
            self.escalate.as_ref().map(|escalate| &escalate.people),
        )
        .map_err(|error| error.at("escalate"))
    }
}

fn compile(
    expressions: &Expressions,
    key: &str,
    source: Option<&String>,
) -> Result<(), ConfigError> {
    source
        .map(|source| expressions.condition(source))
        .transpose()
        .map_err(|error| ConfigError::new(error).at(key))?;
    Ok(())
}
