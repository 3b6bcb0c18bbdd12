//! Turns filters into SQL, for the indexes of dead letters and parked deliveries.

use rusqlite::types::Value;

/// A `WHERE` clause and its values. Each condition has one `?`, and counts only if it has a value for that.
pub fn where_clause<'a>(
    conditions: impl IntoIterator<Item = (&'a str, Option<Value>)>,
) -> (String, Vec<Value>) {
    let given = conditions
        .into_iter()
        .filter_map(|(condition, value)| Some((condition, value?)));
    let (conditions, values): (Vec<_>, Vec<_>) = given.unzip();
    match conditions.is_empty() {
        true => (String::new(), values),
        false => (format!("WHERE {}", conditions.join(" AND ")), values),
    }
}

pub fn exactly(text: &Option<String>) -> Option<Value> {
    text.clone().map(Value::from)
}

pub fn in_lower_case(text: &Option<String>) -> Option<Value> {
    text.as_ref().map(|text| text.to_lowercase().into())
}

/// A list for `json_each(?)`, unless it is empty.
pub fn any_of(texts: &[String]) -> Option<Value> {
    (!texts.is_empty()).then(|| serde_json::json!(texts).to_string().into())
}
