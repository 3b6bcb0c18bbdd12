//! The head of an HTTP/1 answer, and what it says about the body, by RFC 9112.

use std::mem::MaybeUninit;

use httparse::{ParserConfig, Status};
use hyper::header::{AsHeaderName, CONNECTION, CONTENT_LENGTH, HeaderName, TRANSFER_ENCODING};
use hyper::http::response::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode, Version};

use super::Parsed;
use crate::dial::Fault;

pub const MAX_HEADERS: usize = 100;

/// What is left of a body.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Bytes(u64),
    /// These bytes of a chunk, and more chunks.
    Chunk(u64),
    /// The size of a chunk comes next.
    Chunks,
    UntilClosed,
}

/// The head that `bytes` begin with, and its length.
pub fn parse(bytes: &[u8]) -> Parsed<Parts> {
    let (mut parsed, mut room) = (httparse::Response::new(&mut []), [MaybeUninit::uninit(); MAX_HEADERS]);
    let outcome = ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, bytes, &mut room)?;
    let Status::Complete(length) = outcome else { return Ok(Status::Partial) };
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
    head.version = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };
    for header in parsed.headers {
        head.headers.append(HeaderName::try_from(header.name)?, header.value.try_into()?);
    }
    Ok(Status::Complete((length, head)))
}

/// The body that follows the answer to a request with this method.
pub fn body_after(head: &Parts, method: &Method) -> Result<Rest, Fault> {
    if method == Method::HEAD || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        return Ok(Rest::Bytes(0));
    }
    if let Some(coding) = items(&head.headers, TRANSFER_ENCODING).last() {
        if head.version == Version::HTTP_10 {
            return Err("the answer is HTTP/1.0, which has no transfer-encoding".into());
        }
        return Ok(if coding.eq_ignore_ascii_case(b"chunked") { Rest::Chunks } else { Rest::UntilClosed });
    }
    let number = |item: &[u8]| str::from_utf8(item).ok().filter(|digits| !digits.starts_with('+'))?.parse().ok();
    let mut lengths = items(&head.headers, CONTENT_LENGTH).map(number);
    match lengths.next() {
        None => Ok(Rest::UntilClosed),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => Ok(Rest::Bytes(length)),
        Some(_) => Err("the answer's content-length is not one number".into()),
    }
}

/// Whether a message with these headers lets its connection be used again.
pub fn keeps_alive(version: Version, headers: &HeaderMap) -> bool {
    let says = |word: &[u8]| items(headers, CONNECTION).any(|item| item.eq_ignore_ascii_case(word));
    !says(b"close") && (version == Version::HTTP_11 || says(b"keep-alive"))
}

/// What all headers of one name list.
fn items(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
