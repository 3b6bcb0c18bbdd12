//! A config as it is written, and the steps from there to a [`Config`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use eventfan_core::{ConfigError, Kind, Vocabulary, settings};
use eventfan_engine::resolve_config;
use serde_json::Value;

use super::deployment::Config;
use super::file::{LoadError, TomlFile};
use super::gaps::Gaps;
use super::include::Files;
use super::partial::{self, Need};
use super::schema::schema_of;

/// A config's files, parsed but not yet understood.
#[derive(Debug, Clone)]
pub struct Source {
    /// The main file. Paths in any of the files are relative to its folder.
    pub path: PathBuf,
    /// The content of all files, merged, with references unresolved. A caller may change it before loading.
    pub tree: Value,
    files: Files,
    /// `None` if every reference must have a value.
    needs: Option<Vec<Need>>,
}

impl Source {
    /// Reads a file, and those that it includes.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        Self::of(TomlFile::read(path)?)
    }

    /// Parses text as if it stood in the file at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, LoadError> {
        Self::of(TomlFile::parse(path, text)?)
    }

    fn of(main: TomlFile) -> Result<Self, LoadError> {
        let files = Files::of(main)?;
        Ok(Self {
            path: files.main().path.clone(),
            tree: files.merged(),
            files,
            needs: None,
        })
    }

    /// Lets the config load without the variables and files that only its other parts refer to.
    pub fn needing_only(mut self, needs: &[Need]) -> Self {
        self.needs = Some(needs.into());
        self
    }

    /// Leaves only what it takes to read the history.
    pub fn history_only(mut self) -> Self {
        self.tree = partial::history_in(&self.tree);
        self.needing_only(&[Need::Store, Need::Masks])
    }

    /// The folder that the config's paths are relative to.
    pub fn dir(&self) -> &Path {
        self.files.main().dir()
    }

    /// The files that the main one includes.
    pub fn included(&self) -> impl Iterator<Item = &Path> {
        self.files.included().iter().map(|file| &*file.path)
    }

    /// What the files say, whatever was done to `tree`. References are resolved as far as they can be.
    pub(crate) fn as_written(&self) -> Value {
        let mut tree = self.files.merged();
        resolve_config(&mut tree, self.dir());
        tree
    }

    /// Gives a fault its file and line.
    pub fn locate(&self, error: ConfigError) -> LoadError {
        self.files.locate(error)
    }

    /// Runs `load` on the config. Templates and conditions that it compiles may name its lookups, and the variables
    /// that these kinds of sink declare.
    pub(crate) fn load<T>(
        &self,
        kinds: &BTreeMap<&str, Kind>,
        load: impl FnOnce(Config) -> Result<T, ConfigError>,
    ) -> Result<T, LoadError> {
        let loaded = self.resolve(kinds).and_then(|(tree, gaps, vocabulary)| {
            vocabulary.apply(|| {
                let mut config: Config = settings::read(&tree)?;
                config.check()?;
                config.store.unusable = gaps.store.clone();
                config.gaps = gaps;
                load(config)
            })
        });
        loaded.map_err(|error| self.locate(error))
    }

    /// The tree with its references filled in, what it lacks, and what its templates and conditions may name.
    fn resolve(
        &self,
        kinds: &BTreeMap<&str, Kind>,
    ) -> Result<(Value, Gaps, Vocabulary), ConfigError> {
        let mut tree = self.tree.clone();
        let resolution = resolve_config(&mut tree, self.dir());
        let schema = schema_of(&tree, kinds);
        resolution.convert(&mut tree, &schema)?;
        let gaps = match &self.needs {
            Some(needs) => partial::do_without(&resolution.unset, &self.files, &mut tree, needs)?,
            None => resolution.require_all().map(|()| Gaps::default())?,
        };

        let lookups = tree["lookups"].as_object().into_iter().flatten();
        let variables = kinds.values().flat_map(|kind| kind.variables);
        let mut variables: Vec<_> = variables.copied().collect();
        variables.sort_unstable();
        variables.dedup();
        let vocabulary = Vocabulary {
            lookups: lookups.map(|(name, _)| name.clone()).collect(),
            variables,
            referenced: resolution.values_by_text(),
        };
        Ok((tree, gaps, vocabulary))
    }
}
