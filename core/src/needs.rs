//! The paths that a template or condition reads. Only those are parsed, and only those lookups are fetched.

use eventfan_json as json;
use serde_json::{Map, Value};

use crate::vocabulary;

/// A tree of paths.
#[derive(Debug, Clone, Default)]
pub(crate) struct Needs {
    /// The value here is read as a whole.
    pub whole: bool,
    pub fields: Vec<(String, Needs)>,
}

impl Needs {
    pub fn add(&mut self, path: &[&str]) {
        let Some((name, rest)) = path.split_first() else {
            return self.whole = true;
        };
        let place = self
            .fields
            .iter()
            .position(|(field, _)| field == name)
            .unwrap_or_else(|| {
                self.fields.push(((*name).to_owned(), Needs::default()));
                self.fields.len() - 1
            });
        self.fields[place].1.add(rest);
    }

    pub fn lookups(&self) -> &[(String, Needs)] {
        self.field("lookups").map_or(&[], |lookups| &lookups.fields)
    }

    pub fn check_lookups(&self) -> Result<(), String> {
        if self
            .fields
            .iter()
            .any(|(name, lookups)| name == "lookups" && lookups.whole)
        {
            return Err(
                "name the lookup outright, as in `lookups.members`, so that it can be fetched"
                    .into(),
            );
        }
        self.lookups()
            .iter()
            .try_for_each(|(name, _)| vocabulary::check_lookup(name))
    }

    /// The needed part of some JSON text.
    pub fn of_json(&self, text: &str) -> Value {
        match (!self.whole && text.starts_with('{')).then(|| json::members(text)) {
            Some(Ok(members)) => self
                .pick(|name, needs| Some(needs.of_json(json::member(&members, name)?)))
                .into(),
            _ => json::to_value(text),
        }
    }

    /// About how many bytes [`of_json`](Self::of_json) would take.
    pub fn tree_size(&self, text: &str) -> usize {
        match (!self.whole && text.starts_with('{')).then(|| json::members(text)) {
            Some(Ok(members)) => self
                .fields
                .iter()
                .filter_map(|(name, needs)| Some(needs.tree_size(json::member(&members, name)?)))
                .sum(),
            _ => json::tree_size(text),
        }
    }

    /// What is needed under this name.
    pub fn field(&self, name: &str) -> Option<&Needs> {
        let (_, needs) = self.fields.iter().find(|(field, _)| field == name)?;
        Some(needs)
    }

    /// The needed part of a tree.
    pub fn of_value(&self, value: &Value) -> Value {
        match value {
            Value::Object(object) if !self.whole => self
                .pick(|name, needs| Some(needs.of_value(object.get(name)?)))
                .into(),
            _ => value.clone(),
        }
    }

    pub fn pick(&self, find: impl Fn(&str, &Needs) -> Option<Value>) -> Map<String, Value> {
        self.fields
            .iter()
            .filter_map(|(name, needs)| Some((name.clone(), find(name, needs)?)))
            .collect()
    }
}
