//! Escapes in JSON strings, found a block at a time. Text that is itself JSON has one every few bytes, and the
//! libraries start a new search and a new copy at each.

use wide::u8x16;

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
        Self { bytes, end: 0, bits: 0 }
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
fn block_of<'a>(bytes: &'a [u8], spare: &'a mut [u8; BLOCK]) -> &'a [u8; BLOCK] {
    bytes.first_chunk().unwrap_or_else(|| {
        *spare = [b' '; BLOCK];
        spare[..bytes.len()].copy_from_slice(bytes);
        spare
    })
}

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn bits_of(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().rev().fold(0, |bits, part| {
        let (part, all) = (u8x16::from_array(*part), u8x16::splat);
        let special = part.simd_eq(all(b'"')) | part.simd_eq(all(b'\\')) | part.simd_eq(part.min(all(0x1f)));
        bits << 16 | u64::from(special.to_bitmask())
    })
}

fn first_bits(bytes: &[u8]) -> u64 {
    bits_of(block_of(bytes, &mut [0; BLOCK]))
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

/// Appends UTF-8 text as a JSON string.
pub fn push_quoted(out: &mut Vec<u8>, text: &[u8]) {
    const HALF: usize = BLOCK / 2;
    // No half grows beyond this, and no `u8` points past it.
    const ROOM: usize = 256 + BLOCK;
    out.push(b'"');
    if text.len() < BLOCK && first_bits(text) == 0 {
        out.extend_from_slice(text);
        return out.push(b'"');
    }
    let (mut spare, mut length) = ([0; BLOCK], out.len());
    for start in (0..text.len()).step_by(HALF) {
        if out.len() < length + ROOM {
            out.resize(length + ROOM + (text.len() - start) * 5 / 4, 0);
        }
        let (block, room) = (block_of(&text[start..], &mut spare), &mut out[length..][..ROOM]);
        let (mut bits, mut added) = (bits_of(&block[..HALF]) as u32, 0);
        room[..HALF].copy_from_slice(&block[..HALF]);
        while bits != 0 {
            let place = bits.trailing_zeros() as u8;
            bits &= bits - 1;
            // Each escape moves the rest of the half along.
            let (rest, target) = (&block[usize::from(place)..], &mut room[usize::from(place + added)..]);
            target[0] = b'\\';
            target[1..][..HALF].copy_from_slice(&rest[..HALF]);
            added += 1;
            if let byte @ ..b' ' = rest[0] {
                let low = b"0123456789abcdef"[usize::from(byte % 16)];
                target[1..6].copy_from_slice(&[b'u', b'0', b'0', b'0' + byte / 16, low]);
                target[6..][..HALF].copy_from_slice(&rest[1..=HALF]);
                added += 4;
            }
        }
        length += HALF.min(text.len() - start) + usize::from(added);
    }
    out.truncate(length);
    out.push(b'"');
}

/// The text that lies escaped between a string's quotes.
pub(super) fn unescape(escaped: &str) -> String {
    let (bytes, mut text, mut copied) = (escaped.as_bytes(), Vec::with_capacity(escaped.len()), 0);
    let code_unit = |place: usize| u16::from_str_radix(escaped.get(place..place + 6)?.strip_prefix("\\u")?, 16).ok();
    for place in Specials::of(bytes) {
        let (true, [b'\\', letter, ..]) = (place >= copied, &bytes[place..]) else { continue };
        push_start(&mut text, &bytes[copied..], place - copied);
        copied = place + 2;
        match letter {
            b'b' => text.push(8),
            b'f' => text.push(12),
            b'n' => text.push(b'\n'),
            b'r' => text.push(b'\r'),
            b't' => text.push(b'\t'),
            b'u' => {
                let units = (place..).step_by(6).map_while(code_unit).inspect(|_| copied += 6);
                for letter in char::decode_utf16(units) {
                    let mut room = [0; 4];
                    text.extend(letter.map_or(HALF_A_PAIR, |letter| letter.encode_utf8(&mut room)).as_bytes());
                }
                copied = (copied - 2).max(place + 2);
            }
            itself => text.push(*itself),
        }
    }
    text.extend_from_slice(&bytes[copied..]);
    simdutf8::basic::from_utf8(&text).expect("only ASCII was taken out").into()
}
