//! A JSON object that has been checked, and what was noted on the way through it.

use std::borrow::Cow;

use serde::de::{Error, IgnoredAny};

use crate::scan::{Scanner, Token, Visitor};

/// An outline usually takes twice the memory of its text, and at worst 24 times.
const MAX_OUTLINED: usize = 64 << 10;

/// An object's member: its name, and its value as JSON text.
pub type Member<'a> = (Cow<'a, str>, &'a str);

/// How much to note of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Its members.
    Members,
    /// Its outline too, unless it is large. That spares the history a second walk.
    Outline,
}

/// A JSON object.
pub struct Object<'a> {
    /// Its text.
    pub text: &'a str,
    /// Its members, in order.
    pub members: Vec<Member<'a>>,
    /// Its outline, if that was asked for.
    pub outline: Option<Vec<Node>>,
    depth: usize,
}

/// A line of an object's outline: a scalar or a bracket, at any depth inside it.
#[derive(Clone, Copy)]
pub struct Node {
    /// Its key, which is empty for a closing bracket and for an array's element.
    pub key: Token,
    /// The scalar or bracket.
    pub value: Token,
}

impl Visitor for Vec<Node> {
    #[inline(always)]
    fn visit(&mut self, key: Token, value: Token) {
        self.push(Node { key, value });
    }
}

impl<'a> Object<'a> {
    /// Checks the text, and notes what it holds.
    pub fn read(text: &'a str, detail: Detail) -> serde_json::Result<Self> {
        let is_outlined = detail == Detail::Outline && text.len() <= MAX_OUTLINED;
        if is_outlined {
            Self::outlined(text)
        } else {
            Self::walk(text, &mut ())
        }
        .ok_or_else(|| fault_in(text))
    }

    /// Reads an object with its outline, however large it is.
    pub fn outlined(text: &'a str) -> Option<Self> {
        let mut outline = Vec::with_capacity((text.len() / 10).min(256));
        Self::walk(text, &mut outline).map(|object| Self {
            outline: Some(outline),
            ..object
        })
    }

    /// Its members, in order.
    pub fn members(&self) -> &[Member<'a>] {
        &self.members
    }

    /// How deep objects and arrays nest in it, counting itself.
    pub fn depth(&self) -> usize {
        self.depth
    }

    fn walk(text: &'a str, visitor: &mut impl Visitor) -> Option<Self> {
        let mut scanner = Scanner::new(text.as_bytes());
        let mut members = Vec::with_capacity(12);
        scanner.take(b'{')?;
        while scanner.take(b'}').is_none() {
            if !members.is_empty() {
                scanner.take(b',')?;
            }
            let key = scanner.key()?;
            let value = scanner.passed(
                #[inline(always)]
                |scanner| scanner.value(key, visitor),
            )?;
            members.push((key.text(text), &text[value]));
        }
        scanner.peek().is_none().then_some(Self {
            text,
            members,
            outline: None,
            depth: scanner.deepest + 1,
        })
    }
}

/// serde_json names the cause and the place.
pub fn fault_in(text: &str) -> serde_json::Error {
    serde_json::from_str::<IgnoredAny>(text)
        .err()
        .unwrap_or_else(|| Error::custom("expected a JSON object"))
}
