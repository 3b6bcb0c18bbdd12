//! Makes times in conditions behave as instants.
//!
//! An event's `time` is text, which CEL would compare letter by letter, and never with a timestamp. And the library's
//! `getHours()` and its like keep the offset that a time was written with, where the specification says UTC. So each
//! operand that is used as a time is wrapped in a call that gives a timestamp in UTC.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::{IdedExpr, Value};
use chrono::{DateTime, Utc};

use super::path::path_of;
use crate::time::parse_moment;

/// The name of [`as_instant`], which no condition can spell.
pub const AS_INSTANT: &str = "@instant";

const COMPARISONS: [&str; 6] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
];

const ACCESSORS: [&str; 10] = [
    "getFullYear",
    "getMonth",
    "getDayOfYear",
    "getDayOfMonth",
    "getDate",
    "getDayOfWeek",
    "getHours",
    "getMinutes",
    "getSeconds",
    "getMilliseconds",
];

/// A timestamp, or text that holds a time, as a timestamp in UTC. Any other value stays as it is.
pub fn as_instant(value: Value) -> Result<Value, cel::ExecutionError> {
    let instant = match &value {
        Value::Timestamp(time) => Some(time.to_utc()),
        Value::String(text) => parse(text),
        _ => None,
    };
    Ok(instant.map_or(value, |instant| Value::Timestamp(instant.fixed_offset())))
}

/// Wraps the operands of this call that it uses as times.
pub fn wrap_operands(call: &mut CallExpr) {
    if let Some(target) = &mut call.target {
        if ACCESSORS.contains(&call.func_name.as_str()) {
            wrap(target);
        }
    } else if works_on_times(call) {
        call.args.iter_mut().for_each(wrap);
    }
}

fn works_on_times(call: &CallExpr) -> bool {
    let has_operand =
        |is_it: fn(&Expr) -> bool| call.args.iter().any(|operand| is_it(&operand.expr));
    match call.func_name.as_str() {
        // Text can be added to `time` too.
        operators::ADD => has_operand(is_duration),
        operators::SUBSTRACT => has_operand(is_duration) || has_operand(is_time),
        name => COMPARISONS.contains(&name) && has_operand(is_time) && !has_operand(is_other_text),
    }
}

fn is_time(expression: &Expr) -> bool {
    if let Some(path) = path_of(expression) {
        return matches!(path[..], ["time"] | [.., "event", "time"]);
    }
    let Expr::Call(call) = expression else {
        return false;
    };
    match call.func_name.as_str() {
        "timestamp" => true,
        operators::ADD | operators::SUBSTRACT => works_on_times(call),
        _ => false,
    }
}

fn is_duration(expression: &Expr) -> bool {
    matches!(expression, Expr::Call(call) if call.func_name == "duration")
}

/// As in `time != ''`.
fn is_other_text(expression: &Expr) -> bool {
    matches!(expression, Expr::Literal(LiteralValue::String(text)) if parse(text.inner()).is_none())
}

/// The start of an hour, a month or a year may be written without the rest, as in `time >= '2026-03'`.
fn parse(text: &str) -> Option<DateTime<Utc>> {
    let with_rest = |rest: &&str| parse_moment(&format!("{text}{rest}"));
    parse_moment(text).or_else(|| [":00", "-01", "-01-01"].iter().find_map(with_rest))
}

fn wrap(operand: &mut IdedExpr) {
    let inner = std::mem::take(operand);
    operand.id = inner.id;
    operand.expr = Expr::Call(CallExpr {
        func_name: AS_INSTANT.into(),
        target: None,
        args: vec![inner],
    });
}
