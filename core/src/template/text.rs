//! A template that renders text.

use std::fmt;
use std::sync::Arc;

use handlebars::{Context, RenderErrorReason};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::compile::{Compiled, MAIN, compile};
use crate::escape;
use crate::escape::Escape;
use crate::scope::Scope;
use crate::verdict::Failure;

/// A Handlebars template, such as `contract/{{data.contractId}}`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Template(#[schemars(with = "String")] pub(super) Arc<Compiled>);

impl Template {
    /// Compiles a template whose values go through `escape`, in triple braces too.
    pub fn compile(source: &str, escape: Escape) -> Result<Self, String> {
        Self::with_partials(source, escape, &|name| {
            Err(format!("the partial `{name}` cannot be used here"))
        })
    }

    /// Like [`compile`](Self::compile), asking `partial` for the source of each partial or layout that is named.
    pub fn with_partials(
        source: &str,
        escape: Escape,
        partial: &dyn Fn(&str) -> Result<String, String>,
    ) -> Result<Self, String> {
        Ok(Self(Arc::new(compile(source, escape, partial, false)?)))
    }

    /// The template as it was written.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether every event renders the same text.
    pub fn is_fixed(&self) -> bool {
        !self.0.source.contains("{{")
    }

    /// Whether the template names a lookup.
    pub fn uses_lookups(&self) -> bool {
        !self.0.needs.lookups().is_empty()
    }

    /// Renders the text. A value that is missing, null, a list or an object rejects the event, by its name.
    pub async fn render(&self, scope: &Scope) -> Result<String, Failure> {
        if !self.uses_lookups() {
            return self.render_at_hand(scope);
        }
        // Boxed, or it would enlarge the future of every delivery.
        let replies = Box::pin(scope.fetch(&self.0.needs)).await?;
        scope.read(&self.0.needs, replies, |values| self.fill(values))
    }

    /// Like [`render`](Self::render), for a template that uses no lookups.
    pub fn render_at_hand(&self, scope: &Scope) -> Result<String, Failure> {
        if self.is_fixed() {
            Ok(self.source().into())
        } else {
            scope.read(&self.0.needs, None, |values| self.fill(values))
        }
    }

    fn fill(&self, values: Map<String, Value>) -> Result<String, Failure> {
        self.0.registry.render_with_context(MAIN, &Context::from(Value::Object(values))).map_err(|error| {
            Failure::reject(match error.reason() {
                RenderErrorReason::MissingVariable(Some(path)) => format!("`{path}` is missing"),
                RenderErrorReason::InvalidJsonIndex(field) => {
                    format!("`{field}` is asked of a list; go through its items with `#each`, or name one as `.[0]`")
                }
                reason => reason.to_string(),
            })
        })
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::compile(&source, escape::none)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source())
    }
}
