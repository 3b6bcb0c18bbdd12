//! Compares the deliveries that a case expects with those that it causes.

use console::style;
use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

use crate::cli::explain::outline::outline;

/// What differs, as a diff for each delivery. It is empty if the case passes.
pub fn differences(expected: &[Value], actual: &[Value]) -> String {
    let mut owners = vec![None; actual.len()];
    let unmet: Vec<_> = (0..expected.len())
        .filter(|&wish| {
            !pair(
                wish,
                expected,
                actual,
                &mut owners,
                &mut vec![false; actual.len()],
            )
        })
        .collect();
    let mut left: Vec<_> = actual
        .iter()
        .zip(owners)
        .filter(|(_, owner)| owner.is_none())
        .map(|(found, _)| found)
        .collect();
    let mut report = String::new();
    for wish in unmet.into_iter().map(|wish| &expected[wish]) {
        let agreement = |found: &Value| {
            fields(wish)
                .filter(|(name, part)| reduce(&found[name], part) == **part)
                .count()
        };
        let same_sink = (0..left.len()).filter(|&place| left[place]["sink"] == wish["sink"]);
        let nearest = same_sink
            .rev()
            .max_by_key(|&place| agreement(left[place]))
            .map(|place| left.remove(place));
        report += &diff(
            Some(wish),
            nearest.map(|found| reduce_delivery(found, wish)).as_ref(),
        );
    }
    for found in left {
        let brief = fields(found).filter(|(name, _)| {
            ["sink", "route", "recipient", "caused_by", "error"].contains(&name.as_str())
        });
        report += &diff(
            None,
            Some(
                &brief
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect(),
            ),
        );
    }
    report
}

/// Finds `wish` a delivery, moving other wishes where that helps, so that a vague one does not starve an exact one.
fn pair(
    wish: usize,
    expected: &[Value],
    actual: &[Value],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for (place, found) in actual.iter().enumerate() {
        if !tried[place] && reduce_delivery(found, &expected[wish]) == expected[wish] {
            tried[place] = true;
            if owners[place].is_none_or(|other| pair(other, expected, actual, owners, tried)) {
                owners[place] = Some(wish);
                return true;
            }
        }
    }
    false
}

/// An error counts, and so does an approval's step with too few people, even if the case does not ask about it.
fn reduce_delivery(found: &Value, wish: &Value) -> Value {
    let mut reduced = reduce(found, wish);
    if let (Some(error), None) = (found.get("error"), wish.get("error")) {
        reduced["error"] = error.clone();
    }
    for (index, step) in found["steps"].as_array().into_iter().flatten().enumerate() {
        if let Some(problem) = step["problem"].as_str()
            && wish["steps"][index].get("problem").is_none()
        {
            reduced["problem"] = format!("step {}: {problem}", step["step"]).into();
        }
    }
    reduced
}

/// The part of `found` that `wish` speaks of. It equals `wish` exactly if the wish is met.
fn reduce(found: &Value, wish: &Value) -> Value {
    match (found, wish) {
        (_, Value::Object(table)) if is_search(table, found) => {
            let is_met = |(key, parts): (&String, &Value)| {
                let is_wanted = key == "contains";
                let parts = parts
                    .as_array()
                    .map_or(std::slice::from_ref(parts), Vec::as_slice);
                let is_as_wished = |part: &str| holds(found, part) == is_wanted;
                parts
                    .iter()
                    .all(|part| part.as_str().is_some_and(is_as_wished))
            };
            if table.iter().all(is_met) {
                wish
            } else {
                found
            }
            .clone()
        }
        (Value::Object(all), Value::Object(table)) => table
            .iter()
            .filter_map(|(name, part)| Some((name.clone(), reduce(all.get(name)?, part))))
            .collect(),
        (Value::Array(items), Value::Array(parts)) if items.len() == parts.len() => items
            .iter()
            .zip(parts)
            .map(|(item, part)| reduce(item, part))
            .collect(),
        // TOML does not keep the zero of 12.50.
        (Value::Number(number), Value::Number(part))
            if part.is_f64() && number.as_f64() == part.as_f64() =>
        {
            wish.clone()
        }
        _ => found.clone(),
    }
}

/// Whether a wish asks what a value holds. It does not if it names fields that the value has.
fn is_search(wish: &Map<String, Value>, found: &Value) -> bool {
    let is_search_key = |key: &String| {
        ["contains", "not_contains"].contains(&key.as_str()) && found.get(key).is_none()
    };
    !wish.is_empty() && wish.keys().all(is_search_key)
}

/// Whether any text, number or key in `value` has this part.
fn holds(value: &Value, part: &str) -> bool {
    match value {
        Value::String(text) => text.contains(part),
        Value::Array(items) => items.iter().any(|item| holds(item, part)),
        Value::Object(table) => table
            .iter()
            .any(|(key, item)| key.contains(part) || holds(item, part)),
        other => other.to_string().contains(part),
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn diff(expected: Option<&Value>, actual: Option<&Value>) -> String {
    let title = match (expected, actual) {
        (Some(_), Some(_)) => "a delivery differs (- expected, + actual)",
        (Some(_), None) => "a delivery is missing",
        (None, _) => "a delivery is not expected",
    };
    let [expected, actual] =
        [expected, actual].map(|value| value.map(|value| outline(value, 1)).unwrap_or_default());
    let diff = TextDiff::from_lines(&expected, &actual);
    let lines = diff.iter_all_changes().map(|change| {
        let line = style(format!("    {}{}", change.tag(), change.value()));
        match change.tag() {
            ChangeTag::Delete => line.red(),
            ChangeTag::Insert => line.green(),
            ChangeTag::Equal => line,
        }
        .to_string()
    });
    format!("  {title}:\n{}", lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::differences;

    #[test]
    fn a_vague_wish_leaves_the_exact_one_its_delivery() {
        let actual = [
            json!({ "sink": "mail", "to": "a" }),
            json!({ "sink": "mail", "to": "b" }),
        ];
        assert_eq!(
            differences(&[json!({ "sink": "mail" }), actual[0].clone()], &actual),
            ""
        );
        assert_ne!(
            differences(&[actual[0].clone(), actual[0].clone()], &actual),
            ""
        );
    }

    #[test]
    fn a_wish_is_met_only_by_the_same_type_and_without_an_error() {
        let found = json!({ "sink": "s", "body": { "n": 1, "text": "one two" } });
        let passes = |body| {
            differences(
                &[json!({ "sink": "s", "body": body })],
                std::slice::from_ref(&found),
            )
            .is_empty()
        };
        assert!(passes(
            json!({ "n": 1.0, "text": { "contains": ["two", "one"] } })
        ));
        assert!(passes(
            json!({ "text": { "contains": "one", "not_contains": ["three"] } })
        ));
        assert!(!passes(
            json!({ "text": { "not_contains": ["three", "two"] } })
        ));
        assert!(
            passes(json!({ "not_contains": "three" })) && !passes(json!({ "not_contains": "two" }))
        );
        assert!(!passes(json!({ "txet": { "not_contains": "three" } })));
        assert!(!passes(json!({ "n": "1" })) && !passes(json!({ "m": 1 })));
        assert!(!passes(json!({ "text": { "contains": ["one", "three"] } })));
        assert_ne!(
            differences(
                &[json!({ "sink": "s" })],
                &[json!({ "sink": "s", "error": "missing" })]
            ),
            ""
        );
    }
}
