//! AMQP's short strings and field tables, made from config and JSON.

use lapin::types::{AMQPValue, FieldTable, ShortString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The name of an exchange, queue or header, or a binding's key: up to 255 bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Name(#[schemars(with = "String")] ShortString);

impl Name {
    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub(crate) fn short(&self) -> ShortString {
        self.0.clone()
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        short("the name", text).map(Self)
    }
}

/// Arguments of an exchange, queue or binding, such as `x-queue-type = "quorum"`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
pub struct Arguments(#[schemars(with = "Map<String, Value>")] pub FieldTable);

impl TryFrom<Map<String, Value>> for Arguments {
    type Error = String;

    fn try_from(object: Map<String, Value>) -> Result<Self, String> {
        table(object).map(Self)
    }
}

/// `text` as a short string. The error speaks of it as `what`.
pub fn short(what: &str, text: String) -> Result<ShortString, String> {
    if text.contains('\0') {
        return Err(format!(
            "{what} holds a NUL character, which AMQP does not allow"
        ));
    }
    let length = text.len();
    ShortString::try_new(text).map_err(|_| format!("{what} has {length} bytes; AMQP allows 255"))
}

pub fn table(object: Map<String, Value>) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (name, value) in object {
        table.insert(short("a field's name", name)?, field(value)?);
    }
    Ok(table)
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn field(value: Value) -> Result<AMQPValue, String> {
    Ok(match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => AMQPValue::LongLongInt(whole),
            (_, Some(fraction)) if number.is_f64() => AMQPValue::Double(fraction),
            // No AMQP number holds all of its digits.
            _ => text(number.as_str()),
        },
        Value::String(string) => AMQPValue::LongString(string.into()),
        Value::Array(items) => AMQPValue::FieldArray(
            items
                .into_iter()
                .map(field)
                .collect::<Result<Vec<_>, _>>()?
                .into(),
        ),
        Value::Object(object) => AMQPValue::FieldTable(table(object)?),
    })
}

/// A field as JSON, if it is text, a whole number or a flag.
pub fn scalar(field: &AMQPValue) -> Option<Value> {
    Some(match field {
        AMQPValue::LongString(text) => text.to_string().into(),
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::Boolean(flag) => (*flag).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        _ => return None,
    })
}
