//! Keeps chosen values out of the history: at their paths, and wherever eventfan itself would echo them.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use eventfan_core::{ConfigError, Event, MAX_DEPTH, Pattern, activity, json};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::Mask;
use crate::rewrite::{Edit, rewrite};

const SHORTEST_KEY: usize = 16;
/// What identifies and dates an event.
const NEVER_MASKED: [&str; 5] = ["specversion", "id", "source", "type", "time"];
/// Keys in activity whose values come from the config or from eventfan, or tie it to its event.
const STRUCTURE: [&str; 8] = ["delivery", "sink", "route", "state", "decision", "topic", "kind", "datacontenttype"];
/// Where activity holds the events that it is about.
const NESTED: [&str; 2] = ["data.event.", "data.settlement."];
/// What has a longer path is dropped unmatched, since every value below a key pays for matching it.
const MAX_PATH: usize = 1024;
/// Stands for a dropped value in running text.
const DROPPED: &str = "[masked]";

pub struct Masks {
    drop: Vec<Pattern>,
    hash: Vec<Pattern>,
    key: Option<Hmac<Sha256>>,
}

/// The values that were masked, in lower case, and what stands for each.
type Hidden = BTreeMap<String, String>;

impl Masks {
    /// `None` if there is nothing to mask.
    pub fn new(config: &Mask) -> Result<Option<Self>, ConfigError> {
        let key = config.key.as_ref().map(|key| key.expose());
        match key {
            None if !config.hash.is_empty() => Err(ConfigError::new("add the key `key`, a secret to hash with")),
            Some(key) if key.len() < SHORTEST_KEY => {
                Err(ConfigError::new(format!("use at least {SHORTEST_KEY} random characters")).at("key"))
            }
            _ if config.drop.is_empty() && config.hash.is_empty() => Ok(None),
            _ => Ok(Some(Self {
                drop: with_all_below(&config.drop).map_err(|error| error.at("drop"))?,
                hash: with_all_below(&config.hash).map_err(|error| error.at("hash"))?,
                key: key.map(|key| Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length")),
            })),
        }
    }

    /// What the history holds in place of a hashed value.
    pub fn hash(&self, value: &str) -> Option<String> {
        let digest = self.key.clone()?.chain_update(value).finalize().into_bytes();
        Some(format!("hmac:{}", hex::encode(&digest[..16])))
    }

    /// The event and its case, as the history may hold them.
    pub fn apply(&self, event: &Event, case: Option<&str>, is_activity: bool) -> (Event, Option<Arc<str>>) {
        let mut hidden = Hidden::new();
        let mut masked = parse_or(self.mask(event, is_activity, &mut hidden), event);
        if is_activity {
            masked = self.hide_echoes(masked, &hidden);
        }
        let case = case
            .and_then(|case| if echoes(case, &hidden) { self.hash(case).map(Arc::from) } else { Some(case.into()) });
        (masked, case)
    }

    /// The receipt without the values that are masked in the event that it is `about`.
    pub fn conceal(&self, receipt: Event, about: &Event) -> Event {
        // Most receipts hold no text that could be an echo, and so never ask.
        let hidden = LazyCell::new(|| {
            let mut hidden = Hidden::new();
            self.mask(about, about.ty().starts_with(activity::PREFIX), &mut hidden);
            hidden
        });
        self.hide_echoes(receipt, hidden)
    }

    /// Whether the path of a producer's event is masked.
    pub fn covers(&self, path: &str) -> bool {
        fits(&self.drop, path) || fits(&self.hash, path)
    }

    fn mask(&self, event: &Event, is_activity: bool, hidden: &mut Hidden) -> Option<String> {
        rewrite(event.json(), "", &mut |path, token| match is_activity {
            true => in_nested(path).map_or(Edit::Keep, |path| self.edit_event(path, token, hidden)),
            false => self.edit_event(path, token, hidden),
        })
    }

    fn edit_event(&self, path: &str, token: &str, hidden: &mut Hidden) -> Edit {
        match path {
            _ if NEVER_MASKED.contains(&path) => Edit::Keep,
            // A hash would not be base64.
            "data_base64" if self.covers("data") || self.covers(path) => Edit::Remove,
            "data" | "data_base64" if token.starts_with('"') && !self.covers(path) => {
                self.mask_wrapped(&json::text_of(token), hidden).map_or(Edit::Keep, |text| replace_with(&text))
            }
            _ => self.edit(path, token, hidden),
        }
    }

    /// Masks a payload of JSON that came as a string or as base64.
    fn mask_wrapped(&self, payload: &str, hidden: &mut Hidden) -> Option<String> {
        let decoded = BASE64.decode(payload).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = decoded.as_deref().unwrap_or(payload);
        let masked = match json::depth(text)? > MAX_DEPTH {
            true => DROPPED.into(),
            false => rewrite(text, "data", &mut |path, token| self.edit(path, token, hidden))?,
        };
        Some(if decoded.is_some() { BASE64.encode(masked) } else { masked })
    }

    fn edit(&self, path: &str, token: &str, hidden: &mut Hidden) -> Edit {
        let is_dropped = path.len() > MAX_PATH || fits(&self.drop, path);
        if !is_dropped && !fits(&self.hash, path) {
            return Edit::Keep;
        }
        if matches!(token, "{" | "[" | "null") {
            return if is_dropped { Edit::Remove } else { Edit::Keep };
        }
        let value = json::text_of(token);
        let hash = if is_dropped { None } else { self.hash(&value) };
        let edit = hash.as_deref().map_or(Edit::Remove, replace_with);
        if !matches!(token, "true" | "false") && !value.trim().is_empty() {
            hidden.entry(value.trim().to_ascii_lowercase()).or_insert_with(|| hash.unwrap_or_else(|| DROPPED.into()));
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
                key if is_structure(key) || !echoes(&text, &hidden) => Edit::Keep,
                // Hashed as a whole, a case stays apart from others, and can be asked for by its plain name.
                "case" => self.hash(&text).map_or(Edit::Remove, |hash| replace_with(&hash)),
                _ => replace_with(&substitute(&text, &hidden)),
            }
        });
        parse_or(concealed, &activity)
    }
}

/// The path within an event that activity holds.
fn in_nested(path: &str) -> Option<&str> {
    NESTED.iter().find_map(|root| path.strip_prefix(root))
}

/// Where a value stands in lower-case text, other than inside a longer word.
fn places<'a>(value: &'a str, text: &'a str) -> impl Iterator<Item = (usize, usize)> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric();
    let places = text.match_indices(value).map(|(start, found)| (start, start + found.len()));
    places.filter(move |&(start, end)| !text[..start].ends_with(is_word) && !text[end..].starts_with(is_word))
}

fn echoes(text: &str, hidden: &Hidden) -> bool {
    let text = text.to_ascii_lowercase();
    hidden.keys().any(|value| places(value, &text).next().is_some())
}

fn substitute(text: &str, hidden: &Hidden) -> String {
    let lower_case = text.to_ascii_lowercase();
    let found =
        hidden.iter().flat_map(|(value, mask)| places(value, &lower_case).map(move |(start, end)| (start, end, mask)));
    let mut places: Vec<_> = found.collect();
    places.sort_by_key(|&(start, end, _)| (start, std::cmp::Reverse(end)));
    let (mut out, mut copied) = (String::new(), 0);
    for (start, end, mask) in places {
        if start >= copied {
            out.extend([&text[copied..start], mask.as_str()]);
        }
        copied = copied.max(end);
    }
    out + &text[copied..]
}

fn with_all_below(paths: &[Pattern]) -> Result<Vec<Pattern>, ConfigError> {
    let widen = |path: &Pattern| match path.words() {
        [name] if NEVER_MASKED.contains(&name.as_str()) => {
            Err(format!("`{name}` identifies an event, so it cannot be masked"))
        }
        // An attribute has nothing below it, so such a path would silently mask nothing.
        [name, _, ..] if !matches!(name.as_str(), "data" | "*" | "#") => {
            Err(format!("a path into the payload begins with `data.`; did you mean `data.{path}`?"))
        }
        words if words.iter().any(|word| word.ends_with("[]")) => {
            Err(format!("leave `[]` out of `{path}`; a path covers every item of a list"))
        }
        _ => format!("{path}.#").parse(),
    };
    paths.iter().map(|path| widen(path).map_err(ConfigError::new)).collect()
}

fn fits(patterns: &[Pattern], path: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(path))
}

fn replace_with(text: &str) -> Edit {
    Edit::Replace(json::quote(text))
}

fn parse_or(rewritten: Option<String>, original: &Event) -> Event {
    rewritten.map_or_else(|| original.clone(), |json| Event::parse(&json).expect("masks spare what makes an event"))
}
