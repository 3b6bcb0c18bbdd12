//! Turns the text that references gave into the number, flag or list that its key takes.
//!
//! The key's JSON Schema decides, and never the look of the text. So a password `123` stays text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// A name, address, pattern, URL or base64 text. A comma next to anything else may be part of the value.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[\w.:/*#@+^$\\-]+=*$").expect("the pattern is valid"));

/// What may stand at one place of a config: a value that fits any of these schemas.
pub struct Shape<'a>(Vec<&'a Value>);

impl<'a> Shape<'a> {
    /// The shape at `path`, in a schema whose subschemas are inline.
    pub fn at(schema: &'a Value, path: &[String]) -> Self {
        let root = Self(alternatives(schema));
        path.iter().fold(root, |shape, key| shape.child(key))
    }

    /// The value that `text` stands for, or else what was expected.
    pub fn convert(&self, text: &str) -> Result<Value, &'static str> {
        let item = self.child("0");
        // No reference may add a table, and with it keys that the file does not show.
        if !self.takes("array") || item.takes("object") {
            return self.convert_one(text);
        }
        let items = items_in(text);
        items.iter().map(|text| item.convert_one(text)).collect()
    }

    fn convert_one(&self, text: &str) -> Result<Value, &'static str> {
        let parsed = || serde_json::from_str::<Value>(text).ok();
        let is_whole = |value: &Value| value.is_i64() || value.is_u64();
        if self.takes("string") {
            Ok(text.into())
        } else if self.takes("number") {
            parsed().filter(Value::is_number).ok_or("a number")
        } else if self.takes("integer") {
            parsed().filter(is_whole).ok_or("a whole number")
        } else if self.takes("boolean") {
            parsed().filter(Value::is_boolean).ok_or("true or false")
        } else {
            Ok(text.into())
        }
    }

    fn child(&self, key: &str) -> Self {
        let is_index = key.parse::<usize>().is_ok();
        let children = self.0.iter().filter_map(|schema| {
            let item = schema.get("items").filter(|_| is_index);
            let named = schema["properties"].get(key);
            item.or(named).or(schema.get("additionalProperties"))
        });
        Self(children.flat_map(alternatives).collect())
    }

    fn takes(&self, ty: &str) -> bool {
        self.0.iter().any(|schema| match &schema["type"] {
            Value::Array(types) => types.iter().any(|one| one == ty),
            one => one == ty,
        })
    }
}

fn alternatives(schema: &Value) -> Vec<&Value> {
    let lists = ["anyOf", "oneOf", "allOf"].map(|key| schema[key].as_array());
    let nested = lists.into_iter().flatten().flatten();
    nested.flat_map(alternatives).chain([schema]).collect()
}

/// The items of a JSON array, or of words between commas. Any other text is one item.
fn items_in(text: &str) -> Vec<String> {
    if text.is_empty() {
        return Vec::new();
    }
    if let Ok(items) = serde_json::from_str::<Vec<Value>>(text) {
        let as_text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), Into::into);
        return items.iter().map(as_text).collect();
    }
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    let may_hold_a_password = text.contains("://") && text.contains('@');
    if words.len() == 1 || may_hold_a_password || !words.iter().all(|word| WORD.is_match(word)) {
        return vec![text.into()];
    }
    words.into_iter().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use eventfan_core::{List, settings};
    use schemars::JsonSchema;
    use serde_json::{Value, json};

    use super::Shape;

    fn convert<T: JsonSchema>(text: &str) -> Result<Value, &'static str> {
        Shape::at(&settings::schema(T::json_schema), &[]).convert(text)
    }

    #[test]
    fn the_key_decides_the_type() {
        assert_eq!(convert::<Option<u16>>("123"), Ok(json!(123)));
        assert_eq!(convert::<f64>("0.5"), Ok(json!(0.5)));
        assert_eq!(convert::<bool>("true"), Ok(json!(true)));
        assert_eq!(convert::<Vec<u16>>("1, 2"), Ok(json!([1, 2])));
        assert_eq!(convert::<u16>("1.5"), Err("a whole number"));
        assert_eq!(convert::<bool>("1"), Err("true or false"));
        for text in ["123", "true", "a,b", r#"["a"]"#] {
            assert_eq!(convert::<String>(text), Ok(json!(text)));
            assert_eq!(convert::<Value>(text), Ok(json!(text)));
        }
    }

    #[test]
    fn a_list_is_split_only_between_words() {
        let list = |text| convert::<Option<List<String>>>(text).unwrap();
        assert_eq!(list("a.*, b@example.com"), json!(["a.*", "b@example.com"]));
        assert_eq!(list(r#"["a,b", 7]"#), json!(["a,b", "7"]));
        assert_eq!(list(""), json!([]));
        for one in [
            "Doe, Jo <jo@example.com>",
            "https://user:a,b@example.com",
            "data.team.map(m,m.email)",
            "CN=jo,O=acme",
            "[::1]:9092",
        ] {
            assert_eq!(list(one), json!([one]));
        }
    }
}
