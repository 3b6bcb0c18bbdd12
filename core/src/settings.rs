//! Building blocks for config types, and errors that know which key they are about.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::secret::redact;

/// A fault in the config. The loader turns its path into a file and line.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct ConfigError {
    /// Keys and list positions, from the outermost.
    pub path: Vec<String>,
    /// What is wrong, and a likely fix.
    pub message: String,
}

impl ConfigError {
    /// A fault in the table at hand.
    pub fn new(message: impl fmt::Display) -> Self {
        Self {
            path: Vec::new(),
            message: redact(&message.to_string()),
        }
    }

    /// The same fault, found inside this key or list position.
    pub fn at(mut self, key: impl ToString) -> Self {
        self.path.insert(0, key.to_string());
        self
    }
}

/// Reads a config type, with errors that name the key and never quote a value.
pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = |segment: &Segment| match segment {
            Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        };
        ConfigError {
            path: error.path().iter().map(key).collect(),
            ..ConfigError::new(reword(&error.inner().to_string()))
        }
    })
}

/// The JSON Schema of a config type, given its [`JsonSchema::json_schema`].
pub fn schema(make: fn(&mut SchemaGenerator) -> Schema) -> Value {
    // Draft 7 is the one that TOML editors know. With no `$ref`, kinds cannot clash over a type's name.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    make(&mut settings.into_generator()).to_value()
}

fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let mut unknown_one = |what| unknown(what, quoted.next().unwrap_or_default(), &mut quoted);
    match message.rsplit_once(", expected ") {
        _ if message.starts_with("unknown field") => unknown_one("key"),
        _ if message.starts_with("unknown variant") => unknown_one("value"),
        _ if message.starts_with("missing field") => {
            message.replace("missing field", "add the key")
        }
        Some((_, expected)) if message.starts_with("invalid type") => {
            let plain = match expected {
                "u16" | "u32" | "u64" | "usize" => "a whole number",
                "f64" => "a number",
                "a sequence" => "a list",
                _ if expected.starts_with("struct") || expected == "a map" => "a table",
                _ => expected,
            };
            format!("expected {plain}")
        }
        _ => message.to_owned(),
    }
}

/// Says that `name` is no known `what`, and suggests the nearest of `known`, or else lists them.
pub fn unknown(what: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known
        .into_iter()
        .map(|other| other.as_ref().to_owned())
        .collect();
    let distance =
        |other: &&String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => format!("unknown {what} `{name}`; there is none to choose from"),
        Some(near) if distance(&near) <= name.len().div_ceil(3) => {
            format!("unknown {what} `{name}`; did you mean `{near}`?")
        }
        Some(_) => format!("unknown {what} `{name}`; use one of: {}", known.join(", ")),
    }
}

/// A length of time, such as `500ms`, `30s`, `2h`, `3d` or `7y`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Anything longer could overflow a date that it is added to.
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        match humantime::parse_duration(&text) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            _ => Err(format!(
                "`{text}` is not a length of time up to 100y; write it like 30s, 15m, 2h or 3d"
            )),
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// One value, or a list of them.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            list @ Value::Array(_) => Vec::deserialize(list),
            one => T::deserialize(one).map(|one| vec![one]),
        }
        .map(Self)
        .map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}
