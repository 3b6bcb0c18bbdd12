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
        self.fields
            .iter()
            .find(|(name, _)| name == "lookups")
            .map_or(&[], |(_, lookups)| &lookups.fields)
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
