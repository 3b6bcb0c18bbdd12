//! `${VAR}`, `${VAR:-default}` and `${file:path}` inside string values.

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

/// Resolves all but `with` tables. Those are hashed into ids and stored in approvals, so they stay as written.
pub fn resolve_config(config: &mut Value, dir: &Path) -> Result<(), ConfigError> {
    each_string(config, Some("with"), &|text| resolve(text, dir, |_| ()))
}

/// Resolves a `with` table. Nothing says which of its values are secret, so all that is referenced counts as one.
pub fn resolve_with(with: &Value, dir: &Path) -> Result<Value, ConfigError> {
    let mut with = with.clone();
    each_string(&mut with, None, &|text| resolve(text, dir, |value| drop(Secret::from(value.to_owned()))))?;
    Ok(with)
}

fn each_string(
    value: &mut Value,
    except: Option<&str>,
    change: &dyn Fn(&str) -> Result<String, String>,
) -> Result<(), ConfigError> {
    match value {
        Value::String(text) => change(text).map(|changed| *text = changed).map_err(ConfigError::new),
        Value::Array(items) => (items.iter_mut().enumerate())
            .try_for_each(|(index, item)| each_string(item, except, change).map_err(|error| error.at(index))),
        Value::Object(table) => (table.iter_mut().filter(|(key, _)| Some(key.as_str()) != except))
            .try_for_each(|(key, item)| each_string(item, except, change).map_err(|error| error.at(key))),
        _ => Ok(()),
    }
}

fn resolve(text: &str, dir: &Path, found: impl Fn(&str)) -> Result<String, String> {
    let (mut resolved, mut copied) = (String::new(), 0);
    for reference in REFERENCE.captures_iter(text) {
        let place = reference.get_match();
        let value = value_of(&reference, dir)?;
        found(&value);
        resolved.extend([&text[copied..place.start()], &value]);
        copied = place.end();
    }
    Ok(resolved + &text[copied..])
}

fn value_of(reference: &Captures, dir: &Path) -> Result<String, String> {
    if let Some(file) = reference.name("file") {
        let path = dir.join(file.as_str());
        let text =
            std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    }
    let Some(variable) = reference.name("variable") else { return Ok("${".into()) };
    let name = variable.as_str();
    match (std::env::var(name), reference.name("default")) {
        (Ok(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => Ok(default.as_str().to_owned()),
        _ => Err(format!("the environment variable {name} is not set; export it, or write ${{{name}:-default}}")),
    }
}
