//! Fills in `${VAR}`, `${VAR:-default}` and `${file:path}` inside string values.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use eventfan_core::{ConfigError, Secret};
use regex::{Captures, Regex};
use serde_json::Value;

use super::conversion::Shape;

/// `${{data.price}}` is a dollar sign before a template, and matches none of these.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$\{|\$\{(?:file:(?<file>[^}]+)|(?<variable>[A-Za-z_][A-Za-z0-9_]*)(?::-(?<default>[^}]*))?)\}")
        .expect("the pattern is valid")
});

/// An empty value for a key that holds one of these words is a secret that was never filled in.
const CREDENTIALS: [&str; 4] = ["password", "secret", "token", "api_key"];

/// What came of a tree's references.
#[derive(Default)]
pub struct Resolution {
    /// A fault for each string with a reference that has no value. Such a string stays as it is written.
    pub unset: Vec<ConfigError>,
    filled: Vec<Filled>,
}

/// A string that held references.
struct Filled {
    path: Vec<String>,
    written: String,
    resolved: String,
    /// What each reference gave.
    values: Vec<String>,
}

/// Resolves all but `with` tables. Those are hashed into ids and stored in approvals, so they stay as written.
pub fn resolve_config(config: &mut Value, dir: &Path) -> Resolution {
    Resolver::run(config, &mut Vec::new(), dir, false)
}

/// Resolves a `with` table. Nothing says which of its values are secret, so all that is referenced counts as one.
pub fn resolve_with(
    with: &Value,
    dir: &Path,
    schema: impl FnOnce() -> Value,
) -> Result<Value, ConfigError> {
    let mut with = with.clone();
    let resolution = Resolver::run(&mut with, &mut Vec::new(), dir, true);
    resolution.require_all()?;
    if !resolution.filled.is_empty() {
        resolution.convert(&mut with, &schema())?;
    }
    for filled in &resolution.filled {
        let items = node_at(&mut with, &filled.path)
            .as_array()
            .into_iter()
            .flatten();
        let items = items.filter_map(Value::as_str);
        // An item that is part of what a reference gave is no less secret on its own.
        let parts = items.filter(|item| filled.values.iter().any(|value| value.contains(item)));
        parts.for_each(Secret::register);
        filled
            .values
            .iter()
            .for_each(|value| Secret::register(value));
    }
    Ok(with)
}

/// The text that resolves to this one, with its references left as they are written.
pub fn escape_references(text: &str) -> String {
    let escape = |found: &Captures| match &found[0] {
        "$${" => "$${".to_owned(),
        reference => format!("${reference}"),
    };
    REFERENCE.replace_all(text, escape).into()
}

/// Whether a key's name says that it holds a password or the like.
pub fn is_credential(key: &str) -> bool {
    CREDENTIALS.iter().any(|word| key.contains(word))
}

/// Whether this is the path of a route's or call's `with`. A sink, lookup or token may be called `with` too.
pub fn is_with_table(path: &[String]) -> bool {
    matches!(path, [section, _, .., key] if key == "with" && ["routes", "lookups", "sinks"].contains(&section.as_str()))
}

impl Resolution {
    /// Fails if any reference has no value.
    pub fn require_all(&self) -> Result<(), ConfigError> {
        self.unset.first().cloned().map_or(Ok(()), Err)
    }

    /// Makes each string that held references the number, flag or list that `schema` asks for in its place.
    pub fn convert(&self, tree: &mut Value, schema: &Value) -> Result<(), ConfigError> {
        for filled in &self.filled {
            let shape = Shape::at(schema, &filled.path);
            *node_at(tree, &filled.path) =
                filled.convert(&shape).map_err(|problem| ConfigError {
                    path: filled.path.clone(),
                    ..ConfigError::new(problem)
                })?;
        }
        Ok(())
    }

    /// Each string that held references, with the values that were put into it.
    pub fn values_by_text(&self) -> HashMap<String, Vec<String>> {
        let mut by_text: HashMap<_, Vec<_>> = HashMap::new();
        for filled in &self.filled {
            let values = by_text.entry(filled.resolved.clone()).or_default();
            values.extend_from_slice(&filled.values);
        }
        by_text
    }
}

impl Filled {
    /// An error names where the text came from, and never quotes it.
    fn convert(&self, shape: &Shape) -> Result<Value, String> {
        let converted = shape.convert(&self.resolved);
        let origin = self.origin();
        // A list of masks that is empty by accident would mask nothing.
        let is_empty_by_accident = self.resolved.is_empty() && !self.written.contains(":-");
        match converted {
            Ok(Value::Array(_)) if is_empty_by_accident => Err(format!(
                "{origin} is empty; for an empty list, write ${{{origin}:-}}"
            )),
            Ok(value) => Ok(value),
            Err(expected) => Err(format!("expected {expected}; check the value of {origin}")),
        }
    }

    /// The names of its variables and files.
    fn origin(&self) -> String {
        let references = REFERENCE.captures_iter(&self.written);
        let names = references.filter_map(|found| found.name("variable").or(found.name("file")));
        names
            .map(|name| name.as_str())
            .collect::<Vec<_>>()
            .join(" and ")
    }
}

fn node_at<'a>(tree: &'a mut Value, path: &[String]) -> &'a mut Value {
    path.iter()
        .fold(tree, |node, key| match key.parse::<usize>() {
            Ok(index) if node.is_array() => &mut node[index],
            _ => &mut node[key],
        })
}

struct Resolver<'a> {
    dir: &'a Path,
    is_in_with: bool,
    resolution: Resolution,
}

impl<'a> Resolver<'a> {
    fn run(
        value: &mut Value,
        path: &mut Vec<String>,
        dir: &'a Path,
        is_in_with: bool,
    ) -> Resolution {
        let mut resolver = Self {
            dir,
            is_in_with,
            resolution: Resolution::default(),
        };
        resolver.value(value, path);
        resolver.resolution
    }

    fn value(&mut self, value: &mut Value, path: &mut Vec<String>) {
        let children: Vec<(String, &mut Value)> = match value {
            Value::String(text) => {
                match self.text(text, path) {
                    Ok(resolved) => *text = resolved,
                    Err(problem) => self.resolution.unset.push(ConfigError {
                        path: path.clone(),
                        ..ConfigError::new(problem)
                    }),
                }
                return;
            }
            Value::Object(_) if !self.is_in_with && is_with_table(path) => {
                let trial = Self::run(&mut value.clone(), path, self.dir, true);
                return self.resolution.unset.extend(trial.unset);
            }
            Value::Object(table) => table
                .iter_mut()
                .map(|(key, item)| (key.clone(), item))
                .collect(),
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .map(|(index, item)| (index.to_string(), item))
                .collect(),
            _ => return,
        };
        for (key, child) in children {
            path.push(key);
            self.value(child, path);
            path.pop();
        }
    }

    fn text(&mut self, text: &str, path: &[String]) -> Result<String, String> {
        let mut values = Vec::new();
        let is_credential = path.last().is_some_and(|key| is_credential(key));
        let mut resolved = String::new();
        let mut copied = 0;
        for reference in REFERENCE.captures_iter(text) {
            let place = reference.get_match();
            let value = value_of(&reference, self.dir)?;
            let before = &text[..place.start()];
            let after = &text[place.end()..];
            let is_whole_credential = is_credential && before.is_empty() && after.is_empty();
            let is_password_in_url =
                before.contains("://") && before.ends_with(':') && after.starts_with('@');
            if let Some(name) = reference.name("variable")
                && value.is_empty()
                && reference.name("default").is_none()
                && (is_whole_credential || is_password_in_url)
            {
                let name = name.as_str();
                return Err(format!(
                    "the environment variable {name} is empty; if that is meant, write ${{{name}:-}}"
                ));
            }
            resolved.extend([&text[copied..place.start()], &value]);
            copied = place.end();
            if place.as_str() != "$${" {
                values.push(value);
            }
        }
        resolved.push_str(&text[copied..]);
        if !values.is_empty() {
            self.resolution.filled.push(Filled {
                path: path.into(),
                written: text.into(),
                resolved: resolved.clone(),
                values,
            });
        }
        Ok(resolved)
    }
}

fn value_of(reference: &Captures, dir: &Path) -> Result<String, String> {
    if let Some(file) = reference.name("file") {
        let path = dir.join(file.as_str());
        let text = std::fs::read_to_string(&path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']);
        if text.is_empty() {
            return Err(format!("the file {} is empty", path.display()));
        }
        return Ok(text.to_owned());
    }
    let Some(variable) = reference.name("variable") else {
        return Ok("${".into());
    };
    let name = variable.as_str();
    match (std::env::var(name), reference.name("default")) {
        (Ok(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => Ok(default.as_str().to_owned()),
        _ => Err(format!(
            "the environment variable {name} is not set; export it, or write ${{{name}:-default}}"
        )),
    }
}
