//! JSON values as CEL values, and back.

use std::collections::HashMap;

use cel::objects::Key;
use serde_json::Value;

pub fn to_cel(value: Value) -> cel::Value {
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
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, to_cel(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

pub fn to_json(value: &cel::Value) -> Option<Value> {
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
