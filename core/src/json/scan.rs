//! Walks through JSON and checks it on the way.
//!
//! Every sink does this for every event, and the history once more to index it. serde_json takes three times as long,
//! and the libraries that use SIMD nearly twice.

use std::borrow::Cow;

use super::strings::{Specials, push_start, unescape};

/// A string, number, `true`, `false` or `null`.
#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    json: &'a str,
    /// Where its text lies, which for a string is between the quotes.
    start: usize,
    end: usize,
    /// What it is.
    pub kind: ScalarKind,
}

impl<'a> Scalar<'a> {
    /// A string's content, or any other scalar as it is written.
    #[inline(always)]
    pub fn text(self) -> Cow<'a, str> {
        match self.kind {
            ScalarKind::EscapedString => unescape(&self.json[self.start..self.end]).into(),
            _ => self.json[self.start..self.end].into(),
        }
    }

    /// Appends its [`text`](Self::text).
    #[inline(always)]
    pub fn push_to(self, out: &mut Vec<u8>) {
        match self.kind {
            ScalarKind::EscapedString => out.extend_from_slice(self.text().as_bytes()),
            _ => push_start(out, &self.json.as_bytes()[self.start..], self.end - self.start),
        }
    }
}

/// What a [`Scalar`] is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScalarKind {
    /// A string with no backslash.
    PlainString,
    /// A string with a backslash.
    EscapedString,
    /// A number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// `null`.
    Null,
}

/// Is told what a walk passes, in order.
#[allow(unused_variables)]
pub trait Visitor {
    /// An object or array begins.
    fn open(&mut self) {}
    /// A member of the innermost object begins.
    fn key(&mut self, key: Scalar) {}
    /// A value that holds no others.
    fn scalar(&mut self, scalar: Scalar) {}
    /// The innermost object or array ends.
    fn close(&mut self) {}
}

impl Visitor for () {}

/// A place in some text. Each method moves past what it names, or gives `None` if that is not there.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Has yielded every place before `at`, except those of white space between tokens.
    specials: Specials<'a>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, specials: Specials::of(text.as_bytes()) }
    }

    /// The text that `step` moves past.
    #[inline(always)]
    pub fn passed(&mut self, step: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        step(self)?;
        self.text.get(start..self.at)
    }

    /// One whole value, however deep.
    #[inline]
    pub fn value(&mut self, visitor: &mut impl Visitor) -> Option<()> {
        let (mut closing, mut outer) = (0, Vec::new());
        loop {
            if closing == b'}' {
                visitor.key(self.key()?);
            }
            match self.peek()? {
                opening @ (b'{' | b'[') => {
                    self.at += 1;
                    visitor.open();
                    outer.push(closing);
                    // In ASCII, each closing bracket comes two after its opening one.
                    closing = opening + 2;
                    if self.peek()? != closing {
                        continue;
                    }
                }
                first => visitor.scalar(self.scalar(first)?),
            }
            loop {
                if closing == 0 {
                    return Some(());
                }
                if self.take(b',').is_some() {
                    break;
                }
                self.take(closing)?;
                visitor.close();
                closing = outer.pop()?;
            }
        }
    }

    #[inline(always)]
    pub fn key(&mut self) -> Option<Scalar<'a>> {
        self.take(b'"')?;
        let key = self.rest_of_string()?;
        self.take(b':').map(|()| key)
    }

    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> Option<()> {
        (self.text.as_bytes().get(self.at) == Some(&byte) || self.peek()? == byte).then(|| self.at += 1)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn scalar(&mut self, first: u8) -> Option<Scalar<'a>> {
        if first == b'"' {
            self.at += 1;
            return self.rest_of_string();
        }
        let (start, onward) = (self.at, &self.text.as_bytes()[self.at..]);
        let (length, kind) = match onward {
            [b't', b'r', b'u', b'e', ..] => (4, ScalarKind::Boolean),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, ScalarKind::Boolean),
            [b'n', b'u', b'l', b'l', ..] => (4, ScalarKind::Null),
            _ => (onward.len() - after_number(onward)?.len(), ScalarKind::Number),
        };
        self.at += length;
        Some(Scalar { json: self.text, start, end: self.at, kind })
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<Scalar<'a>> {
        let (start, mut kind) = (self.at, ScalarKind::PlainString);
        while self.specials.next()? + 1 < start {}
        loop {
            let place = self.specials.next()?;
            match self.text.as_bytes().get(place..)? {
                [b'"', ..] => {
                    self.at = place + 1;
                    return Some(Scalar { json: self.text, start, end: place, kind });
                }
                [b'\\', b'"' | b'\\', ..] => drop(self.specials.next()),
                [b'\\', b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => {}
                [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            kind = ScalarKind::EscapedString;
        }
    }
}

#[inline(always)]
fn after_number(bytes: &[u8]) -> Option<&[u8]> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let unsigned = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => after_digits(exponent),
        _ => Some(rest),
    }
}
