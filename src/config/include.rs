//! Finds the files that `include` names, and merges them into the main one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use eventfan_core::{ConfigError, List, settings};
use eventfan_engine::resolve_config;
use glob::{MatchOptions, Pattern};
use serde_json::{Value, json};

use super::file::{LoadError, TomlFile};

/// The top-level keys of an included file.
pub const INCLUDABLE: [&str; 4] = ["sinks", "routes", "cases", "lookups"];

/// A config's files: the main one, and then those that it includes, in order.
#[derive(Debug, Clone)]
pub struct Files(Vec<TomlFile>);

impl Files {
    /// Reads the files that `main` includes.
    pub fn of(main: TomlFile) -> Result<Self, LoadError> {
        let paths = included_by(&main).map_err(|error| main.locate(error))?;
        let mut files = Self(vec![main]);
        for path in paths {
            let file = TomlFile::read(&path)?;
            files.admit(&file).map_err(|error| file.locate(error))?;
            files.0.push(file);
        }
        Ok(files)
    }

    pub fn main(&self) -> &TomlFile {
        &self.0[0]
    }

    pub fn included(&self) -> &[TomlFile] {
        &self.0[1..]
    }

    /// The config as it would be written in one file.
    pub fn merged(&self) -> Value {
        let mut tree = self.main().tree.clone();
        let sections = tree.as_object_mut().expect("a TOML file is a table");
        sections.remove("include");
        for (key, more) in self.included().iter().flat_map(sections_of) {
            match (sections.get_mut(key), more.clone()) {
                (None, more) => drop(sections.insert(key.clone(), more)),
                (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
                (Some(Value::Object(table)), Value::Object(more)) => table.extend(more),
                // The main file has the wrong type there, which loading reports.
                _ => {}
            }
        }
        tree
    }

    /// Gives a fault in the merged config its file and line.
    pub fn locate(&self, mut error: ConfigError) -> LoadError {
        let [section, key, ..] = &mut error.path[..] else {
            return self.main().locate(error);
        };
        for file in &self.0 {
            match (&file.tree[&*section], key.parse::<usize>()) {
                (Value::Object(table), _) if table.contains_key(key) => return file.locate(error),
                (Value::Array(items), Ok(index)) if index < items.len() => {
                    return file.locate(error);
                }
                // Each file counts its routes and cases from zero.
                (Value::Array(items), Ok(index)) => *key = (index - items.len()).to_string(),
                _ => {}
            }
        }
        self.main().locate(error)
    }

    /// Checks that a file has only what may be included, and no name that an earlier file has.
    fn admit(&self, file: &TomlFile) -> Result<(), ConfigError> {
        let main = self.main().path.display();
        for (key, section) in sections_of(file) {
            let checked = match (key.as_str(), section) {
                ("routes" | "cases", Value::Array(_)) => Ok(()),
                ("routes" | "cases", _) => Err(ConfigError::new(format_args!(
                    "expected a list; write [[{key}]]"
                ))),
                ("sinks" | "lookups", Value::Object(table)) => table
                    .keys()
                    .try_for_each(|name| self.check_is_new(key, name)),
                ("sinks" | "lookups", _) => Err(ConfigError::new(format_args!(
                    "expected a table; write [{key}.NAME]"
                ))),
                ("include", _) => Err(ConfigError::new(format_args!(
                    "an included file cannot include others; add the pattern to {main}"
                ))),
                _ => Err(ConfigError::new(format_args!(
                    "an included file holds only these keys: {}; all others belong in {main}",
                    INCLUDABLE.join(", ")
                ))),
            };
            checked.map_err(|error| error.at(key))?;
        }
        Ok(())
    }

    fn check_is_new(&self, section: &str, name: &str) -> Result<(), ConfigError> {
        let has_it = |file: &&TomlFile| file.tree[section].get(name).is_some();
        let Some(earlier) = self.0.iter().find(has_it) else {
            return Ok(());
        };
        let place = earlier.place_of(&[section.into(), name.into()]);
        let problem = format!("this name is already defined at {place}; rename one of the two");
        Err(ConfigError::new(problem).at(name))
    }
}

fn sections_of(file: &TomlFile) -> impl Iterator<Item = (&String, &Value)> {
    file.tree.as_object().into_iter().flatten()
}

/// In the order of the patterns. A file counts once, however many patterns or links lead to it.
fn included_by(main: &TomlFile) -> Result<Vec<PathBuf>, ConfigError> {
    let Some(written) = main.tree.get("include") else {
        return Ok(Vec::new());
    };
    let mut table = json!({ "include": written });
    resolve_config(&mut table, main.dir()).require_all()?;
    let patterns: List<String> =
        settings::read(&table["include"]).map_err(|error| error.at("include"))?;

    let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let mut seen = HashSet::from([identity(&main.path)]);
    let mut paths = Vec::new();
    for (index, pattern) in patterns.iter().enumerate() {
        let found = files_matching(pattern, main.dir());
        paths.extend(found.map_err(|error| error.at(index).at("include"))?);
    }
    paths.retain(|path| seen.insert(identity(path)));
    Ok(paths)
}

/// Sorted by path. Editors' hidden files and files of test cases are left out.
fn files_matching(pattern: &str, dir: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let literal_dir = PathBuf::from(Pattern::escape(&dir.to_string_lossy()));
    let found = glob::glob_with(&literal_dir.join(pattern).to_string_lossy(), options)
        .map_err(|error| ConfigError::new(format_args!("not a pattern: {}", error.msg)))?;
    let mut paths = found
        .collect::<Result<Vec<_>, _>>()
        .map_err(ConfigError::new)?;
    paths.retain(|path| !path.is_dir() && !path.to_string_lossy().ends_with(".test.toml"));
    paths.sort();
    // A worker that went on without a team's routes would commit past that team's events.
    if paths.is_empty() {
        return Err(ConfigError::new(format_args!(
            "no file matches {}; add one, or remove the pattern",
            dir.join(pattern).display()
        )));
    }
    Ok(paths)
}
