//! A dead letter, and its form in Kafka: JSON, keyed by its id.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use eventfan_core::activity::Activity;
use eventfan_core::{DeliveryId, Event, Position};
use eventfan_decode::Record;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::pieces;
use super::pieces::PIECE_BYTES;

/// The format of a letter that is one Kafka record.
const VERSION: u32 = 1;
/// The format of a letter whose record lies in [`pieces`]. There is no later one.
const VERSION_IN_PIECES: u32 = 2;

/// A longer value is four times past the limit of an event, and is not copied.
const MAX_VALUE: usize = 32 << 20;
/// Keys that differ only after this many bytes count as one.
const LONGEST_KEY: usize = 1024;

/// A delivery that was refused, or a record that could not be read. `R` is what is kept of the record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeadLetter<R = Original> {
    pub version: u32,
    /// The delivery's id. For an unreadable record, a hash of its position.
    pub id: String,
    /// When it was refused.
    pub time: DateTime<Utc>,
    /// Why, in the receiver's own words.
    pub cause: String,
    /// An unreadable record has none.
    #[serde(flatten)]
    pub delivery: Option<Refused>,
    pub position: Position,
    pub record: R,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pieces: Option<usize>,
    /// The id of those pieces, if other letters share them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refused {
    pub sink: String,
    pub route: String,
    pub recipient: Option<String>,
    pub attempts: u32,
    pub case: Option<String>,
    /// The event's. What release 0.1 stored has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub event: EventName,
}

impl Refused {
    /// Makes it fit one Kafka record. A producer can make these as long as it likes, and the event has them whole.
    pub fn shorten(&mut self) {
        const LONGEST_NAME: usize = 16 << 10;
        let EventName { source, id, ty } = &mut self.event;
        for name in [source, id, ty]
            .into_iter()
            .chain(&mut self.case)
            .chain(&mut self.subject)
            .chain(&mut self.recipient)
        {
            name.truncate(name.floor_char_boundary(LONGEST_NAME));
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventName<T = String> {
    pub source: T,
    pub id: T,
    #[serde(rename = "type")]
    pub ty: T,
}

impl<'a, T: From<&'a str>> EventName<T> {
    pub fn of(event: &'a Event) -> Self {
        Self {
            source: event.source().into(),
            id: event.id().into(),
            ty: event.ty().into(),
        }
    }
}

/// The record as it came. Of a batch, it holds only the elements that the letter is about.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Original {
    pub key: Option<Blob>,
    pub headers: Vec<(String, Option<Blob>)>,
    pub value: Option<Blob>,
}

/// Stands for a record that was passed over, which saves most of a letter's memory and time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Omitted {}

/// Of a record, what decides its order.
#[derive(Deserialize)]
pub struct KeyOnly {
    key: Option<Blob>,
}

/// Bytes, written as a string if they are plain text, and otherwise as `{"base64": "..."}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "WrittenBlob", into = "WrittenBlob")]
pub struct Blob(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum WrittenBlob {
    Text(String),
    Binary { base64: String },
}

impl From<Blob> for WrittenBlob {
    fn from(Blob(bytes): Blob) -> Self {
        // JSON would spend six bytes on each control character.
        match str::from_utf8(&bytes).ok().filter(|text| {
            text.chars()
                .all(|c| !c.is_control() || c.is_ascii_whitespace())
        }) {
            Some(text) => Self::Text(text.into()),
            None => Self::Binary {
                base64: BASE64.encode(bytes),
            },
        }
    }
}

impl TryFrom<WrittenBlob> for Blob {
    type Error = base64::DecodeError;

    fn try_from(written: WrittenBlob) -> Result<Self, Self::Error> {
        match written {
            WrittenBlob::Text(text) => Ok(Self(text.into())),
            WrittenBlob::Binary { base64 } => BASE64.decode(base64).map(Self),
        }
    }
}

impl Original {
    /// The record, to decode or publish again.
    pub fn as_record<'a>(&'a self, topic: &'a str) -> Record<'a> {
        fn bytes(blob: &Option<Blob>) -> Option<&[u8]> {
            blob.as_ref().map(|blob| &blob.0[..])
        }
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), bytes(value)));
        Record {
            topic,
            key: bytes(&self.key),
            headers: headers.collect(),
            value: bytes(&self.value),
        }
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        let values = self.headers.iter().map(|(_, value)| value);
        let blobs = [&self.key, &self.value].into_iter().chain(values).flatten();
        blobs.map(|blob| blob.0.len()).sum::<usize>() + 1024
    }

    /// As the [`pieces`] with this id.
    pub fn in_pieces(&self, id: &str) -> Vec<Stored> {
        let piece = |(number, piece): (usize, &[u8])| Stored {
            key: pieces::key(id, number),
            value: piece.into(),
        };
        to_json(self)
            .chunks(PIECE_BYTES)
            .enumerate()
            .map(piece)
            .collect()
    }

    pub fn of(record: &Record) -> Self {
        let blob = |bytes: Option<&[u8]>| bytes.map(|bytes| Blob(bytes.into()));
        Self {
            key: blob(record.key),
            headers: record
                .headers
                .iter()
                .map(|(name, value)| ((*name).into(), blob(*value)))
                .collect(),
            value: blob(record.value),
        }
    }
}

impl<R> DeadLetter<R> {
    pub fn parse(value: &[u8]) -> Result<Self>
    where
        R: DeserializeOwned,
    {
        let letter: Self = serde_json::from_slice(value).context("it is not a dead letter")?;
        ensure!(
            letter.version <= VERSION_IN_PIECES,
            "it has format {}, which needs a later eventfan",
            letter.version
        );
        Ok(letter)
    }

    pub fn with_record<T>(self, record: T) -> DeadLetter<T> {
        let Self {
            version,
            id,
            time,
            cause,
            delivery,
            position,
            pieces,
            copy,
            ..
        } = self;
        DeadLetter {
            version,
            id,
            time,
            cause,
            delivery,
            position,
            record,
            pieces,
            copy,
        }
    }

    pub fn without_record(self) -> DeadLetter<Omitted> {
        self.with_record(Omitted {})
    }

    /// The keys of the pieces that hold its record, if it does not hold that itself.
    pub fn piece_keys(&self) -> impl Iterator<Item = String> {
        let id = self.copy.as_ref().unwrap_or(&self.id);
        (0..self.pieces.unwrap_or(0)).map(|number| pieces::key(id, number))
    }

    /// The keys of the Kafka records that are its own, in the order in which to clear them.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        let own_pieces = self.piece_keys().filter(|_| self.copy.is_none());
        std::iter::once(self.id.clone()).chain(own_pieces)
    }
}

impl DeadLetter<Omitted> {
    /// The letter of a delivery that a route called for.
    pub fn refused(
        id: String,
        time: DateTime<Utc>,
        position: Position,
        refused: Refused,
        cause: &str,
    ) -> Self {
        Self {
            version: VERSION,
            id,
            time,
            cause: cause.into(),
            delivery: Some(refused),
            position,
            record: Omitted {},
            pieces: None,
            copy: None,
        }
    }

    /// The letter as a Kafka record that follows this many pieces: its own, or those of a shared `copy`.
    /// It keeps the record's `key`, so that its [lane](DeadLetter::lane) is known without the pieces.
    pub fn stored_beside(self, copy: Option<String>, pieces: usize, key: Option<&[u8]>) -> Stored {
        let record = Original {
            key: key.map(|key| Blob(start_of(key).into())),
            ..Original::default()
        };
        let mut letter = DeadLetter {
            version: VERSION_IN_PIECES,
            pieces: Some(pieces),
            copy,
            ..self.with_record(record)
        };
        letter.delivery.iter_mut().for_each(Refused::shorten);
        letter.stored()
    }
}

impl DeadLetter<KeyOnly> {
    /// A hash of its partition and its case or key. A sink gets the deliveries of one lane in order.
    pub fn lane(&self) -> Option<u64> {
        let case = self.delivery.as_ref()?.case.as_deref();
        let record_key = self.record.key.as_ref().map(|key| &key.0[..]);
        let key = case.map(str::as_bytes).or(record_key)?;
        let topic = xxh3_64(self.position.topic.as_bytes());
        let partition = topic.wrapping_add_signed(self.position.partition.into());
        Some(xxh3_64_with_seed(start_of(key), partition))
    }
}

impl DeadLetter {
    /// `part` stands in for the value of a batch whose other elements were readable.
    pub fn unreadable(
        record: &Record,
        part: Option<String>,
        position: Position,
        mut cause: String,
    ) -> Self {
        let mut record = Record {
            value: part.as_deref().map(str::as_bytes).or(record.value),
            ..record.clone()
        };
        if record
            .value
            .take_if(|value| value.len() > MAX_VALUE)
            .is_some()
        {
            cause += "; it is too large to copy, so read it at its position";
        }
        // The timestamp tells a recreated topic's record from its predecessor.
        let id = DeliveryId::hash(&[
            &position.to_string(),
            &position.timestamp.unwrap_or_default().to_rfc3339(),
        ]);
        Self {
            version: VERSION,
            id: id.to_string(),
            time: Utc::now(),
            cause,
            delivery: None,
            position,
            record: Original::of(&record),
            pieces: None,
            copy: None,
        }
    }

    /// Tells the history of an unreadable record. It is the same on every worker, so it is stored once.
    pub fn notice(&self, name: &str) -> Event {
        let data =
            json!({ "cause": self.cause, "position": self.position, "dead_letter": self.id });
        let time = self.position.timestamp.unwrap_or_default();
        Activity {
            kind: "record.unreadable",
            id: self.id.clone(),
            time,
            case: None,
            data,
        }
        .into_event(name)
    }

    /// The record, to decode or publish again.
    pub fn as_record(&self) -> Record<'_> {
        self.record.as_record(&self.position.topic)
    }

    /// The letter as one Kafka record.
    pub fn stored(&self) -> Stored {
        Stored {
            key: self.id.clone(),
            value: to_json(self),
        }
    }
}

/// A record of the dead-letter topic.
pub struct Stored {
    pub key: String,
    pub value: Vec<u8>,
}

fn start_of(key: &[u8]) -> &[u8] {
    &key[..key.len().min(LONGEST_KEY)]
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a dead letter is always JSON")
}
