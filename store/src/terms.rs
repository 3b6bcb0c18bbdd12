//! What an entry can be found by: exact terms of the form `path=value`, and words.

use eventfan_core::store::Term;
use sha2::{Digest, Sha256};

use crate::words::{addresses, fold, push_words};

/// A longer term is replaced by its hash.
pub const MAX_TERM: usize = 256;

// No event can claim these, since a member whose name begins with `#` gives no term.
pub const CASE: &str = "#case";
pub const ACTIVITY: &str = "#activity";
pub const ADDRESS: &str = "#address";

/// The term for a value at a path, which may come in parts.
pub fn term(path: &[&str], value: &str) -> String {
    let mut term = String::with_capacity(value.len() + 64);
    term.extend(path.iter().copied().chain(["=", value]));
    if term.len() > MAX_TERM {
        hex::encode(Sha256::digest(term))
    } else {
        term
    }
}

/// What to look for in an index.
pub enum Needle {
    Term(String),
    /// Words that follow each other, in which JSON has nothing to escape. With no word in it, it finds nothing.
    Phrase(String),
}

impl From<&Term> for Needle {
    fn from(term: &Term) -> Self {
        let exact = |path: &str, value: &str| Self::Term(self::term(&[path], value));
        match term {
            Term::Value { path, .. } if path.starts_with('#') => Self::Phrase(String::new()),
            Term::Value { path, value } => exact(path, value),
            Term::Case(case) => exact(CASE, case),
            Term::Activity(is_activity) => exact(ACTIVITY, &is_activity.to_string()),
            Term::Word(word) => {
                let mut words = Vec::new();
                push_words(&mut words, word);
                let words = String::from_utf8_lossy(&words);
                let words = fold(&words);
                let whole = words.trim_matches(|letter: char| !letter.is_alphanumeric());
                match addresses(whole).next() {
                    Some(address) if address == whole => {
                        exact(ADDRESS, &address.to_ascii_lowercase())
                    }
                    _ => Self::Phrase(whole.into()),
                }
            }
        }
    }
}
