//! `eq`, `ne`, `gt`, `gte`, `lt`, `lte` and `not`.
//!
//! Handlebars' own would find 10.50 unequal to 10.5, since numbers keep their digits here. They would also order
//! times as text, and not say which value is missing.

use std::cmp::Ordering;

use chrono::DateTime;
use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, JsonTruthy, Output, RenderContext,
    RenderError, Renderable, ScopedJson,
};
use serde_json::{Number, Value};

pub fn register(registry: &mut Handlebars<'static>) {
    let mut add = |name, test| registry.register_helper(name, Box::new(test));
    add("eq", Test::Binary(are_equal));
    add("ne", Test::Binary(|a, b| !are_equal(a, b)));
    add(
        "gt",
        Test::Binary(|a, b| order(a, b).is_some_and(Ordering::is_gt)),
    );
    add(
        "gte",
        Test::Binary(|a, b| order(a, b).is_some_and(Ordering::is_ge)),
    );
    add(
        "lt",
        Test::Binary(|a, b| order(a, b).is_some_and(Ordering::is_lt)),
    );
    add(
        "lte",
        Test::Binary(|a, b| order(a, b).is_some_and(Ordering::is_le)),
    );
    add("not", Test::Unary(|value| !value.is_truthy(false)));
}

fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => a == b,
    }
}

/// `None` for values that have no order, such as null and a number.
fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::String(a), Value::String(b)) => {
            match (
                DateTime::parse_from_rfc3339(a),
                DateTime::parse_from_rfc3339(b),
            ) {
                (Ok(a), Ok(b)) => Some(a.cmp(&b)),
                _ => Some(a.cmp(b)),
            }
        }
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => {
            let a = as_number(a)?;
            let b = as_number(b)?;
            match (a.as_i128(), b.as_i128()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
            }
        }
    }
}

fn as_number(value: &Value) -> Option<Number> {
    value
        .as_number()
        .cloned()
        .or_else(|| value.as_str()?.parse().ok())
}

enum Test {
    Unary(fn(&Value) -> bool),
    Binary(fn(&Value, &Value) -> bool),
}

impl Test {
    fn holds(&self, helper: &Helper) -> Result<bool, RenderError> {
        let value = |place| match helper.param(place) {
            Some(given) if !given.is_value_missing() => Ok(given.value()),
            given => Err(RenderError::strict_error(
                given.and_then(|given| given.relative_path()),
            )),
        };
        Ok(match self {
            Self::Unary(test) => test(value(0)?),
            Self::Binary(test) => test(value(0)?, value(1)?),
        })
    }
}

impl HelperDef for Test {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        Ok(Value::Bool(self.holds(helper)?).into())
    }

    /// As a block. Anywhere else it is a subexpression.
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        data: &'rc Context,
        context: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn Output,
    ) -> HelperResult {
        let branch = if self.holds(helper)? {
            helper.template()
        } else {
            helper.inverse()
        };
        branch.map_or(Ok(()), |branch| branch.render(registry, data, context, out))
    }
}
