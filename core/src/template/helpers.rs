//! The helpers that users can call in templates.

use std::fmt::Write;

use chrono::{DateTime, NaiveDate, Utc};
use chrono_tz::Tz;
use handlebars::{
    Context, Handlebars, Helper, HelperDef, RenderContext, RenderError, RenderErrorReason,
    ScopedJson,
};
use serde_json::Value;

use super::{comparison, length};
use crate::escape;
use crate::time::from_unix;

/// Ours, and Handlebars' own less `log`, which would put an event's data into the log.
pub const NAMES: &[&str] = &[
    "if",
    "unless",
    "each",
    "with",
    "lookup",
    "raw",
    "eq",
    "ne",
    "gt",
    "gte",
    "lt",
    "lte",
    "and",
    "or",
    "not",
    "len",
    "default",
    "date",
    "number",
    "join",
    "json",
    "upper",
    "lower",
    "urlencode",
];

/// These follow the scope's `locale`.
pub const LOCALISED: &[&str] = &["date", "number"];

/// These take a missing value as false or empty.
pub const LENIENT: &[&str] = &["if", "unless", "and", "or", "default"];

pub fn register(registry: &mut Handlebars<'static>) {
    registry.unregister_helper("log");
    comparison::register(registry);
    length::register(registry);
    let mut add = |name, function| registry.register_helper(name, Box::new(Function(function)));
    add("default", default);
    add("date", date);
    add("number", number);
    add("join", join);
    add("len", len);
    add("json", |call| Ok(format!("{:#}", call.value(0)?).into()));
    add("upper", |call| Ok(call.text(0)?.to_uppercase().into()));
    add("lower", |call| Ok(call.text(0)?.to_lowercase().into()));
    add("urlencode", |call| Ok(escape::url(&call.text(0)?).into()));
}

struct Function(fn(&Call) -> Result<Value, String>);

impl HelperDef for Function {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        scope: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let result = self.0(&Call {
            helper,
            scope: scope.data(),
        });
        result
            .map(ScopedJson::Derived)
            .map_err(|problem| RenderErrorReason::Other(problem).into())
    }
}

struct Call<'a> {
    helper: &'a Helper<'a>,
    scope: &'a Value,
}

impl Call<'_> {
    /// Names the argument and not its value, which may be masked data.
    fn fault(&self, place: usize, problem: &str) -> String {
        match self
            .helper
            .param(place)
            .and_then(|argument| argument.relative_path())
        {
            Some(path) => format!("`{path}` is {problem}"),
            None => format!(
                "argument {} of `{}` is {problem}",
                place + 1,
                self.helper.name()
            ),
        }
    }

    fn value(&self, place: usize) -> Result<&Value, String> {
        let argument = self
            .helper
            .param(place)
            .filter(|argument| !argument.is_value_missing());
        argument
            .map(|argument| argument.value())
            .ok_or_else(|| self.fault(place, "missing"))
    }

    fn text(&self, place: usize) -> Result<String, String> {
        scalar(self.value(place)?).ok_or_else(|| self.fault(place, "not text"))
    }

    fn option(&self, name: &str) -> Option<&Value> {
        self.helper.hash_get(name).map(|option| option.value())
    }

    fn language(&self) -> String {
        let locale = self
            .option("locale")
            .unwrap_or(&self.scope["locale"])
            .as_str()
            .unwrap_or("en");
        locale
            .split(['_', '-'])
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The first argument that is not missing, null or empty; else the last.
fn default(call: &Call) -> Result<Value, String> {
    let arguments = call.helper.params();
    let given = arguments
        .iter()
        .map(|argument| argument.value())
        .find(|value| !value.is_null() && *value != "");
    given
        .map_or_else(|| call.value(arguments.len().saturating_sub(1)), Ok)
        .cloned()
}

fn len(call: &Call) -> Result<Value, String> {
    let value = call.value(0)?;
    let fields = value.as_object().map(serde_json::Map::len);
    Ok(fields.or(length::of(value)).unwrap_or(0).into())
}

fn join(call: &Call) -> Result<Value, String> {
    let items: Option<Vec<_>> = call
        .value(0)?
        .as_array()
        .and_then(|items| items.iter().map(scalar).collect());
    let separator = call.text(1).unwrap_or_else(|_| ", ".into());
    Ok(items
        .ok_or_else(|| call.fault(0, "not a list of text"))?
        .join(&separator)
        .into())
}

fn date(call: &Call) -> Result<Value, String> {
    let text = call.text(0)?;
    let day_format = match &*call.language() {
        "en" => "%-d %B %Y",
        "de" => "%d.%m.%Y",
        _ => "%Y-%m-%d",
    };
    let format = |usual: String| call.text(1).unwrap_or(usual);
    let mut written = String::new();
    let outcome = match text.parse::<NaiveDate>() {
        Ok(day) => write!(written, "{}", day.format(&format(day_format.into()))),
        Err(_) => {
            let time = text.parse::<DateTime<Utc>>().ok();
            let time = time
                .or_else(|| from_unix(text.parse().ok()?))
                .ok_or_else(|| call.fault(0, "not a date"))?;
            let zone = call
                .option("zone")
                .map_or(Some(Tz::UTC), |zone| zone.as_str()?.parse().ok());
            let zone =
                zone.ok_or("the `zone` of `date` is no time zone; write it like Europe/Berlin")?;
            write!(
                written,
                "{}",
                time.with_timezone(&zone)
                    .format(&format(format!("{day_format}, %H:%M %Z")))
            )
        }
    };
    outcome
        .map(|()| written.into())
        .map_err(|_| call.fault(1, "no strftime format for this date"))
}

/// Works on the digits, since a float would change large ids and round 1.005 down.
fn number(call: &Call) -> Result<Value, String> {
    let mut text = call.text(0)?;
    if let Some(float) = text
        .parse::<f64>()
        .ok()
        .filter(|_| text.contains(['e', 'E']))
    {
        text = float.to_string();
    }
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or(("", &*text), |rest| ("-", rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty()
        || !whole
            .bytes()
            .chain(fraction.bytes())
            .all(|digit| digit.is_ascii_digit())
    {
        return Err(call.fault(0, "not a number"));
    }
    let decimals = match call.option("decimals").or(call.value(1).ok()) {
        Some(count) => count
            .as_u64()
            .filter(|count| *count <= 30)
            .ok_or("`number` takes 0 to 30 decimals")? as usize,
        None => fraction.len(),
    };
    let digits = rounded(whole, fraction, decimals);
    let (thousands, point) = match &*call.language() {
        "de" | "da" | "el" | "es" | "id" | "it" | "nl" | "pt" | "ro" | "tr" => ('.', ','),
        "fr" | "cs" | "fi" | "hu" | "nb" | "pl" | "ru" | "sk" | "sv" | "uk" => ('\u{a0}', ','),
        _ => (',', '.'),
    };
    let mut written = String::from(if digits.iter().all(|digit| *digit == b'0') {
        ""
    } else {
        sign
    });
    let units = digits.len() - decimals;
    for (place, digit) in digits.into_iter().enumerate() {
        match units.checked_sub(place) {
            Some(0) => written.push(point),
            Some(left) if place > 0 && left % 3 == 0 => written.push(thousands),
            _ => {}
        }
        written.push(digit.into());
    }
    Ok(written.into())
}

/// All digits up to the last decimal, rounded half away from zero.
fn rounded(whole: &str, fraction: &str, decimals: usize) -> Vec<u8> {
    let padded = fraction.bytes().chain(std::iter::repeat(b'0'));
    let mut digits: Vec<u8> = whole.bytes().chain(padded.take(decimals + 1)).collect();
    if digits.pop() >= Some(b'5') {
        let nines = digits
            .iter()
            .rposition(|digit| *digit != b'9')
            .map_or(0, |place| place + 1);
        digits[nines..].fill(b'0');
        match nines {
            0 => digits.insert(0, b'1'),
            _ => digits[nines - 1] += 1,
        }
    }
    digits
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::escape;
    use crate::template::Template;
    use crate::testkit::delivery;

    fn render(source: &str, locale: &str) -> Result<String, String> {
        let event = r#"{"specversion":"1.0","id":"1","source":"/s","type":"t","time":"2025-03-03T09:42:07+01:00",
            "data":{"big":12345678901234567890.995,"half":1.005,"none":null,"empty":"","tags":["a b",2],"name":"<ü>"}}"#;
        let scope = delivery(event).scope.with("locale", json!(locale));
        Template::compile(source, escape::html)?
            .render_at_hand(&scope)
            .map_err(|failure| failure.cause)
    }

    #[test]
    fn helpers_write_values_for_the_locale() {
        for (source, locale, expected) in [
            ("{{date time}}", "en", "3 March 2025, 08:42 UTC"),
            (
                r#"{{date time zone="Europe/Berlin"}}"#,
                "de_DE",
                "03.03.2025, 09:42 CET",
            ),
            (
                r#"{{date 1740991327000 "%H:%M"}} {{date 1740991327 "%Y"}}"#,
                "en",
                "08:42 2025",
            ),
            (
                r#"{{date "2025-03-03" zone="America/Lima"}}"#,
                "fr",
                "2025-03-03",
            ),
            (r#"{{date "2025-03-03 09:42:07+0100" "%R"}}"#, "en", "08:42"),
            (
                "{{number data.big 2}}",
                "en",
                "12,345,678,901,234,567,891.00",
            ),
            (
                "{{number data.half decimals=2}} {{number -1234.5}}",
                "de",
                "1,01 -1.234,5",
            ),
            (
                r#"{{number 999.5 0}} {{number -0.001 2}} {{number "1e3"}}"#,
                "en",
                "1,000 0.00 1,000",
            ),
            (
                r#"{{default data.no.such data.none data.empty "x"}} {{default 0 1}}"#,
                "en",
                "x 0",
            ),
            (
                r#"{{join data.tags}}|{{join data.tags "/"}}"#,
                "en",
                "a b, 2|a b/2",
            ),
            (
                "{{upper data.name}} {{urlencode data.name}} {{json data.none}}",
                "en",
                "&lt;Ü&gt; %3C%C3%BC%3E null",
            ),
        ] {
            assert_eq!(render(source, locale).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn a_helper_names_what_it_cannot_use() {
        for (source, expected) in [
            ("{{date data.due}}", "`data.due` is missing"),
            ("{{date data.name}}", "`data.name` is not a date"),
            (
                r#"{{date time "%Q"}}"#,
                "argument 2 of `date` is no strftime format for this date",
            ),
            ("{{number data.name}}", "`data.name` is not a number"),
            (
                "{{default data.none data.other}}",
                "`data.other` is missing",
            ),
        ] {
            assert_eq!(render(source, "en"), Err(expected.into()));
        }
    }
}
