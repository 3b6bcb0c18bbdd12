//! Text with its escapes undone, so that a value is found however a receiver has spelled it.

use std::ops::Range;

/// An echo may be escaped more than once, as a URL inside a JSON string is.
const MOST_LAYERS: usize = 3;
/// The most letters in one escape: a character of four bytes, percent-encoded.
pub const LONGEST_ESCAPE: usize = 12;

/// One way to read a text: in lower case, with one space for each run of white space.
pub struct Reading {
    pub text: String,
    /// For each byte of `text`, where its letter stands in the original.
    origins: Vec<Range<usize>>,
}

#[derive(Clone, PartialEq)]
struct Letter {
    letter: char,
    origin: Range<usize>,
}

impl Reading {
    /// The text as it stands, and then with each layer of escapes undone.
    pub fn all_of(text: &str) -> Vec<Self> {
        let letter = |(start, letter): (usize, char)| Letter {
            letter,
            origin: start..start + letter.len_utf8(),
        };
        let mut letters: Vec<Letter> = text.char_indices().map(letter).collect();
        let mut readings = vec![Self::of(&letters)];
        while readings.len() <= MOST_LAYERS
            && letters
                .iter()
                .any(|one| matches!(one.letter, '%' | '\\' | '&' | '+'))
        {
            let unescaped = unescape(&letters);
            if unescaped == letters {
                break;
            }
            readings.push(Self::of(&unescaped));
            letters = unescaped;
        }
        readings
    }

    /// Where this part of `text`, which is not empty, stands in the original.
    pub fn origin(&self, part: Range<usize>) -> Range<usize> {
        self.origins[part.start].start..self.origins[part.end - 1].end
    }

    fn of(letters: &[Letter]) -> Self {
        let mut reading = Self {
            text: String::new(),
            origins: Vec::new(),
        };
        for Letter { letter, origin } in letters {
            if !letter.is_whitespace() && !letter.is_control() {
                reading.text.extend(letter.to_lowercase());
            } else if !reading.text.ends_with(' ') {
                reading.text.push(' ');
            }
            reading.origins.resize(reading.text.len(), origin.clone());
        }
        reading
    }
}

/// Undoes one layer of the escapes of URLs, forms, JSON and HTML.
fn unescape(mut letters: &[Letter]) -> Vec<Letter> {
    let mut unescaped = Vec::with_capacity(letters.len());
    while let Some(first) = letters.first() {
        let ahead = || {
            letters
                .iter()
                .take(LONGEST_ESCAPE)
                .map(|one| one.letter)
                .take_while(char::is_ascii)
                .collect::<String>()
        };
        let escape = match first.letter {
            '+' => Some((' ', 1)),
            '%' => percent_escape(&ahead()),
            '\\' => backslash_escape(&ahead()),
            '&' => entity(&ahead()),
            _ => None,
        };
        let (letter, length) = escape.unwrap_or((first.letter, 1));
        unescaped.push(Letter {
            letter,
            origin: first.origin.start..letters[length - 1].origin.end,
        });
        letters = &letters[length..];
    }
    unescaped
}

/// The letter that an escape at the start of some ASCII text stands for, and the length of the escape.
type Escape = Option<(char, usize)>;

fn percent_escape(text: &str) -> Escape {
    let byte_at =
        |start: usize| u8::from_str_radix(text.get(start..start + 3)?.strip_prefix('%')?, 16).ok();
    let bytes: Vec<u8> = (0..text.len()).step_by(3).map_while(byte_at).collect();
    let letter = bytes.utf8_chunks().next()?.valid().chars().next()?;
    Some((letter, 3 * letter.len_utf8()))
}

fn backslash_escape(text: &str) -> Escape {
    match text.chars().nth(1)? {
        'u' => {
            let unit_at = |start: usize| {
                u16::from_str_radix(text.get(start..start + 6)?.strip_prefix("\\u")?, 16).ok()
            };
            let letter = char::decode_utf16([0, 6].into_iter().map_while(unit_at))
                .next()?
                .ok()?;
            Some((letter, 6 * letter.len_utf16()))
        }
        'n' | 'r' | 't' => Some((' ', 2)),
        quoted @ ('"' | '\'' | '\\' | '/') => Some((quoted, 2)),
        _ => None,
    }
}

fn entity(text: &str) -> Escape {
    let (name, _) = text.strip_prefix('&')?.split_once(';')?;
    let letter = match name {
        "amp" => '&',
        "lt" => '<',
        "gt" => '>',
        "quot" => '"',
        "apos" => '\'',
        _ => {
            let number = name.strip_prefix('#')?;
            let (digits, radix) = number
                .strip_prefix(['x', 'X'])
                .map_or((number, 10), |digits| (digits, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)?
        }
    };
    Some((letter, name.len() + 2))
}
