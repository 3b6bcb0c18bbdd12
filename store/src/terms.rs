//! What an entry can be found by: exact terms of the form `path=value`, and words.

use std::borrow::Cow;
use std::mem::take;

use eventfan_core::json::ScalarKind::{Boolean, EscapedString, Null};
use eventfan_core::json::{self, Scalar, Visitor};
use eventfan_core::store::{Entry, MAX_PATH, Term};
use sha2::{Digest, Sha256};

use crate::words::{addresses, fold, push_words};

/// A longer term is replaced by its hash.
const MAX_TERM: usize = 256;
/// Bytes of terms for one event's data, and as many for its attributes. Values beyond are found by their words only.
const MAX_TERMS: usize = 4 << 20;

// No event can claim these, since a member whose name begins with `#` gives no term.
const CASE: &str = "#case";
const ACTIVITY: &str = "#activity";
const ADDRESS: &str = "#address";

/// Is shown the path and text of each value that has a term, unless it is null.
pub type See<'a> = &'a mut dyn FnMut(&[u8], &str);

/// Reads entries in one pass each, and keeps its buffers between them.
#[derive(Default)]
pub struct Analyzer {
    path: Vec<u8>,
    /// The length of `path` at each open bracket.
    parents: Vec<usize>,
    words: Vec<u8>,
}

/// The walk through one event.
struct Pass<'a> {
    buffers: Analyzer,
    /// The length of the path. What follows it in its buffer lets it be copied as a whole block.
    length: usize,
    terms: Vec<u8>,
    /// Bytes left for terms. The attributes have their own, so that no amount of data crowds them out.
    rooms: [usize; 2],
    member: TopMember,
    see: Option<See<'a>>,
}

/// What is known of the event's member that the walk is in.
#[derive(Default)]
struct TopMember {
    is_data: bool,
    has_words: bool,
    has_terms: bool,
    has_escaped_keys: bool,
}

impl Analyzer {
    /// Appends the entry's terms as a JSON array, and gives its words, in which JSON has nothing to escape.
    pub fn analyze(&mut self, entry: &Entry, terms: &mut Vec<u8>, see: Option<See>) -> Cow<'_, str> {
        self.words.clear();
        terms.push(b'[');
        let (buffers, rooms) = (take(self), [MAX_TERMS; 2]);
        let mut pass = Pass { buffers, length: 0, terms: take(terms), rooms, member: TopMember::default(), see };
        json::walk(entry.event.json(), &mut pass).expect("an event is JSON");
        (*self, *terms) = (pass.buffers, pass.terms);

        push_own_term(terms, ACTIVITY, if entry.is_activity { "true" } else { "false" }, true);
        if let Some(case) = &entry.case {
            push_own_term(terms, CASE, case, false);
            push_words(&mut self.words, case);
        }
        let words = fold(simdutf8::basic::from_utf8(&self.words).expect("words are whole characters"));
        for address in addresses(&words) {
            push_own_term(terms, ADDRESS, &address.to_ascii_lowercase(), true);
        }
        terms.pop();
        terms.push(b']');
        words
    }
}

impl Visitor for Pass<'_> {
    #[inline(always)]
    fn open(&mut self) {
        self.buffers.parents.push(self.length);
    }

    #[inline(always)]
    fn key(&mut self, key: Scalar) {
        let Analyzer { path, parents, .. } = &mut self.buffers;
        if let [_, .., parent] = parents[..] {
            path.truncate(parent);
            path.push(b'.');
            key.push_to(path);
        } else {
            path.clear();
            key.push_to(path);
            self.member = TopMember {
                is_data: path == b"data",
                has_words: !matches!(&path[..], b"specversion" | b"time" | b"datacontenttype" | b"data_base64"),
                has_terms: !path.starts_with(b"#"),
                has_escaped_keys: false,
            };
        }
        self.length = path.len();
        path.extend_from_slice(&[0; 32]);
        self.member.has_escaped_keys |= key.kind == EscapedString;
    }

    #[inline(always)]
    fn scalar(&mut self, value: Scalar) {
        let Analyzer { path, words, .. } = &mut self.buffers;
        if self.member.has_words && !matches!(value.kind, Null | Boolean) {
            match value.kind {
                EscapedString => push_words(words, &value.text()),
                _ => value.push_to(words),
            }
            words.push(b' ');
        }
        let room = &mut self.rooms[usize::from(self.member.is_data)];
        if self.length > MAX_PATH || *room == 0 || !self.member.has_terms {
            return;
        }
        if let Some(see) = self.see.as_mut().filter(|_| value.kind != Null) {
            see(&path[..self.length], &value.text());
        }
        let is_plain = !self.member.has_escaped_keys && value.kind != EscapedString;
        *room = room.saturating_sub(push_term(
            &mut self.terms,
            is_plain,
            #[inline(always)]
            |term| {
                json::push_start(term, path, self.length);
                term.push(b'=');
                value.push_to(term);
            },
        ));
    }

    #[inline(always)]
    fn close(&mut self) {
        self.length = self.buffers.parents.pop().unwrap_or_default();
    }
}

fn push_own_term(terms: &mut Vec<u8>, path: &str, value: &str, is_plain: bool) {
    push_term(terms, is_plain, |term| [path, "=", value].iter().for_each(|part| term.extend(part.as_bytes())));
}

/// Adds what `write` appends as a JSON string, with a comma, and gives its length. A plain term needs no escapes.
#[inline(always)]
fn push_term(terms: &mut Vec<u8>, is_plain: bool, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    terms.push(b'"');
    let start = terms.len();
    write(terms);
    if is_plain && terms.len() - start <= MAX_TERM {
        terms.extend_from_slice(b"\",");
        return terms.len() - start - 2;
    }
    let term = shorten(&terms[start..]);
    terms.truncate(start - 1);
    json::push_quoted(terms, &term);
    terms.push(b',');
    term.len()
}

fn shorten(term: &[u8]) -> Vec<u8> {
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
        let exact = |path: &str, value: &str| {
            Self::Term(String::from_utf8_lossy(&shorten(format!("{path}={value}").as_bytes())).into())
        };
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
                    Some(address) if address == whole => exact(ADDRESS, &address.to_ascii_lowercase()),
                    _ => Self::Phrase(whole.into()),
                }
            }
        }
    }
}
