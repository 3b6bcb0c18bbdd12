//! JSON strings, written without a branch for each byte.
//!
//! An event's own text has a quote every few bytes, and serde_json starts a new copy at each.

const CHUNK: usize = 256;
const WIDTH: usize = 8;
const ROOM: usize = CHUNK * WIDTH;

/// What each byte becomes, with the length of that in the last place.
static ESCAPES: [[u8; WIDTH]; 256] = {
    let mut escapes = [[0; WIDTH]; 256];
    let mut code = 0;
    while code < escapes.len() {
        escapes[code] = match code as u8 {
            byte @ (b'"' | b'\\') => [b'\\', byte, 0, 0, 0, 0, 0, 2],
            byte @ ..b' ' => [b'\\', b'u', b'0', b'0', b'0' + byte / 16, b"0123456789abcdef"[code % 16], 0, 6],
            byte => [byte, 0, 0, 0, 0, 0, 0, 1],
        };
        code += 1;
    }
    escapes
};

pub struct Quoter([u8; ROOM + WIDTH]);

impl Quoter {
    pub fn new() -> Self {
        Self([0; _])
    }

    pub fn push(&mut self, out: &mut Vec<u8>, text: &str) {
        out.push(b'"');
        for chunk in text.as_bytes().chunks(CHUNK) {
            let mut length = 0;
            for byte in chunk {
                let escape = &ESCAPES[usize::from(*byte)];
                // The remainder changes nothing, but spares a bounds check.
                self.0[length % ROOM..][..WIDTH].copy_from_slice(escape);
                length += usize::from(escape[WIDTH - 1]);
            }
            out.extend_from_slice(&self.0[..length]);
        }
        out.push(b'"');
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_character_reads_back() {
        let text: String = ('\0'..'\u{900}').chain(['😀']).chain(['\u{1f}'; 600]).collect();
        let mut quoted = Vec::new();
        super::Quoter::new().push(&mut quoted, &text);
        assert_eq!(serde_json::from_slice::<String>(&quoted).unwrap(), text);
    }
}
