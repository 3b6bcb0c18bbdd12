//! JSON built from a table whose strings are templates.

use std::borrow::Cow;
use std::sync::Arc;

use eventfan_json as json;
use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::compile::compile;
use super::text::Template;
use crate::escape;
use crate::escape::Escape;
use crate::scope::Scope;
use crate::verdict::Failure;

/// Any value, whose strings are templates. A string that is one expression keeps its value's JSON type.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct JsonTemplate(Node);

#[derive(Debug, Clone)]
enum Node {
    Fixed(Value),
    Text(Template),
    List(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl JsonTemplate {
    /// Compiles a value for a receiver that reads markup inside JSON strings. An event's text goes through `escape`.
    pub fn compile(value: Value, escape: Escape) -> Result<Self, String> {
        Node::compile(value, escape).map(Self)
    }

    /// Builds the value. No event can change its structure, since nothing is pasted into JSON text.
    pub async fn render(&self, scope: &Scope) -> Result<Value, Failure> {
        self.0.render(scope).await
    }
}

impl TryFrom<Value> for JsonTemplate {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Self::compile(value, escape::none)
    }
}

impl JsonSchema for JsonTemplate {
    fn schema_name() -> Cow<'static, str> {
        "JsonTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Value::json_schema(generator)
    }
}

impl Node {
    fn compile(value: Value, escape: Escape) -> Result<Self, String> {
        let node = |value| Self::compile(value, escape);
        Ok(match value {
            Value::String(source) if source.contains("{{") => {
                let no_partials = |_: &str| Err("partials cannot be used here".to_owned());
                Self::Text(Template(Arc::new(compile(
                    &source,
                    escape,
                    &no_partials,
                    true,
                )?)))
            }
            Value::Array(items) => {
                Self::List(items.into_iter().map(node).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let field = |(name, value)| match node(value) {
                    Ok(node) => Ok((name, node)),
                    Err(error) => Err(format!("in `{name}`: {error}")),
                };
                Self::Object(fields.into_iter().map(field).collect::<Result<_, _>>()?)
            }
            fixed => Self::Fixed(fixed),
        })
    }

    fn render<'a>(&'a self, scope: &'a Scope) -> BoxFuture<'a, Result<Value, Failure>> {
        async move {
            Ok(match self {
                Self::Fixed(value) => value.clone(),
                Self::Text(template) if template.0.typed => {
                    json::to_value(&template.render(scope).await?)
                }
                Self::Text(template) => template.render(scope).await?.into(),
                Self::List(nodes) => {
                    let mut items = Vec::with_capacity(nodes.len());
                    for node in nodes {
                        items.push(node.render(scope).await?);
                    }
                    items.into()
                }
                Self::Object(nodes) => {
                    let mut fields = Map::new();
                    for (name, node) in nodes {
                        fields.insert(name.clone(), node.render(scope).await?);
                    }
                    fields.into()
                }
            })
        }
        .boxed()
    }
}
