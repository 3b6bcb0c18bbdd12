//! Patterns over event types.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// Dot-separated words, where `*` is exactly one word and `#` is zero or more.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pattern(Vec<String>);

impl Pattern {
    /// The pattern's words, wildcards included.
    pub fn words(&self) -> &[String] {
        &self.0
    }

    /// Whether an event type fits.
    pub fn matches(&self, ty: &str) -> bool {
        let mut pattern = &self.0[..];
        let mut words = ty.as_bytes().split(|byte| *byte == b'.');
        // Only the latest `#` ever needs to take another word, which keeps this free of blow-up.
        let mut latest_hash = None;
        loop {
            if pattern.first().is_some_and(|word| word == "#") {
                pattern = &pattern[1..];
                if pattern.is_empty() {
                    return true;
                }
                latest_hash = Some((pattern, words.clone()));
                continue;
            }
            match (pattern.first(), words.next(), &mut latest_hash) {
                (wanted, None, _) => return wanted.is_none(),
                (Some(wanted), Some(word), _) if wanted == "*" || wanted.as_bytes() == word => {
                    pattern = &pattern[1..]
                }
                (_, _, Some((after_hash, untaken))) => {
                    untaken.next();
                    pattern = after_hash;
                    words = untaken.clone();
                }
                (_, _, None) => return false,
            }
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let problem = |word: &str| match word {
            "" => Some("has an empty word; use `#` for any words"),
            "*" | "#" => None,
            _ if word.contains(['*', '#']) => Some(
                "has a wildcard inside a word; `*` (one word) and `#` (any words) stand alone between dots",
            ),
            _ if word.trim() != word => Some("has a space around a word; remove it"),
            _ => None,
        };
        match text.split('.').find_map(problem) {
            Some(problem) => Err(format!("the pattern `{text}` {problem}")),
            None => Ok(Self(text.split('.').map(str::to_owned).collect())),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
