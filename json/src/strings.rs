//! Escapes in JSON strings, found a block at a time. Text that is itself JSON has one every few bytes, and the
//! libraries start a new search and a new copy at each.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64};

const BLOCK: usize = 64;
/// What half a surrogate pair reads as: a mark for each of its bytes. Ids and stored terms depend on it.
const HALF_A_PAIR: &str = "\u{fffd}\u{fffd}\u{fffd}";

/// The places of all quotes, backslashes and control characters in some text.
pub(super) struct Specials<'a> {
    bytes: &'a [u8],
    /// Where the current block ends.
    end: usize,
    /// A bit for each of its places that is still to come.
    bits: u64,
}

impl<'a> Specials<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            end: 0,
            bits: 0,
        }
    }
}

impl Iterator for Specials<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.bits = first_bits(self.bytes.get(self.end..)?);
            self.end += BLOCK;
        }
        let place = self.end - BLOCK + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(place)
    }
}

/// The first bytes, filled up with spaces if there are too few.
#[inline(always)]
fn block_of<S: Simd>(simd: S, bytes: &[u8]) -> u8x64<S> {
    let mut spare = [b' '; BLOCK];
    let block = bytes.first_chunk().unwrap_or_else(|| {
        spare[..bytes.len()].copy_from_slice(bytes);
        &spare
    });
    u8x64::from_slice(simd, block)
}

/// Its quotes, backslashes and control characters.
#[inline(always)]
fn specials_in<S: Simd>(block: u8x64<S>) -> mask8x64<S> {
    block.simd_eq(b'"') | block.simd_eq(b'\\') | block.simd_lt(b' ')
}

fn first_bits(bytes: &[u8]) -> u64 {
    dispatch!(Level::new(), simd => specials_in(block_of(simd, bytes)).to_bitmask())
}

/// Appends the first `length` bytes. Most texts are so short that a call to copy them would cost more than copying
/// a fixed amount and dropping the excess.
#[inline(always)]
pub fn push_start(out: &mut Vec<u8>, bytes: &[u8], length: usize) {
    match bytes.first_chunk::<32>() {
        Some(start) if length <= start.len() => {
            let end = out.len() + length;
            out.extend_from_slice(start);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&bytes[..length]),
    }
}

/// Appends the text as a JSON string.
pub fn push_quoted(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    out.push(b'"');
    if text.len() < BLOCK
        && !text.bytes().fold(false, |found, byte| {
            found | matches!(byte, b'"' | b'\\' | ..b' ')
        })
    {
        out.extend_from_slice(text.as_bytes());
        return out.push(b'"');
    }
    let mut blocks = text.as_bytes().chunks(BLOCK);
    if dispatch!(Level::new(), simd => blocks.all(#[inline(always)] |block| push_escaped(simd, out, block)))
    {
        return out.push(b'"');
    }
    out.truncate(start);
    serde_json::to_writer(out, text).expect("a string is always JSON");
}

/// Puts a backslash before every byte of a block, and drops those that are not needed. It gives up on the control
/// characters that JSON text cannot hold.
#[inline(always)]
fn push_escaped<S: Simd>(simd: S, out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let block = block_of(simd, bytes);
    let all = |byte| u8x64::splat(simd, byte);
    let mut letters = block;
    for (control, letter) in [(b'\n', b'n'), (b'\r', b'r'), (b'\t', b't')] {
        letters = block.simd_eq(control).select(all(letter), letters);
    }
    let pairs = all(b'\\').interleave(letters);
    let kept = specials_in(block).select(all(1), all(0)).interleave(all(1));
    for (pairs, kept) in [(pairs.0, kept.0.simd_eq(1)), (pairs.1, kept.1.simd_eq(1))] {
        out.extend_from_slice(pairs.compress(kept).as_slice());
        out.truncate(out.len() - kept.to_bitmask().count_zeros() as usize);
    }
    out.truncate(out.len() - (BLOCK - bytes.len()));
    letters.simd_lt(b' ').all_false()
}

/// The text that lies escaped between a string's quotes.
pub(super) fn unescape(escaped: &str) -> String {
    let bytes = escaped.as_bytes();
    let mut text = Vec::with_capacity(escaped.len());
    let mut copied = 0;
    let code_unit = |place: usize| {
        u16::from_str_radix(escaped.get(place..place + 6)?.strip_prefix("\\u")?, 16).ok()
    };
    for place in Specials::of(bytes) {
        let (true, [b'\\', letter, ..]) = (place >= copied, &bytes[place..]) else {
            continue;
        };
        push_start(&mut text, &bytes[copied..], place - copied);
        copied = place + 2;
        match letter {
            b'b' => text.push(8),
            b'f' => text.push(12),
            b'n' => text.push(b'\n'),
            b'r' => text.push(b'\r'),
            b't' => text.push(b'\t'),
            b'u' => {
                let units = (place..)
                    .step_by(6)
                    .map_while(code_unit)
                    .inspect(|_| copied += 6);
                for letter in char::decode_utf16(units) {
                    let mut room = [0; 4];
                    text.extend(
                        letter
                            .map_or(HALF_A_PAIR, |letter| letter.encode_utf8(&mut room))
                            .as_bytes(),
                    );
                }
                copied = (copied - 2).max(place + 2);
            }
            itself => text.push(*itself),
        }
    }
    text.extend_from_slice(&bytes[copied..]);
    String::from_utf8(text).expect("only ASCII was taken out")
}
