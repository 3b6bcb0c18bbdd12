//! Reads an entry's terms and words off its outline.

use std::borrow::Cow;

use eventfan_core::store::{Entry, MAX_PATH};
use eventfan_json as json;
use eventfan_json::Kind::{Boolean, Close, EscapedString, Null, Open};
use eventfan_json::Node;

use crate::terms::{ACTIVITY, ADDRESS, CASE, MAX_TERM, term};
use crate::words::{addresses, fold, push_words};

/// Bytes of terms for one event's data, and as many for its attributes. Values beyond are found by their words only.
const MAX_TERMS: usize = 4 << 20;

/// Is shown each value but null, while there is room for terms: its path in two parts, and its text.
pub type See<'a> = &'a mut dyn FnMut([&str; 2], &str);

/// Keeps its buffers between entries.
#[derive(Default)]
pub struct Analyzer {
    path: Path,
    words: Vec<u8>,
}

/// How the paths in the innermost object or array begin.
#[derive(Default)]
struct Path {
    /// What follows the path here lets it be copied as a whole block.
    padded: String,
    length: usize,
    /// Its length outside each open bracket.
    outer: Vec<usize>,
}

/// What is known of the event's member that a value is in.
#[derive(Default)]
struct TopMember {
    is_data: bool,
    has_words: bool,
    has_terms: bool,
    has_escaped_keys: bool,
}

impl Analyzer {
    /// Appends the entry's terms as a JSON array, and gives its words, in which JSON has nothing to escape.
    pub fn analyze(
        &mut self,
        entry: &Entry,
        terms: &mut Vec<u8>,
        see: Option<See>,
    ) -> Cow<'_, str> {
        self.words.clear();
        terms.push(b'[');
        self.read(entry.event.json(), &entry.event.outline(), terms, see);
        push_term(
            terms,
            &[ACTIVITY],
            if entry.is_activity { "true" } else { "false" },
        );
        if let Some(case) = &entry.case {
            push_term(terms, &[CASE], case);
            push_words(&mut self.words, case);
        }
        let words =
            fold(simdutf8::basic::from_utf8(&self.words).expect("words are whole characters"));
        for address in addresses(&words) {
            push_term(terms, &[ADDRESS], &address.to_ascii_lowercase());
        }
        terms.pop();
        terms.push(b']');
        words
    }

    fn read(&mut self, json: &str, outline: &[Node], terms: &mut Vec<u8>, mut see: Option<See>) {
        let Self { path, words } = self;
        // Bytes left for terms. The attributes have their own, so that no amount of data crowds them out.
        let mut member = TopMember::default();
        let mut rooms = [MAX_TERMS; 2];
        for &Node { key, value } in outline {
            if path.outer.is_empty() {
                member = TopMember::named(&key.text(json));
            }
            member.has_escaped_keys |= key.kind == EscapedString;
            let is_word = match value.kind {
                Open => {
                    path.enter(&key.text(json), json.as_bytes()[value.span().start] == b'{');
                    continue;
                }
                Close => {
                    path.leave();
                    continue;
                }
                kind => member.has_words && !matches!(kind, Null | Boolean),
            };
            let room = &mut rooms[usize::from(member.is_data)];
            let has_term = member.has_terms && *room > 0;
            if let Some(see) = see.as_mut().filter(|_| has_term && value.kind != Null) {
                see([path.text(), &key.text(json)], &value.text(json));
            }
            let written = path.length + key.span().len() + 1 + value.span().len();
            if member.has_escaped_keys || value.kind == EscapedString || written > MAX_TERM {
                let key = key.text(json);
                let text = value.text(json);
                if is_word {
                    push_words(words, &text);
                }
                if has_term && path.length + key.len() <= MAX_PATH {
                    *room = room.saturating_sub(push_term(terms, &[path.text(), &key], &text));
                }
                continue;
            }
            // There is nothing to escape or shorten, so the parts are copied as they are written.
            if is_word {
                value.push_written(json, words);
                words.push(b' ');
            }
            if has_term {
                terms.push(b'"');
                json::push_start(terms, path.padded.as_bytes(), path.length);
                key.push_written(json, terms);
                terms.push(b'=');
                value.push_written(json, terms);
                terms.extend_from_slice(b"\",");
                *room = room.saturating_sub(written);
            }
        }
    }
}

impl Path {
    fn text(&self) -> &str {
        &self.padded[..self.length]
    }

    #[inline(always)]
    fn enter(&mut self, key: &str, is_object: bool) {
        self.outer.push(self.length);
        self.padded.truncate(self.length);
        self.padded.push_str(key);
        self.length = self.padded.len() + usize::from(is_object);
        // The first dot belongs to an object's path, and the rest are padding.
        self.padded.push_str("................................");
    }

    fn leave(&mut self) {
        self.length = self.outer.pop().unwrap_or_default();
    }
}

impl TopMember {
    fn named(name: &str) -> Self {
        Self {
            is_data: name == "data",
            has_words: !matches!(
                name,
                "specversion" | "time" | "datacontenttype" | "data_base64"
            ),
            has_terms: !name.starts_with('#'),
            has_escaped_keys: false,
        }
    }
}

/// Adds a term as a JSON string, with a comma, and gives its length.
fn push_term(terms: &mut Vec<u8>, path: &[&str], value: &str) -> usize {
    let term = term(path, value);
    json::push_quoted(terms, &term);
    terms.push(b',');
    term.len()
}
