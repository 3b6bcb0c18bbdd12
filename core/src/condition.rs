//! CEL expressions over a [`Scope`].

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::objects::Key;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::needs::Needs;
use crate::{Failure, Scope, settings};

const MAX_ITERATIONS: u64 = 1_000_000;
/// Absent, these are null, so that `subject == 'x'` is false rather than an error.
const OPTIONAL: [&str; 5] = ["subject", "time", "datacontenttype", "dataschema", "case"];
/// Attributes are scalars, so only these have fields.
const OBJECTS: [&str; 5] = ["data", "event", "lookups", "approval", "response"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    for extension in [extensions::strings, extensions::lists, extensions::sets] {
        env.add_extension(extension).expect("CEL's own extensions do not clash");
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
        let mut expression = ENV.compile(source).map_err(|errors| syntax_error(source, &errors))?.expression().clone();
        let mut analysis =
            Analysis { needs: Needs::default(), bound: Vec::new(), functions: Context::with_env(ENV.clone()) };
        analysis.visit(&mut expression)?;
        let Analysis { needs, functions, .. } = analysis;
        needs.check_lookups()?;
        Ok(Self(Arc::new(Compiled { source: source.into(), expression, needs, functions })))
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
            None => self.evaluate(scope.fetch(&self.0.needs).await?),
        }
    }

    fn run_at_hand(&self, scope: &Scope) -> Option<Result<cel::Value, Failure>> {
        let result = self.evaluate(scope.at_hand(&self.0.needs));
        (result.is_ok() || self.0.needs.lookups().is_empty()).then_some(result)
    }

    fn evaluate(&self, mut values: Map<String, Value>) -> Result<cel::Value, Failure> {
        let mut context = self.0.functions.new_inner_scope();
        for (name, _) in &self.0.needs.fields {
            if let Some(value) = values.remove(name).or(OPTIONAL.contains(&&**name).then_some(Value::Null)) {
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
                other => format!("{other:?}").split(['(', ' ']).next().unwrap_or_default().to_owned(),
            })
        })
    }

    fn truth(&self, value: cel::Value) -> Result<bool, Failure> {
        match value {
            cel::Value::Bool(truth) => Ok(truth),
            other => Err(self.failure(format_args!("it gives a {}, not true or false", other.type_of()))),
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
        _ if [" and ", " or ", "not "].iter().any(|word| source.contains(word)) => "write `&&`, `||` and `!`",
        _ => "check its quotes, brackets and operators",
    };
    let column = errors.errors.first().map_or(1, |error| error.pos.1);
    format!("the condition `{source}` has a syntax error at column {column}; {hint}")
}

/// Finds what an expression reads, refuses what could never run, and compiles its regular expressions once.
struct Analysis {
    needs: Needs,
    /// Variables of the enclosing comprehensions.
    bound: Vec<String>,
    functions: Context<'static, 'static>,
}

impl Analysis {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(path) = path_of(&node.expr) {
            return self.read(&path);
        }
        match &mut node.expr {
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::Call(call) => self.visit_call(call, node.id),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value)),
                EntryExpr::StructField(field) => self.visit(&mut field.value),
            }),
            Expr::Comprehension(each) => {
                self.visit(&mut each.iter_range)?;
                let outer = self.bound.len();
                self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
                let parts = [&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result];
                parts.into_iter().try_for_each(|part| self.visit(part))?;
                self.bound.truncate(outer);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn read(&mut self, path: &[&str]) -> Result<(), String> {
        if self.bound.iter().any(|variable| variable == path[0]) {
            return Ok(());
        }
        if path.len() > 1 && !OBJECTS.contains(&path[0]) {
            return Err(settings::unknown("name", path[0], OBJECTS));
        }
        self.needs.add(path);
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr, id: u64) -> Result<(), String> {
        let name = &call.func_name;
        let namespace = call.target.as_ref().and_then(|target| path_of(&target.expr)).unwrap_or_default().join(".");
        let is_operator = !name.starts_with(char::is_alphabetic);
        let is_known = |name: &str| ENV.function(name).is_some();
        if !is_operator && !is_known(name) && !is_known(&format!("{namespace}.{name}")) {
            let common = ["contains", "startsWith", "endsWith", "matches", "size", "lowerAscii", "upperAscii"];
            return Err(settings::unknown("function", name, common));
        }
        if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) =
            (name.as_str(), call.args.last().map(|argument| &argument.expr))
        {
            // CEL's own `matches` compiles its pattern on every call.
            let regex = Regex::new(pattern.inner()).map_err(|error| error.to_string())?;
            call.args.pop();
            call.args.extend(call.target.take().map(|target| *target));
            call.func_name = format!("matches{id}");
            let is_match = move |text: Arc<String>| regex.is_match(&text);
            self.functions.add_function(&call.func_name, is_match).map_err(|error| error.to_string())?;
        }
        call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(|part| self.visit(part))
    }
}

/// `a.b['c']`, or the same inside `has()`, as its words.
fn path_of(expression: &Expr) -> Option<Vec<&str>> {
    match expression {
        Expr::Ident(name) => Some(vec![name]),
        Expr::Select(select) => Some([path_of(&select.operand.expr)?, vec![&select.field]].concat()),
        Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[1].expr {
            Expr::Literal(LiteralValue::String(key)) => {
                Some([path_of(&call.args[0].expr)?, vec![key.inner()]].concat())
            }
            _ => None,
        },
        _ => None,
    }
}

fn to_cel(value: Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => cel::Value::Bool(truth),
        Value::String(text) => text.into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => cel::Value::Int(whole),
            (_, Some(large)) => cel::Value::UInt(large),
            _ => cel::Value::Float(number.as_str().parse().unwrap_or(f64::NAN)),
        },
        Value::Array(items) => items.into_iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_json(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(truth) => (*truth).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        cel::Value::Map(fields) => {
            let field = |(key, value): (&Key, _)| match key {
                Key::String(name) => Some((name.to_string(), to_json(value)?)),
                _ => None,
            };
            Value::Object(fields.map.iter().map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
