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

/// These hold conditions, which errors quote.
const QUOTED: [&str; 3] = ["when", "verdict", "people"];

/// Resolves all but `with` tables. Those are hashed into ids and stored in approvals, so they stay as written.
pub fn resolve_config(config: &mut Value, dir: &Path) -> Result<(), ConfigError> {
    Resolver { dir, except: Some("with"), is_secret: false }.value(config)
}

/// Resolves a `with` table. Nothing says which of its values are secret, so all that is referenced counts as one.
pub fn resolve_with(with: &Value, dir: &Path) -> Result<Value, ConfigError> {
    let mut with = with.clone();
    Resolver { dir, except: None, is_secret: true }.value(&mut with)?;
    Ok(with)
}

#[derive(Clone, Copy)]
struct Resolver<'a> {
    dir: &'a Path,
    /// A key to leave alone.
    except: Option<&'a str>,
    is_secret: bool,
}

impl Resolver<'_> {
    fn value(self, value: &mut Value) -> Result<(), ConfigError> {
        match value {
            Value::String(text) => *text = self.text(text).map_err(ConfigError::new)?,
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item).map_err(|error| error.at(index))?;
                }
            }
            Value::Object(table) => {
                for (key, item) in table.iter_mut().filter(|(key, _)| Some(key.as_str()) != self.except) {
                    let is_secret = self.is_secret || QUOTED.contains(&key.as_str());
                    Self { is_secret, ..self }.value(item).map_err(|error| error.at(key))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn text(self, text: &str) -> Result<String, String> {
        let (mut resolved, mut copied) = (String::new(), 0);
        for reference in REFERENCE.captures_iter(text) {
            let (place, value) = (reference.get_match(), value_of(&reference, self.dir)?);
            resolved.extend([&text[copied..place.start()], &value]);
            copied = place.end();
            if self.is_secret {
                drop(Secret::from(value));
            }
        }
        Ok(resolved + &text[copied..])
    }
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
