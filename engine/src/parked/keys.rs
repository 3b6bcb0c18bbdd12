//! The keys of the topic of parked deliveries: `<sink>/<topic>/<partition>/<offset>/<name>`.

use std::fmt;

use eventfan_core::Position;

use crate::partition::Partition;

/// What a row is, among those of one record and sink.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Name {
    /// `d<mark>`: a delivery.
    Delivery(u64),
    /// `e<copy>.<number>.<count>`: a piece of an event's copy, which all its deliveries share.
    Piece {
        copy: u64,
        number: usize,
        count: usize,
    },
    /// `o<mark>`: what an operator wants done with that delivery.
    Order(u64),
}

impl Name {
    pub(super) const DELIVERIES: &str = "d";
    pub(super) const PIECES: &str = "e";

    pub(super) fn pieces_of(copy: u64) -> String {
        format!("e{copy:016x}.")
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (kind, rest) = name.split_at_checked(1)?;
        let mut parts = rest.split('.');
        let hash = hex(parts.next()?)?;
        match kind {
            "d" => Some(Self::Delivery(hash)),
            "o" => Some(Self::Order(hash)),
            "e" => Some(Self::Piece {
                copy: hash,
                number: parts.next()?.parse().ok()?,
                count: parts.next()?.parse().ok()?,
            }),
            _ => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivery(mark) => write!(f, "d{mark:016x}"),
            Self::Order(mark) => write!(f, "o{mark:016x}"),
            Self::Piece {
                copy,
                number,
                count,
            } => write!(f, "{}{number:04}.{count}", Self::pieces_of(*copy)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RowKey<'a> {
    pub sink: &'a str,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub name: Name,
}

impl<'a> RowKey<'a> {
    pub fn new(sink: &'a str, position: &'a Position, name: Name) -> Self {
        Self {
            sink,
            topic: &position.topic,
            partition: position.partition,
            offset: position.offset,
            name,
        }
    }

    /// Neither a sink's name nor a topic's can hold a slash.
    pub fn parse(key: &'a [u8]) -> Option<Self> {
        let mut parts = str::from_utf8(key).ok()?.split('/');
        Some(Self {
            sink: parts.next()?,
            topic: parts.next()?,
            partition: parts.next()?.parse().ok()?,
            offset: parts.next()?.parse().ok()?,
            name: Name::parse(parts.next()?)?,
        })
    }

    pub fn input_partition(&self) -> Partition {
        Partition {
            topic: self.topic.into(),
            number: self.partition,
        }
    }
}

impl fmt::Display for RowKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            sink,
            topic,
            partition,
            offset,
            name,
        } = self;
        write!(f, "{sink}/{topic}/{partition}/{offset}/{name}")
    }
}
