//! Shop events, each drawn from its own number, so that every contender gets the same ones.

use chrono::{SecondsFormat, Utc};
use fastrand::Rng;
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

/// Stands before an event's number in its data, where a receiver finds it in any format.
pub const MARK: &str = "REF-";
/// How many digits that number has.
pub const DIGITS: usize = 9;

pub const ALL: &str = "com.example.#";
/// 10% of the events.
pub const SHIPPED: &str = "com.example.order.shipped";
/// 1% of the events.
pub const INVOICED: &str = "com.example.invoice.issued";
/// 1% of the events.
pub const TRANSACTED: &str = "com.example.transaction.created";
/// The last event of each partition in every [`BATCH`], which shows how far a consumer has read.
pub const CLOSED: &str = "com.example.batch.closed";
pub const BATCH: u64 = 10_000;

pub const AREAS: u64 = 100;

const TYPES: [&str; 20] = [
    CLOSED,
    INVOICED,
    TRANSACTED,
    SHIPPED,
    "com.example.order.placed",
    "com.example.order.paid",
    "com.example.order.packed",
    "com.example.order.delivered",
    "com.example.order.cancelled",
    "com.example.cart.changed",
    "com.example.cart.abandoned",
    "com.example.refund.requested",
    "com.example.refund.granted",
    "com.example.return.announced",
    "com.example.return.received",
    "com.example.review.posted",
    "com.example.stock.reserved",
    "com.example.stock.released",
    "com.example.payment.authorised",
    "com.example.payment.declined",
];

const FIRST_NAMES: [&str; 8] = [
    "José", "Mira", "Jürgen", "Priya", "Sam", "Zoë", "Wei", "Amara",
];
const SURNAMES: [&str; 8] = [
    "Müller",
    "Nair",
    "Okafor",
    "García",
    "O'Brien",
    "Chen",
    "Nowak",
    "Lindqvist",
];
const CITIES: [&str; 6] = ["Köln", "Lyon", "São Paulo", "Leeds", "Pune", "Kraków"];
const STATES: [&str; 5] = ["open", "paid", "packed", "shipped", "held"];
const QUALITIES: [&str; 8] = [
    "Red", "Large", "Woollen", "Folding", "Oak", "Travel", "Steel", "Linen",
];
const GOODS: [&str; 8] = [
    "kettle",
    "lamp",
    "scarf",
    "chair",
    "12\\\" pan",
    "notebook",
    "tent",
    "salt & pepper set",
];

/// How an event is written to Kafka.
#[derive(Clone, Copy)]
pub enum Form {
    Structured,
    Binary,
    Debezium,
}

/// The shape of a topic and its events.
#[derive(Clone, Copy)]
pub struct Feed {
    pub partitions: u64,
    pub keys: u64,
    /// The mean size of a structured event.
    pub bytes: usize,
    pub form: Form,
    /// Each type ends in one of [`AREAS`] further words, such as `area7`.
    pub has_areas: bool,
    /// Batches are compressed, and eventfan reads them over TLS.
    pub is_zstd_over_tls: bool,
}

pub struct Record {
    pub partition: i32,
    pub key: String,
    pub headers: OwnedHeaders,
    pub value: String,
}

impl Feed {
    pub const USUAL: Self = Self {
        partitions: 6,
        keys: 10_000,
        bytes: 1000,
        form: Form::Structured,
        has_areas: false,
        is_zstd_over_tls: false,
    };

    pub fn kind(&self, number: u64) -> &'static str {
        match number % 100 {
            _ if number % BATCH >= BATCH - self.partitions => CLOSED,
            0 => INVOICED,
            1 => TRANSACTED,
            2..12 => SHIPPED,
            other => TYPES[4 + other as usize % 16],
        }
    }

    pub fn key(&self, number: u64) -> u64 {
        match self.kind(number) {
            CLOSED => self.keys + number % self.partitions,
            _ => Rng::with_seed(number).u64(..self.keys),
        }
    }

    /// How many of the first `events` a route for `pattern` takes.
    pub fn matching(&self, pattern: &str, events: u64) -> u64 {
        (0..events)
            .filter(|&number| self.matches(pattern, number))
            .count() as u64
    }

    pub fn matches(&self, pattern: &str, number: u64) -> bool {
        pattern == ALL || pattern == self.kind(number)
    }

    pub fn record(&self, number: u64) -> Record {
        let mut kind = self.kind(number).to_owned();
        if self.has_areas {
            kind += &format!(".area{}", Rng::with_seed(number + 1).u64(..AREAS));
        }
        let key = self.key(number);
        let data = self.data(number);
        let now = Utc::now();
        let id = number.to_string();
        let subject = format!("c/{key}");
        let time = now.to_rfc3339_opts(SecondsFormat::Millis, true);
        let attributes = [
            ("ce_specversion", "1.0"),
            ("ce_id", &id),
            ("ce_source", "/shop"),
            ("ce_type", &kind),
            ("ce_subject", &subject),
            ("ce_time", &time),
            ("content-type", "application/json"),
        ];
        let (headers, value): (&[_], _) = match self.form {
            Form::Binary => (&attributes, data),
            Form::Structured => (
                &[("content-type", "application/cloudevents+json")],
                format!(
                    r#"{{"specversion":"1.0","id":"{id}","source":"/shop","type":"{kind}","subject":"{subject}","time":"{time}","data":{data}}}"#
                ),
            ),
            Form::Debezium => {
                let row = json!({ "id": number, "event_version": 1, "payload": data, "source": "/shop",
                    "subject": subject, "time": now.timestamp_micros(), "type": kind });
                let source = json!({ "connector": "postgresql", "db": "shop", "schema": "public", "table": "outbox" });
                (
                    &[],
                    json!({ "before": null, "after": row, "source": source, "op": "c" })
                        .to_string(),
                )
            }
        };
        let add = |headers: OwnedHeaders, &(key, value): &(&str, &str)| {
            headers.insert(Header {
                key,
                value: Some(value),
            })
        };
        Record {
            partition: (key % self.partitions) as i32,
            key: if kind == CLOSED {
                format!("{CLOSED}-{key}")
            } else {
                subject.clone()
            },
            headers: headers.iter().fold(OwnedHeaders::new(), add),
            value,
        }
    }

    fn data(&self, number: u64) -> String {
        const ENVELOPE: usize = 180;
        let mut rng = Rng::with_seed(!number);
        let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
        let status = pick(&STATES);
        let first = pick(&FIRST_NAMES);
        let surname = pick(&SURNAMES);
        let city = pick(&CITIES);
        let mut data = format!(r#"{{"ref":"{MARK}{number:0DIGITS$}","status":"{status}""#);
        if self.bytes < 2 * ENVELOPE {
            return data + "}";
        }
        let customer = self.key(number);
        let house = rng.u8(1..);
        let vip = rng.bool();
        data += &format!(
            r#","customer":{{"id":{customer},"name":"{first} {surname}","email":"customer{customer}@example.com","street":"{house} Mill Lane","city":"{city}","vip":{vip}}},"coupon":null,"items":["#
        );
        let size = rng.usize(self.bytes * 3 / 4..self.bytes * 5 / 4) - ENVELOPE;
        while data.len() < size {
            let quality = QUALITIES[rng.usize(..QUALITIES.len())];
            let good = GOODS[rng.usize(..GOODS.len())];
            let sku = rng.u32(..100_000);
            let quantity = rng.u8(1..9);
            let euros = rng.u16(1..400);
            let cents = rng.u8(10..100);
            data += &format!(
                r#"{{"sku":"SKU{sku:05}","title":"{quality} {good}","quantity":{quantity},"price":{euros}.{cents}}},"#
            );
        }
        data.pop();
        data + "]}"
    }
}
