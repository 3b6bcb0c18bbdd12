//! JSON built from a table whose strings are templates.

use std::borrow::Cow;
use std::sync::Arc;

use eventfan_json as json;
use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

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
        Ok(json::to_value(&self.render_text(scope).await?))
    }

    /// The same value as JSON text, which takes far less memory than its tree.
    pub async fn render_text(&self, scope: &Scope) -> Result<String, Failure> {
        let mut text = String::new();
        self.0.write(scope, &mut text).await?;
        Ok(text)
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

    fn write<'a>(
        &'a self,
        scope: &'a Scope,
        text: &'a mut String,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            match self {
                Self::Fixed(value) => *text += &value.to_string(),
                Self::Text(template) => match scope.json_at(&template.0.path) {
                    Some(part) => copy(part, template.0.escape, text),
                    None if template.0.typed => *text += &template.render(scope).await?,
                    None => *text += &json::quote(&template.render(scope).await?),
                },
                Self::List(nodes) => {
                    text.push('[');
                    for (place, node) in nodes.iter().enumerate() {
                        text.extend((place > 0).then_some(','));
                        node.write(scope, text).await?;
                    }
                    text.push(']');
                }
                Self::Object(nodes) => {
                    text.push('{');
                    for (place, (name, node)) in nodes.iter().enumerate() {
                        text.extend((place > 0).then_some(','));
                        *text += &json::quote(name);
                        text.push(':');
                        node.write(scope, text).await?;
                    }
                    text.push('}');
                }
            }
            Ok(())
        }
        .boxed()
    }
}

/// Copies a part of the event without making a tree of it. Its strings are escaped, but not its keys.
fn copy(part: &str, escape: Escape, text: &mut String) {
    let mut tokens = json::tokens(part).peekable();
    while let Some(token) = tokens.next() {
        if token.starts_with('"') && tokens.peek() != Some(&":") {
            *text += &json::quote(&escape(&json::text_of(token)));
        } else {
            *text += token;
        }
    }
}
