//! Compiles each stored expression once. An approval may hold some that today's config no longer has.

use std::collections::HashMap;

use eventfan_core::{Condition, Failure, Template};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Expressions {
    conditions: Mutex<HashMap<String, Condition>>,
    templates: Mutex<HashMap<String, Template>>,
}

impl Expressions {
    pub fn condition(&self, source: &str) -> Result<Condition, Failure> {
        compiled(&mut self.conditions.lock(), source)
    }

    pub fn template(&self, source: &str) -> Result<Template, Failure> {
        compiled(&mut self.templates.lock(), source)
    }
}

fn compiled<T>(known: &mut HashMap<String, T>, source: &str) -> Result<T, Failure>
where
    T: Clone + TryFrom<String, Error = String>,
{
    if !known.contains_key(source) {
        known.insert(
            source.into(),
            T::try_from(source.into()).map_err(Failure::reject)?,
        );
    }
    Ok(known[source].clone())
}
