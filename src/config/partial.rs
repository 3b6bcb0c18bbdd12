//! Lets a command do without the variables that it does not use.
//!
//! A key that has no value is removed, or gets a stand-in so that its table still loads. The part that it belongs to is
//! noted among the [`Gaps`], and refuses to work. So no stand-in is ever sent anywhere.

use std::sync::LazyLock;

use eventfan_core::ConfigError;
use eventfan_engine::{SinkSettings, escape_references, is_credential, is_with_table, random_id};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::gaps::{Gaps, SinkGap, UNSET_WITH};
use super::include::Files;

/// The common keys that matter only to a worker that delivers.
const PACING: [&str; 4] = ["concurrency", "rate", "timeout", "retry_for"];
/// The built-in kinds' optional keys that change nothing of what a delivery holds.
const TRANSPORT: [&str; 13] = [
    "auth",
    "secret",
    "tls",
    "starttls",
    "proxy",
    "hello",
    "max_reply",
    "verdict",
    "batch",
    "linger",
    "declare",
    "retain",
    "fields",
];
/// The keys of a `with` table whose text is passed on, and decides nothing.
const CONTENT: [&str; 8] = [
    "path", "query", "headers", "json", "form", "subject", "text", "html",
];

static REFERENCE_IN_EXPRESSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{[^}]*\$\{").expect("the pattern is valid"));
static WEB_ORIGIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^https://[\w.-]+/").expect("the pattern is valid"));

/// A part of the config that a command uses, so that its references must have values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// `[kafka]`, and the keys that say where and whether each sink reads.
    Kafka,
    /// `[store]`. Without this need, each call to the store may fail.
    Store,
    /// The key of the history's hashes. A command that writes or shows what is masked needs it.
    Masks,
    /// The sinks of this kind, and the routes to them. Without this need, each call to one may fail.
    Sinks(&'static str),
}

/// The part of a config that it takes to read the history.
pub(super) fn history_in(tree: &Value) -> Value {
    let mut history = json!({ "kafka": no_kafka() });
    for key in ["name", "store"] {
        if let Some(value) = tree.get(key) {
            history[key] = value.clone();
        }
    }
    for (name, sink) in tree["sinks"].as_object().into_iter().flatten() {
        let kind = sink["kind"].as_str().unwrap_or_default();
        let may_be_audit = kind.contains("${") && sink.get("mask").is_some();
        if kind != "audit" && !may_be_audit {
            continue;
        }
        let kept = &mut history["sinks"][name];
        kept["kind"] = kind.into();
        if let Some(mask) = sink.get("mask") {
            kept["mask"] = mask.clone();
        }
        // A reader has no use for this, but is told if two sinks disagree over it.
        if let Some(retain) = sink["retain"].as_str().filter(|text| !text.contains("${")) {
            kept["retain"] = retain.into();
        }
    }
    history
}

/// Makes `tree` load although these keys are `unset`. Fails with the first that is needed.
pub(super) fn do_without(
    unset: &[ConfigError],
    files: &Files,
    tree: &mut Value,
    needs: &[Need],
) -> Result<Gaps, ConfigError> {
    let mut gaps = Gaps {
        has_any: !unset.is_empty(),
        ..Gaps::default()
    };
    for fault in unset {
        let mut omission = Omission {
            fault,
            cause: files.locate(fault.clone()).to_string(),
            tree,
            needs,
            gaps: &mut gaps,
        };
        omission.apply()?;
    }
    Ok(gaps)
}

/// Doing without one key.
struct Omission<'a> {
    fault: &'a ConfigError,
    /// The fault with its file and line.
    cause: String,
    tree: &'a mut Value,
    needs: &'a [Need],
    gaps: &'a mut Gaps,
}

impl Omission<'_> {
    fn apply(&mut self) -> Result<(), ConfigError> {
        let path = &self.fault.path;
        let keys: Vec<_> = path.iter().map(String::as_str).collect();
        if let Some(place) = (0..path.len()).find(|&place| is_with_table(&path[..=place])) {
            return self.in_with(&keys[..place], &keys[place + 1..]);
        }
        match keys[..] {
            ["kafka", ..] if !self.needs.contains(&Need::Kafka) => {
                self.tree["kafka"] = no_kafka();
                // These name topics, which are checked against Kafka's.
                self.remove(&["server"], "topic");
                self.remove(&[], "inputs");
            }
            ["store", ..] if !self.needs.contains(&Need::Store) => {
                self.remove(&[], "store");
                self.gaps.store = Some(self.cause.clone());
            }
            // With no tokens at all, everybody would be let in.
            ["server", "tokens", ..] => {
                self.tree["server"]["tokens"] =
                    json!({ "nobody": { "token": random_secret(), "can": [] } });
            }
            ["server", "public_url"] => {
                self.tree["server"]["public_url"] = json!("https://unset.invalid")
            }
            ["server", key, ..] => self.remove(&["server"], key),
            [key @ ("inputs" | "drain_for"), ..] => self.remove(&[], key),
            ["routes", index, "when"] => {
                self.remove(&["routes", index], "when");
                self.bar_callees(&["routes", index])?;
                self.spoil_with(&["routes", index]);
            }
            ["sinks", name, "mask", "key"] => self.mask_key(name)?,
            ["sinks", name, key, ..] if key != "kind" && key != "mask" => {
                self.in_sink(name, key)?
            }
            _ => return Err(self.fault.clone()),
        }
        Ok(())
    }

    /// `call` leads to the table that has the `with`, and `inner` from the `with` to the unset key.
    fn in_with(&mut self, call: &[&str], inner: &[&str]) -> Result<(), ConfigError> {
        self.bar_callees(call)?;
        let is_content = inner.first().is_some_and(|key| CONTENT.contains(key));
        match find(self.tree, &[call, &["with"], inner].concat()) {
            Some(Value::String(text)) if is_content && !REFERENCE_IN_EXPRESSION.is_match(text) => {
                *text = escape_references(text);
            }
            _ => self.spoil_with(call),
        }
        Ok(())
    }

    fn mask_key(&mut self, sink: &str) -> Result<(), ConfigError> {
        let mask = &mut self.tree["sinks"][sink]["mask"];
        if mask.get("hash").is_none_or(|paths| *paths == json!([])) {
            self.remove(&["sinks", sink, "mask"], "key");
            return Ok(());
        }
        if self.needs.contains(&Need::Masks) {
            return Err(self.fault.clone());
        }
        // The same values are hidden, and no test case can come to expect these hashes.
        mask["key"] = random_secret();
        self.bar(sink, true)
    }

    fn in_sink(&mut self, name: &str, key: &str) -> Result<(), ConfigError> {
        let is_common = SinkSettings::KEYS.contains(&key);
        if is_common && !PACING.contains(&key) && self.needs.contains(&Need::Kafka) {
            return Err(self.fault.clone());
        }
        let Some(Value::Object(sink)) = find(self.tree, &["sinks", name]) else {
            return Err(self.fault.clone());
        };
        let holds_credential = self.fault.path.last().is_some_and(|key| is_credential(key));
        let is_built_in = ["audit", "email", "webhook", "amqp"].contains(&kind_of(sink));
        let can_preview = match key {
            "url" => {
                sink.insert(key.into(), url_for(sink).into());
                true
            }
            // These are mere text, so they load as they are written.
            "headers" => true,
            _ if holds_credential && !is_built_in => true,
            _ => {
                sink.remove(key);
                (is_common && key != "suppress_repeats")
                    || (is_built_in && TRANSPORT.contains(&key))
            }
        };
        self.bar(name, can_preview)
    }

    /// Makes each use of this route, lookup or call fail.
    fn spoil_with(&mut self, call: &[&str]) {
        // The table is resolved like any other, and the cause suggests a reference.
        let cause = escape_references(&self.cause);
        if let Some(Value::Object(call)) = find(self.tree, call) {
            call.insert("with".into(), json!({ UNSET_WITH: cause }));
        }
    }

    /// Bars the sinks that this route, lookup or call leads to.
    fn bar_callees(&mut self, call: &[&str]) -> Result<(), ConfigError> {
        let mut names = Vec::new();
        for key in ["to", "call", "ask"] {
            match find(self.tree, &[call, &[key]].concat()) {
                Some(Value::Array(several)) => names.extend(several.clone()),
                one => names.extend(one.cloned()),
            }
        }
        let mut names = names.iter().filter_map(Value::as_str);
        names.try_for_each(|name| self.bar(name, true))
    }

    /// Notes that a sink must not be called.
    fn bar(&mut self, sink: &str, can_preview: bool) -> Result<(), ConfigError> {
        let kind = &self.tree["sinks"][sink]["kind"];
        let is_its_kind = |need: &Need| matches!(need, Need::Sinks(needed) if kind == needed);
        if self.needs.iter().any(is_its_kind) {
            return Err(self.fault.clone());
        }
        // What keeps a sink from previewing is the cause that a test case must show.
        if !can_preview || !self.gaps.sinks.contains_key(sink) {
            let cause = self.cause.clone();
            self.gaps
                .sinks
                .insert(sink.into(), SinkGap { cause, can_preview });
        }
        Ok(())
    }

    fn remove(&mut self, table: &[&str], key: &str) {
        if let Some(Value::Object(table)) = find(self.tree, table) {
            table.remove(key);
        }
    }
}

/// `None` if an earlier omission has removed it.
fn find<'a>(tree: &'a mut Value, keys: &[&str]) -> Option<&'a mut Value> {
    keys.iter().try_fold(tree, |node, key| match node {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        table => table.get_mut(key),
    })
}

fn kind_of(sink: &Map<String, Value>) -> &str {
    sink.get("kind").and_then(Value::as_str).unwrap_or_default()
}

/// A URL that the sink loads with. A host that is written out is kept, since a webhook escapes for Slack by it.
fn url_for(sink: &Map<String, Value>) -> String {
    let written = sink.get("url").and_then(Value::as_str).unwrap_or_default();
    let url = match (kind_of(sink), WEB_ORIGIN.find(written)) {
        ("email", _) => "smtps://unset.invalid",
        ("amqp", _) => "amqps://unset.invalid",
        (_, Some(origin)) => origin.as_str(),
        (_, None) => "https://unset.invalid",
    };
    url.into()
}

/// With no brokers, a client has nowhere to connect to.
fn no_kafka() -> Value {
    json!({ "brokers": [], "topics": "unset" })
}

fn random_secret() -> Value {
    format!("{:032x}", random_id()).into()
}
