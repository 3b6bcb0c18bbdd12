//! Walks through JSON and checks it on the way.
//!
//! Every sink does this for every event. serde_json takes three times as long, and the libraries that use SIMD
//! nearly twice.

use std::borrow::Cow;
use std::mem::take;
use std::ops::Range;

use crate::strings::{Specials, push_start, unescape};

/// Where a scalar or a bracket lies in some JSON. The default is an empty string.
#[derive(Clone, Copy, Default)]
pub struct Token {
    start: u32,
    end: u32,
    /// What it is.
    pub kind: Kind,
}

impl Token {
    /// Where its text lies, which for a string is between the quotes.
    #[inline(always)]
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// A string's content, or anything else as it is written.
    #[inline(always)]
    pub fn text(self, json: &str) -> Cow<'_, str> {
        match self.kind {
            Kind::EscapedString => unescape(&json[self.span()]).into(),
            _ => json[self.span()].into(),
        }
    }

    /// Appends its text as it is written.
    #[inline(always)]
    pub fn push_written(self, json: &str, out: &mut Vec<u8>) {
        push_start(
            out,
            &json.as_bytes()[self.start as usize..],
            (self.end - self.start) as usize,
        );
    }
}

/// What a [`Token`] is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    /// A string with no backslash.
    #[default]
    PlainString,
    /// A string with a backslash.
    EscapedString,
    /// A number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// `null`.
    Null,
    /// The start of an object or array.
    Open,
    /// The end of one.
    Close,
}

/// Is told what a walk passes, in order.
pub trait Visitor {
    fn visit(&mut self, key: Token, value: Token);
}

impl Visitor for () {
    fn visit(&mut self, _: Token, _: Token) {}
}

/// A place in some text. Each method moves past what it names, or gives `None` if that is not there.
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    /// Has yielded every place before `at`, except those of white space between tokens.
    specials: Specials<'a>,
    /// How deep objects and arrays have nested.
    pub deepest: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        // Text that a token could not point into is taken for broken.
        let text = if u32::try_from(text.len()).is_ok() {
            text
        } else {
            &[]
        };
        Self {
            text,
            at: 0,
            specials: Specials::of(text),
            deepest: 0,
        }
    }

    /// The places that `step` moves past.
    #[inline(always)]
    pub fn passed(&mut self, step: impl FnOnce(&mut Self) -> Option<()>) -> Option<Range<usize>> {
        self.peek()?;
        let start = self.at;
        step(self)?;
        Some(start..self.at)
    }

    /// One whole value, however deep, which has this key.
    #[inline(always)]
    pub fn value(&mut self, mut key: Token, visitor: &mut impl Visitor) -> Option<()> {
        let mut closing = 0;
        let mut outer = Vec::new();
        loop {
            if closing == b'}' {
                key = self.key()?;
            }
            match self.peek()? {
                opening @ (b'{' | b'[') => {
                    self.at += 1;
                    visitor.visit(take(&mut key), self.token(self.at - 1, Kind::Open));
                    outer.push(closing);
                    self.deepest = self.deepest.max(outer.len());
                    // In ASCII, each closing bracket comes two after its opening one.
                    closing = opening + 2;
                    if self.peek()? != closing {
                        continue;
                    }
                }
                first => visitor.visit(take(&mut key), self.scalar(first)?),
            }
            loop {
                if closing == 0 {
                    return Some(());
                }
                if self.take(b',').is_some() {
                    break;
                }
                self.take(closing)?;
                visitor.visit(Token::default(), self.token(self.at - 1, Kind::Close));
                closing = outer.pop()?;
            }
        }
    }

    #[inline(always)]
    pub fn key(&mut self) -> Option<Token> {
        self.take(b'"')?;
        let key = self.rest_of_string()?;
        self.take(b':').map(|()| key)
    }

    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> Option<()> {
        (self.text.get(self.at) == Some(&byte) || self.peek()? == byte).then(|| self.at += 1)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn scalar(&mut self, first: u8) -> Option<Token> {
        if first == b'"' {
            self.at += 1;
            return self.rest_of_string();
        }
        let start = self.at;
        let onward = &self.text[self.at..];
        let (length, kind) = match onward {
            [b't', b'r', b'u', b'e', ..] => (4, Kind::Boolean),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Kind::Boolean),
            [b'n', b'u', b'l', b'l', ..] => (4, Kind::Null),
            _ => (onward.len() - after_number(onward)?.len(), Kind::Number),
        };
        self.at += length;
        Some(self.token(start, kind))
    }

    /// The token from `start` to here.
    #[inline(always)]
    fn token(&self, start: usize, kind: Kind) -> Token {
        Token {
            start: start as u32,
            end: self.at as u32,
            kind,
        }
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<Token> {
        let start = self.at;
        let mut kind = Kind::PlainString;
        while self.specials.next()? + 1 < start {}
        loop {
            let place = self.specials.next()?;
            match self.text.get(place..)? {
                [b'"', ..] => {
                    self.at = place + 1;
                    return Some(Token {
                        end: place as u32,
                        ..self.token(start, kind)
                    });
                }
                [b'\\', b'"' | b'\\', ..] => drop(self.specials.next()),
                [b'\\', b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => {}
                [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            kind = Kind::EscapedString;
        }
    }
}

#[inline(always)]
fn after_number(bytes: &[u8]) -> Option<&[u8]> {
    fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        (count > 0).then(|| &bytes[count..])
    }
    let unsigned = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let mut rest = unsigned
        .strip_prefix(b"0")
        .or_else(|| after_digits(unsigned))?;
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => {
            after_digits(exponent)
        }
        _ => Some(rest),
    }
}
