//! `${VAR}`, `${VAR:-default}` and `${file:path}` inside string values.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use eventfan_core::{ConfigError, Secret};
use regex::{Captures, Regex};
use serde_json::Value;

/// `${{data.price}}` is a dollar sign before a template, and matches none of these.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$\{|\$\{(?:file:(?<file>[^}]+)|(?<variable>[A-Za-z_][A-Za-z0-9_]*)(?::-(?<default>[^}]*))?)\}")
        .expect("the pattern is valid")
});

/// An empty value for a key that holds one of these words is a secret that was never filled in.
const CREDENTIALS: [&str; 4] = ["password", "secret", "token", "api_key"];

/// Resolves all but `with` tables. Those are hashed into ids and stored in approvals, so they stay as written.
///
/// Gives each string that held references, with the values that were put into it.
pub fn resolve_config(
    config: &mut Value,
    dir: &Path,
) -> Result<HashMap<String, Vec<String>>, ConfigError> {
    let mut resolver = Resolver {
        dir,
        is_in_with: false,
        referenced: HashMap::new(),
    };
    resolver.value(config, &mut Vec::new())?;
    Ok(resolver.referenced)
}

/// Resolves a `with` table. Nothing says which of its values are secret, so all that is referenced counts as one.
pub fn resolve_with(with: &Value, dir: &Path) -> Result<Value, ConfigError> {
    let mut with = with.clone();
    let mut resolver = Resolver {
        dir,
        is_in_with: true,
        referenced: HashMap::new(),
    };
    resolver.value(&mut with, &mut Vec::new())?;
    resolver
        .referenced
        .values()
        .flatten()
        .for_each(|value| Secret::register(value));
    Ok(with)
}

struct Resolver<'a> {
    dir: &'a Path,
    is_in_with: bool,
    referenced: HashMap<String, Vec<String>>,
}

impl Resolver<'_> {
    fn value(&mut self, value: &mut Value, path: &mut Vec<String>) -> Result<(), ConfigError> {
        let children: Vec<(String, &mut Value)> = match value {
            Value::String(text) => {
                *text = self.text(text, path).map_err(|problem| ConfigError {
                    path: path.clone(),
                    ..ConfigError::new(problem)
                })?;
                return Ok(());
            }
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .map(|(index, item)| (index.to_string(), item))
                .collect(),
            Value::Object(table) if self.is_in_with || !is_with_table(path) => table
                .iter_mut()
                .map(|(key, item)| (key.clone(), item))
                .collect(),
            _ => return Ok(()),
        };
        for (key, child) in children {
            path.push(key);
            self.value(child, path)?;
            path.pop();
        }
        Ok(())
    }

    fn text(&mut self, text: &str, path: &[String]) -> Result<String, String> {
        let mut values = Vec::new();
        let is_credential = path
            .last()
            .is_some_and(|key| CREDENTIALS.iter().any(|word| key.contains(word)));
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
            values.push(value);
        }
        resolved.push_str(&text[copied..]);
        if !values.is_empty() {
            self.referenced
                .entry(resolved.clone())
                .or_default()
                .extend(values);
        }
        Ok(resolved)
    }
}

/// A sink, lookup or token may be called `with` too.
fn is_with_table(path: &[String]) -> bool {
    matches!(path, [section, _, .., key] if key == "with" && ["routes", "lookups", "sinks"].contains(&section.as_str()))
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
