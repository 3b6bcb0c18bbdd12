//! HTTP/1.1 on one stream. hyper's client passes each request and answer through channels, which costs a webhook
//! more than signing it does, so this uses hyper's parser directly.

mod head;
mod wire;

use bytes::{Buf, Bytes};
use httparse::Status;
use hyper::http::response::Parts;
use hyper::{Method, StatusCode};

use self::head::{MAX_HEADERS, Rest};
use self::wire::Wire;
use crate::connection::Outgoing;
use crate::dial::{Dialer, Fault, Stream};

/// The most bytes in a head, in the line before a chunk, and in trailers.
const MAX_HEAD: usize = 64 << 10;
const CLOSED: &str = "the connection closed before the answer was complete";

pub struct Http1 {
    wire: Wire,
    rest: Rest,
    keeps_alive: bool,
}

impl Http1 {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { wire: Wire::new(stream), rest: Rest::Bytes(0), keeps_alive: true }
    }

    /// Whether the last exchange left it fit for another.
    pub fn is_reusable(&self) -> bool {
        self.keeps_alive && self.has_ended() && self.wire.is_clear()
    }

    pub fn is_ready(&mut self) -> bool {
        self.wire.is_ready()
    }

    /// Whether the answer's body has been read, or there is none.
    pub fn has_ended(&self) -> bool {
        self.rest == Rest::Bytes(0)
    }

    /// Sends a request, and gives the head of its answer.
    pub async fn send(&mut self, request: &Outgoing, dialer: &Dialer) -> Result<Parts, Fault> {
        self.wire.queue(head_of(request, dialer), request.body());
        let mut head = self.parse(head::parse).await?;
        while head.status.is_informational() {
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                self.keeps_alive = false;
                return Ok(head);
            }
            head = self.parse(head::parse).await?;
        }
        self.rest = head::body_after(&head, request.method())?;
        self.keeps_alive = self.rest != Rest::UntilClosed
            && head::keeps_alive(head.version, &head.headers)
            && head::keeps_alive(request.version(), request.headers());
        Ok(head)
    }

    /// The next piece of the answer's body.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            match &mut self.rest {
                Rest::Bytes(0) => return Ok(None),
                Rest::Chunk(0) => self.rest = self.parse(end_of_chunk).await?,
                Rest::Chunks => {
                    self.rest = match self.parse(chunk_size).await? {
                        0 => self.parse(trailers).await?,
                        size => Rest::Chunk(size),
                    }
                }
                rest if self.wire.received.is_empty() => match self.wire.receive().await? {
                    true => {}
                    false if *rest == Rest::UntilClosed => *rest = Rest::Bytes(0),
                    false => return Err(CLOSED.into()),
                },
                Rest::UntilClosed => return Ok(Some(self.wire.received.split().freeze())),
                Rest::Bytes(left) | Rest::Chunk(left) => {
                    let length = (*left).min(self.wire.received.len() as u64);
                    *left -= length;
                    return Ok(Some(self.wire.received.split_to(length as usize).freeze()));
                }
            }
        }
    }

    /// Sends what is left of the request, for a server that answered before it had read all.
    pub async fn finish_sending(&mut self) {
        self.wire.finish_sending().await;
    }

    /// Receives until the parser has enough, and drops what it has read.
    async fn parse<T>(&mut self, parser: fn(&[u8]) -> Parsed<T>) -> Result<T, Fault> {
        loop {
            if !self.wire.received.is_empty()
                && let Status::Complete((length, parsed)) = parser(&self.wire.received)?
            {
                self.wire.received.advance(length);
                return Ok(parsed);
            }
            if self.wire.received.len() > MAX_HEAD {
                return Err(format!("the answer has headers, or a chunk's, of over {MAX_HEAD} bytes").into());
            }
            if !self.wire.receive().await? {
                return Err(CLOSED.into());
            }
        }
    }
}

/// The types of the parts vouch that none holds a line break.
fn head_of(request: &Outgoing, dialer: &Dialer) -> Vec<u8> {
    let (method, length) = (request.method(), request.body().len());
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let origin = if dialer.is_forwarded() { &dialer.origin } else { "" };
    let mut head = Vec::with_capacity(2048);
    for part in [method.as_str(), " ", origin, target, " HTTP/1.1\r\nhost: ", dialer.host(), "\r\n"] {
        head.extend_from_slice(part.as_bytes());
    }
    let mut digits = itoa::Buffer::new();
    let has_length = length > 0 || matches!(*method, Method::POST | Method::PUT | Method::PATCH);
    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    for (name, value) in headers.chain(has_length.then(|| ("content-length", digits.format(length).as_bytes()))) {
        [name.as_bytes(), b": ", value, b"\r\n"].into_iter().for_each(|part| head.extend_from_slice(part));
    }
    head.extend_from_slice(b"\r\n");
    head
}

/// How many bytes were read, and what they say.
type Parsed<T> = Result<Status<(usize, T)>, Fault>;

fn chunk_size(bytes: &[u8]) -> Parsed<u64> {
    // httparse would take a missing size for the last chunk's, and read on past a bare line feed.
    match httparse::parse_chunk_size(bytes).ok().filter(|_| bytes.first().is_some_and(u8::is_ascii_hexdigit)) {
        Some(Status::Complete((length, _))) if bytes[..length - 1].contains(&b'\n') => {
            Err("the line before a chunk does not end in CRLF".into())
        }
        size => size.ok_or_else(|| "a chunk's size is not a number".into()),
    }
}

fn end_of_chunk(bytes: &[u8]) -> Parsed<Rest> {
    match bytes {
        [b'\r'] => Ok(Status::Partial),
        [b'\r', b'\n', ..] => Ok(Status::Complete((2, Rest::Chunks))),
        _ => Err("a chunk is longer than it says".into()),
    }
}

fn trailers(bytes: &[u8]) -> Parsed<Rest> {
    Ok(match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MAX_HEADERS])? {
        Status::Complete((length, _)) => Status::Complete((length, Rest::Bytes(0))),
        Status::Partial => Status::Partial,
    })
}
