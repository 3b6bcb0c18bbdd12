//! Keeps chosen values from whoever may only read: at their paths, and wherever they are echoed.
//!
//! The history, receipts, the log and the API all mask through here.

mod hidden;
mod rewrite;
mod spelling;

use std::cell::LazyCell;
use std::ops::Deref;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_json as json;
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Sha256;

pub use self::hidden::{Hidden, MASKED};
use self::rewrite::{Edit, rewrite};
use crate::activity;
use crate::event::{Event, MAX_DEPTH};
use crate::pattern::Pattern;
use crate::secret::Secret;
use crate::settings::{ConfigError, List};

const SHORTEST_KEY: usize = 16;
/// What identifies and dates an event.
const NEVER_MASKED: [&str; 5] = ["specversion", "id", "source", "type", "time"];
/// Keys in activity whose values come from the config or from eventfan, or tie it to its event.
const STRUCTURE: [&str; 11] = [
    "delivery",
    "sink",
    "route",
    "state",
    "decision",
    "topic",
    "kind",
    "datacontenttype",
    "opened",
    "deadline",
    "status_url",
];
/// Where activity holds the events that it is about.
const NESTED: [&str; 2] = ["data.event.", "data.settlement."];
/// What has a longer path is dropped unmatched, since every value below a key pays for matching it.
const MAX_PATH: usize = 1024;
/// JSON that is encoded as a string more often than this is masked as a whole.
const MAX_ENCODINGS: usize = 8;

/// Paths such as `data.user.email`, where `*` is one key and `#` any keys. A path covers all that lies below it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Mask")]
pub struct MaskConfig {
    /// Paths to leave out.
    pub drop: List<Pattern>,
    /// Paths whose values are replaced by a keyed hash. They can still be searched for.
    pub hash: List<Pattern>,
    /// The key of those hashes: 16 or more random characters.
    pub key: Option<Secret>,
}

/// What is masked. The default masks nothing, at no cost.
#[derive(Default)]
pub struct Masks {
    drop: Vec<Pattern>,
    hash: Vec<Pattern>,
    key: Option<Hmac<Sha256>>,
}

impl Masks {
    /// Checks the paths and the key.
    pub fn new(config: &MaskConfig) -> Result<Self, ConfigError> {
        let key = config.key.as_ref().map(Secret::expose);
        if key.is_none() && !config.hash.is_empty() {
            return Err(ConfigError::new("add the key `key`, a secret to hash with"));
        }
        if key.is_some_and(|key| key.len() < SHORTEST_KEY) {
            return Err(
                ConfigError::new(format!("use at least {SHORTEST_KEY} random characters"))
                    .at("key"),
            );
        }
        Ok(Self {
            drop: with_all_below(&config.drop).map_err(|error| error.at("drop"))?,
            hash: with_all_below(&config.hash).map_err(|error| error.at("hash"))?,
            key: key.map(|key| {
                Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length")
            }),
        })
    }

    /// Whether nothing is masked.
    pub fn is_empty(&self) -> bool {
        self.drop.is_empty() && self.hash.is_empty()
    }

    /// What stands in place of a hashed value, if there is a key.
    pub fn hash(&self, value: &str) -> Option<String> {
        let digest = self
            .key
            .clone()?
            .chain_update(value)
            .finalize()
            .into_bytes();
        Some(format!("hmac:{}", hex::encode(&digest[..16])))
    }

    /// The event and its case, as a reader may see them.
    pub fn apply(
        &self,
        event: &Event,
        case: Option<Arc<str>>,
        is_activity: bool,
    ) -> (Event, Option<Arc<str>>) {
        if self.is_empty() {
            return (event.clone(), case);
        }
        let mut hidden = Hidden::default();
        let mut masked = parse_or(self.mask(event, is_activity, &mut hidden), event);
        if is_activity {
            masked = self.hide_echoes(masked, &hidden);
        }
        let case = case.and_then(|case| {
            if hidden.is_echoed_in(&case) {
                self.hash(&case).map(Arc::from)
            } else {
                Some(case)
            }
        });
        (masked, case)
    }

    /// What is shaped like the data of activity, with events under `event` and `settlement`, as a reader may see it.
    pub fn apply_to_data(&self, data: Value) -> Value {
        let activity =
            json!({ "specversion": "1.0", "id": "-", "source": "-", "type": "-", "data": data });
        let activity =
            Event::parse(&activity.to_string()).expect("it has the attributes of an event");
        self.apply(&activity, None, true).0.to_value()["data"].take()
    }

    /// The values that are masked in these events.
    pub fn hidden_in<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Hidden {
        let mut hidden = Hidden::default();
        for event in events.into_iter().filter(|_| !self.is_empty()) {
            self.mask(event, event.ty().starts_with(activity::PREFIX), &mut hidden);
        }
        hidden
    }

    /// Text, such as a receiver's error, without the values that are masked in the event that it is `about`.
    pub fn hide(&self, text: &str, about: &Event) -> String {
        self.hidden_in([about]).hide_in(text)
    }

    /// The same for activity, such as a receipt. The events that it holds stay as they are.
    pub fn conceal(&self, activity: Event, about: &Event) -> Event {
        if self.is_empty() {
            return activity;
        }
        // Most receipts hold no text that could be an echo, and so never ask.
        self.hide_echoes(activity, LazyCell::new(|| self.hidden_in([about])))
    }

    /// Whether the value at this path is left out.
    pub fn drops(&self, path: &str) -> bool {
        !NEVER_MASKED.contains(&path) && fits(&self.drop, path)
    }

    /// Whether the value at this path is replaced by its hash, unless it is left out.
    pub fn hashes(&self, path: &str) -> bool {
        !NEVER_MASKED.contains(&path) && fits(&self.hash, path)
    }

    fn covers(&self, path: &str) -> bool {
        self.drops(path) || self.hashes(path)
    }

    fn mask(&self, event: &Event, is_activity: bool, hidden: &mut Hidden) -> Option<String> {
        rewrite(event.json(), "", &mut |path, token| {
            let path_in_event = if is_activity {
                in_nested(path)
            } else {
                Some(path)
            };
            path_in_event.map_or(Edit::Keep, |path| self.edit_event(path, token, hidden))
        })
    }

    fn edit_event(&self, path: &str, token: &str, hidden: &mut Hidden) -> Edit {
        match path {
            _ if NEVER_MASKED.contains(&path) => Edit::Keep,
            // A hash would not be base64.
            "data_base64" if self.covers("data") || self.covers(path) => {
                hidden.add(&json::text_of(token), None);
                Edit::Remove
            }
            "data" | "data_base64" if token.starts_with('"') && !self.covers(path) => {
                let masked = self.mask_payload(&json::text_of(token), hidden);
                masked.map_or(Edit::Keep, |text| replace_with(&text))
            }
            _ => self.edit(path, token, 0, hidden),
        }
    }

    /// Masks a payload of JSON that came as a string or as base64.
    fn mask_payload(&self, payload: &str, hidden: &mut Hidden) -> Option<String> {
        match BASE64
            .decode(payload)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
        {
            Some(decoded) => {
                let masked = self.mask_encoded("data", &decoded, 1, hidden)?;
                hidden.add(payload, None);
                Some(BASE64.encode(masked))
            }
            None => self.mask_encoded("data", payload, 1, hidden),
        }
    }

    /// Masks text that may be JSON, as if that stood at `path`. `None` if nothing changed.
    fn mask_encoded(
        &self,
        path: &str,
        text: &str,
        encodings: usize,
        hidden: &mut Hidden,
    ) -> Option<String> {
        let text = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        if !text.starts_with(['{', '[', '"']) {
            return None;
        }
        if json::depth(text)? > MAX_DEPTH || encodings > MAX_ENCODINGS {
            return Some(MASKED.into());
        }
        if text.starts_with('"') {
            return Some(json::quote(&self.mask_encoded(
                path,
                &json::text_of(text),
                encodings + 1,
                hidden,
            )?));
        }
        rewrite(text, path, &mut |path, token| {
            self.edit(path, token, encodings, hidden)
        })
    }

    fn edit(&self, path: &str, token: &str, encodings: usize, hidden: &mut Hidden) -> Edit {
        let is_dropped = path.len() > MAX_PATH || fits(&self.drop, path);
        let is_masked = is_dropped || fits(&self.hash, path);
        // Below a masked path this changes nothing, but it notes the values that could be echoed one by one.
        let within = token
            .starts_with('"')
            .then(|| self.mask_encoded(path, &json::text_of(token), encodings + 1, hidden));
        if !is_masked {
            return within
                .flatten()
                .map_or(Edit::Keep, |text| replace_with(&text));
        }
        if matches!(token, "{" | "[" | "null") {
            return if is_dropped { Edit::Remove } else { Edit::Keep };
        }
        let value = json::text_of(token);
        let hash = if is_dropped { None } else { self.hash(&value) };
        let edit = hash.as_deref().map_or(Edit::Remove, replace_with);
        if !matches!(token, "true" | "false") {
            hidden.add(&value, hash);
        }
        edit
    }

    fn hide_echoes(&self, activity: Event, hidden: impl Deref<Target = Hidden>) -> Event {
        let is_structure = |key: &str| NEVER_MASKED.contains(&key) || STRUCTURE.contains(&key);
        let concealed = rewrite(activity.json(), "", &mut |path, token| {
            if !token.starts_with('"') || in_nested(path).is_some() {
                return Edit::Keep;
            }
            let text = json::text_of(token);
            match path.rsplit('.').next().unwrap_or_default() {
                key if is_structure(key) || !hidden.is_echoed_in(&text) => Edit::Keep,
                // Hashed as a whole, a case stays apart from others, and can be asked for by its plain name.
                "case" => self
                    .hash(&text)
                    .map_or(Edit::Remove, |hash| replace_with(&hash)),
                _ => replace_with(&hidden.hide_in(&text)),
            }
        });
        parse_or(concealed, &activity)
    }
}

/// The path within an event that activity holds.
fn in_nested(path: &str) -> Option<&str> {
    NESTED.iter().find_map(|root| path.strip_prefix(root))
}

fn with_all_below(paths: &[Pattern]) -> Result<Vec<Pattern>, ConfigError> {
    let widen = |path: &Pattern| match path.words() {
        [name] if NEVER_MASKED.contains(&name.as_str()) => Err(format!(
            "`{name}` identifies an event, so it cannot be masked"
        )),
        // An attribute has nothing below it, so such a path would silently mask nothing.
        [name, _, ..] if !matches!(name.as_str(), "data" | "*" | "#") => Err(format!(
            "a path into the payload begins with `data.`; did you mean `data.{path}`?"
        )),
        words if words.iter().any(|word| word.ends_with("[]")) => Err(format!(
            "leave `[]` out of `{path}`; a path covers every item of a list"
        )),
        _ => format!("{path}.#").parse(),
    };
    paths
        .iter()
        .map(|path| widen(path).map_err(ConfigError::new))
        .collect()
}

fn fits(patterns: &[Pattern], path: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(path))
}

fn replace_with(text: &str) -> Edit {
    Edit::Replace(json::quote(text))
}

fn parse_or(rewritten: Option<String>, original: &Event) -> Event {
    rewritten.map_or_else(
        || original.clone(),
        |json| Event::parse(&json).expect("masks spare what makes an event"),
    )
}
