//! What an entry can be found by: exact terms of the form `path=value`, and words.

use std::borrow::Cow;

use eventfan_core::json;
use eventfan_core::store::{Entry, MAX_PATH, Term};
use sha2::{Digest, Sha256};

use crate::words::{addresses, fold, is_escaped, push_words};

/// A longer term is replaced by its hash.
const MAX_TERM: usize = 256;
/// Bytes of terms for the values of one event. Values beyond are found by their words only.
const MAX_TERMS: usize = 4 << 20;

// No event can claim these, since a member whose name begins with `#` gives no term.
const CASE: &str = "#case";
const ACTIVITY: &str = "#activity";
const ADDRESS: &str = "#address";

/// Takes what an [`Analyzer`] finds.
pub trait Collector {
    /// An exact term. A plain one has nothing that JSON would escape.
    fn term(&mut self, term: &str, is_plain: bool);

    /// A scalar of the event.
    fn value(&mut self, _path: &str, _value: &str) {}
}

/// Reads entries in one pass each, and keeps its buffers between them.
#[derive(Default)]
pub struct Analyzer {
    path: String,
    /// The length of `path` at each open bracket.
    parents: Vec<usize>,
    /// No key of this member has had anything that JSON escapes.
    has_plain_keys: bool,
    /// Nothing in the whole event is escaped.
    is_plain: bool,
    words: String,
    room: usize,
}

impl Analyzer {
    /// Hands over the entry's terms, and gives its words, in which JSON has nothing to escape.
    pub fn analyze(&mut self, entry: &Entry, collector: &mut impl Collector) -> Cow<'_, str> {
        self.words.clear();
        self.room = MAX_TERMS;
        self.is_plain = memchr::memchr(b'\\', entry.event.json().as_bytes()).is_none();
        // Attributes go first, so that no amount of data crowds them out.
        let attributes = entry.event.members().filter(|(name, _)| *name != "data");
        for (name, value) in attributes.chain(entry.event.members().filter(|(name, _)| *name == "data")) {
            let start = self.words.len();
            self.path.clear();
            self.path.push_str(name);
            self.has_plain_keys = !name.contains(is_escaped);
            self.walk(value, collector);
            if matches!(name, "specversion" | "time" | "datacontenttype" | "data_base64") {
                self.words.truncate(start);
            }
        }
        let mut own_term = |path: &str, value: &str, is_plain: bool| {
            self.path.clear();
            self.path.extend([path, "=", value]);
            if path == ADDRESS {
                self.path.make_ascii_lowercase();
            }
            collector.term(&shorten(&self.path), is_plain);
        };
        own_term(ACTIVITY, if entry.is_activity { "true" } else { "false" }, true);
        if let Some(case) = &entry.case {
            own_term(CASE, case, false);
            push_words(&mut self.words, case);
        }
        let words = fold(&self.words);
        addresses(&words).for_each(|address| own_term(ADDRESS, address, true));
        words
    }

    fn walk(&mut self, value: &str, collector: &mut impl Collector) {
        let mut tokens = json::tokens(value);
        // Only the token after a string tells whether it is a key or a value.
        let mut held = None;
        loop {
            let token = tokens.next();
            match token.map(|token| token.as_bytes()[0]) {
                Some(b'{' | b'[') => self.parents.push(self.path.len()),
                Some(b':') => {
                    let key = self.text_of(held.take().unwrap_or_default());
                    self.has_plain_keys &= matches!(key, Cow::Borrowed(_));
                    self.path.push('.');
                    self.path.push_str(&key);
                }
                end @ (Some(b',' | b'}' | b']') | None) => {
                    if let Some(scalar) = held.take() {
                        self.scalar(scalar, collector);
                    }
                    let parent = if end == Some(b',') { self.parents.last().copied() } else { self.parents.pop() };
                    let Some(parent) = parent else { return };
                    self.path.truncate(parent);
                }
                Some(_) => held = token,
            }
        }
    }

    #[inline]
    fn text_of<'a>(&self, token: &'a str) -> Cow<'a, str> {
        if self.is_plain { json::without_quotes(token).into() } else { json::text_of(token) }
    }

    fn scalar(&mut self, token: &str, collector: &mut impl Collector) {
        let value = self.text_of(token);
        if !matches!(token, "null" | "true" | "false") {
            match value {
                Cow::Borrowed(plain) => self.words.push_str(plain),
                Cow::Owned(ref unescaped) => push_words(&mut self.words, unescaped),
            }
            self.words.push(' ');
        }
        let length = self.path.len();
        if length > MAX_PATH || self.room == 0 || self.path.starts_with('#') {
            return;
        }
        if token != "null" {
            collector.value(&self.path, &value);
        }
        self.path.push('=');
        self.path.push_str(&value);
        let term = shorten(&self.path);
        self.room = self.room.saturating_sub(term.len());
        collector.term(&term, self.has_plain_keys && matches!(value, Cow::Borrowed(_)));
        self.path.truncate(length);
    }
}

fn shorten(term: &str) -> Cow<'_, str> {
    if term.len() > MAX_TERM { hex::encode(Sha256::digest(term)).into() } else { term.into() }
}

/// What to look for in an index.
pub enum Needle {
    Term(String),
    /// Words that follow each other, in which JSON has nothing to escape. With no word in it, it finds nothing.
    Phrase(String),
}

impl From<&Term> for Needle {
    fn from(term: &Term) -> Self {
        let exact = |path: &str, value: &str| Self::Term(shorten(&format!("{path}={value}")).into_owned());
        match term {
            Term::Value { path, .. } if path.starts_with('#') => Self::Phrase(String::new()),
            Term::Value { path, value } => exact(path, value),
            Term::Case(case) => exact(CASE, case),
            Term::Activity(is_activity) => exact(ACTIVITY, &is_activity.to_string()),
            Term::Word(word) => {
                let mut words = String::new();
                push_words(&mut words, word);
                let words = fold(&words);
                let whole = words.trim_matches(|letter: char| !letter.is_alphanumeric());
                match addresses(whole).next() {
                    Some(address) if address == whole => exact(ADDRESS, &address.to_ascii_lowercase()),
                    _ => Self::Phrase(whole.into()),
                }
            }
        }
    }
}
