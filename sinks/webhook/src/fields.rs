//! Named templates: a query, a form or headers.

use std::collections::BTreeMap;

use eventfan_core::{ConfigError, Failure, Scope, Template};
use serde_json::Value;
use url::form_urlencoded;

use crate::request::at;

/// Named templates: a query, a form or headers.
pub struct Fields(pub Vec<(String, Template)>);

impl Fields {
    pub fn compile(
        table: &BTreeMap<String, Value>,
        escape: eventfan_core::Escape,
    ) -> Result<Self, ConfigError> {
        let field = |(name, value): (&String, &Value)| {
            let template = match value {
                Value::String(source) => Template::compile(source, escape),
                Value::Number(_) | Value::Bool(_) => Template::compile(&value.to_string(), escape),
                _ => Err("expected text, a number, true or false".into()),
            };
            Ok((name.clone(), template.map_err(at(name))?))
        };
        table.iter().map(field).collect::<Result<_, _>>().map(Self)
    }

    pub async fn encode(&self, scope: &Scope) -> Result<String, Failure> {
        let mut pairs = Vec::with_capacity(self.0.len());
        for (name, value) in &self.0 {
            pairs.push((name, render(name, value, scope).await?));
        }
        Ok(form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish())
    }
}

pub async fn render(place: &str, template: &Template, scope: &Scope) -> Result<String, Failure> {
    template
        .render(scope)
        .await
        .map_err(|failure| failure.context(place))
}
