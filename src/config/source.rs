//! A config file's text, and the way from a fault back to its line.

use std::path::{Path, PathBuf};

use eventfan_core::{ConfigError, Vocabulary, settings};
use eventfan_engine::resolve_config;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::deployment::Config;

/// A fault in a config, with its file and line. It never quotes the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

/// A TOML file that is parsed but not yet understood.
#[derive(Debug, Clone)]
pub struct Source {
    /// The file. Paths in it are relative to its folder.
    pub path: PathBuf,
    /// Its content, with references unresolved. A caller may change it before loading.
    pub tree: Value,
    text: String,
}

impl Source {
    /// Reads a file.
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
        let mut source = Self {
            path: path.into(),
            tree: Value::Null,
            text,
        };
        source.tree = match source.text.parse::<toml::Table>() {
            Ok(table) => to_json(table.into()),
            Err(error) => {
                return Err(
                    source.fault(error.span().map_or(0, |span| span.start), error.message())
                );
            }
        };
        Ok(source)
    }

    /// The folder that the file's paths are relative to.
    pub fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// What the text says now, whatever was done to `tree`. References are resolved as far as they can be.
    pub(crate) fn as_written(&self) -> Value {
        let mut tree = Self::parse(&self.path, self.text.clone())
            .map(|source| source.tree)
            .unwrap_or_default();
        resolve_config(&mut tree, self.dir()).ok();
        tree
    }

    /// Gives a fault its file and line.
    pub fn locate(&self, error: ConfigError) -> LoadError {
        let offset = DeTable::parse(&self.text).map_or(0, |root| {
            let root = DeValue::Table(root.into_inner());
            let nodes = error.path.iter().scan(&root, |node, key| {
                let (offset, value) = child(node, key)?;
                *node = value.get_ref();
                Some(offset)
            });
            nodes.last().unwrap_or(0)
        });
        if error.path.is_empty() {
            self.fault(offset, &error.message)
        } else {
            self.fault(offset, &error.to_string())
        }
    }

    /// Runs `load` on the config. Templates and conditions that it compiles may name its lookups and these `variables`.
    pub(crate) fn load<T>(
        &self,
        variables: &[&'static str],
        load: impl FnOnce(Config) -> Result<T, ConfigError>,
    ) -> Result<T, LoadError> {
        let mut tree = self.tree.clone();
        let referenced =
            resolve_config(&mut tree, self.dir()).map_err(|error| self.locate(error))?;
        let lookups = tree["lookups"]
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys().cloned())
            .collect();
        let vocabulary = Vocabulary {
            lookups,
            variables: variables.into(),
            referenced,
        };
        let loaded = vocabulary.apply(|| {
            let config: Config = settings::read(&tree)?;
            config.check()?;
            load(config)
        });
        loaded.map_err(|error| self.locate(error))
    }

    fn fault(&self, offset: usize, message: &str) -> LoadError {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        LoadError(format!(
            "{}:{line}:{column}: {message}",
            self.path.display()
        ))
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
