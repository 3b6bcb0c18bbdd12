//! CEL expressions over a [`Scope`].

mod analysis;
mod path;
mod times;
mod values;

use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::analysis::Analysis;
use self::values::{to_cel, to_json};
use crate::needs::Needs;
use crate::scope::Scope;
use crate::verdict::Failure;

const MAX_ITERATIONS: u64 = 1_000_000;
/// Absent, these are null, so that `subject == 'x'` is false rather than an error.
const OPTIONAL: [&str; 5] = ["subject", "time", "datacontenttype", "dataschema", "case"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    for extension in [extensions::strings, extensions::lists, extensions::sets] {
        env.add_extension(extension)
            .expect("CEL's own extensions do not clash");
    }
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

/// A CEL expression over the event's attributes and `data`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Condition(#[schemars(with = "String")] Arc<Compiled>);

struct Compiled {
    source: String,
    expression: IdedExpr,
    needs: Needs,
    functions: Context<'static, 'static>,
}

impl Condition {
    /// Compiles an expression. The error names the place and a likely fix.
    pub fn compile(source: &str) -> Result<Self, String> {
        crate::vocabulary::hide_references_in(source);
        let mut expression = ENV
            .compile(source)
            .map_err(|errors| syntax_error(source, &errors))?
            .expression()
            .clone();
        let Analysis {
            needs, functions, ..
        } = Analysis::of(&mut expression, ENV.clone())?;
        needs.check_lookups()?;
        Ok(Self(Arc::new(Compiled {
            source: source.into(),
            expression,
            needs,
            functions,
        })))
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether the condition holds. Lookups are fetched only if the rest does not decide it.
    pub async fn test(&self, scope: &Scope) -> Result<bool, Failure> {
        self.truth(self.run(scope).await?)
    }

    /// Like [`test`](Self::test), but `None` if it takes a lookup to tell.
    pub fn test_at_hand(&self, scope: &Scope) -> Option<Result<bool, Failure>> {
        Some(self.run_at_hand(scope)?.and_then(|value| self.truth(value)))
    }

    /// The expression's value, of whatever type.
    pub async fn value(&self, scope: &Scope) -> Result<Value, Failure> {
        to_json(&self.run(scope).await?).ok_or_else(|| self.failure("its value is not JSON"))
    }

    async fn run(&self, scope: &Scope) -> Result<cel::Value, Failure> {
        match self.run_at_hand(scope) {
            Some(result) => result,
            None => {
                let replies = scope.fetch(&self.0.needs).await?;
                scope.read(&self.0.needs, replies, |values| self.evaluate(values))
            }
        }
    }

    fn run_at_hand(&self, scope: &Scope) -> Option<Result<cel::Value, Failure>> {
        let result = scope.read(&self.0.needs, None, |values| self.evaluate(values));
        (result.is_ok() || self.0.needs.lookups().is_empty()).then_some(result)
    }

    fn evaluate(&self, mut values: Map<String, Value>) -> Result<cel::Value, Failure> {
        let mut context = self.0.functions.new_inner_scope();
        for (name, _) in &self.0.needs.fields {
            if let Some(value) = values
                .remove(name)
                .or(OPTIONAL.contains(&&**name).then_some(Value::Null))
            {
                context.add_variable_from_value(name, to_cel(value));
            }
        }
        context.resolve(&self.0.expression).map_err(|error| {
            self.failure(match error {
                ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name) => {
                    format!("`{name}` is missing; test for it first with has()")
                }
                // The other errors print their operands, and those may hold a lookup's reply or masked data.
                ExecutionError::NoSuchOverload(overload) => overload.to_string(),
                other => format!("{other:?}")
                    .split(['(', ' '])
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            })
        })
    }

    fn truth(&self, value: cel::Value) -> Result<bool, Failure> {
        match value {
            cel::Value::Bool(truth) => Ok(truth),
            other => Err(self.failure(format_args!(
                "it gives a {}, not true or false",
                other.type_of()
            ))),
        }
    }

    fn failure(&self, cause: impl fmt::Display) -> Failure {
        Failure::reject(format_args!("condition `{}`: {cause}", self.source()))
    }
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::compile(&source)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source())
    }
}

fn syntax_error(source: &str, errors: &cel::ParseErrors) -> String {
    let hint = match source {
        _ if source.contains("{{") => "a condition is CEL: leave out the braces",
        _ if source.contains(" = ") => "compare with `==`",
        _ if [" and ", " or ", "not "]
            .iter()
            .any(|word| source.contains(word)) =>
        {
            "write `&&`, `||` and `!`"
        }
        _ => "check its quotes, brackets and operators",
    };
    let column = errors.errors.first().map_or(1, |error| error.pos.1);
    format!("the condition `{source}` has a syntax error at column {column}; {hint}")
}
