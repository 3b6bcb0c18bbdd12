//! Secrets from the config, and the one filter that keeps them out of messages.

use std::fmt;

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::escape;

/// Masking anything shorter would garble messages, and give the secret away by its context.
const SHORTEST_MASKED: usize = 6;

/// Begins the token in a decision link, before its hex digits, so that [`redact`] knows even a part of one.
pub const LINK_TOKEN_PREFIX: &str = "eftok_";

/// Longest first, so that a secret inside another does not leave the rest of that one showing.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Text that must reach no log, error, receipt or index.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(inline)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// From now on, [`redact`] masks this text, escaped or not.
    pub fn register(text: &str) {
        if text.len() < SHORTEST_MASKED {
            return;
        }
        let mut known = KNOWN.write();
        for spelling in escape::spellings(text) {
            if !known.contains(&spelling) {
                let place = known.partition_point(|other| other.len() > spelling.len());
                known.insert(place, spelling);
            }
        }
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self::register(&text);
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// `text` with every [`Secret`] of this process and every link token masked, since receivers may echo what they were sent.
pub fn redact(text: &str) -> String {
    let text = KNOWN.read().iter().fold(text.to_owned(), |text, secret| {
        text.replace(secret, "[secret]")
    });
    let mut pieces = text.split(LINK_TOKEN_PREFIX);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |out, piece| {
        out + "[token]" + piece.trim_start_matches(|c: char| c.is_ascii_hexdigit())
    })
}
