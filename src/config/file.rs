//! One TOML file, and the way from a fault back to its line.

use std::path::{Path, PathBuf};

use eventfan_core::ConfigError;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A fault in a config, with its file and line. It never quotes the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

/// A TOML file that is parsed but not yet understood.
#[derive(Debug, Clone)]
pub struct TomlFile {
    pub path: PathBuf,
    pub tree: Value,
    text: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        match std::fs::read_to_string(path) {
            Ok(text) => Self::parse(path, text),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(LoadError(format!(
                "{} does not exist; pass --config FILE, or run `eventfan init`",
                path.display()
            ))),
            Err(error) => Err(LoadError(format!(
                "cannot read {}: {error}",
                path.display()
            ))),
        }
    }

    /// Parses text as if it stood in the file at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, LoadError> {
        let mut file = Self {
            path: path.into(),
            tree: Value::Null,
            text,
        };
        file.tree = match file.text.parse::<toml::Table>() {
            Ok(table) => to_json(table.into()),
            Err(error) => {
                let place = file.place_at(error.span().map_or(0, |span| span.start));
                return Err(LoadError(format!("{place}: {}", error.message())));
            }
        };
        Ok(file)
    }

    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Gives a fault its file and line.
    pub fn locate(&self, error: ConfigError) -> LoadError {
        let place = self.place_of(&error.path);
        if error.path.is_empty() {
            LoadError(format!("{place}: {}", error.message))
        } else {
            LoadError(format!("{place}: {error}"))
        }
    }

    /// The file, line and column of the last of these keys that the file has.
    pub fn place_of(&self, keys: &[String]) -> String {
        let offset = DeTable::parse(&self.text).map_or(0, |root| {
            let root = DeValue::Table(root.into_inner());
            let nodes = keys.iter().scan(&root, |node, key| {
                let (offset, value) = child(node, key)?;
                *node = value.get_ref();
                Some(offset)
            });
            nodes.last().unwrap_or(0)
        });
        self.place_at(offset)
    }

    fn place_at(&self, offset: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{line}:{column}", self.path.display())
    }
}

/// Where a key or item starts, and its value.
fn child<'a, 'i>(node: &'a DeValue<'i>, key: &str) -> Option<(usize, &'a Spanned<DeValue<'i>>)> {
    match node {
        DeValue::Table(table) => table
            .get_key_value(key)
            .map(|(key, value)| (key.span().start, value)),
        DeValue::Array(items) => items
            .get(key.parse::<usize>().ok()?)
            .map(|item| (item.span().start, item)),
        _ => None,
    }
}

fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(key, value)| (key, to_json(value)))
            .collect(),
    }
}
