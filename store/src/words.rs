//! Free text, made the same for both stores.

use std::borrow::Cow;

use icu_normalizer::DecomposingNormalizerBorrowed;

/// The longest that an address can be.
const MAX_ADDRESS: usize = 254;

/// Adds text to be split into words. What JSON would have to escape only separates words, so it becomes a space.
pub fn push_words(words: &mut Vec<u8>, text: &str) {
    words.extend(text.bytes().map(|byte| {
        if matches!(byte, b'"' | b'\\' | ..b' ') {
            b' '
        } else {
            byte
        }
    }));
    words.push(b' ');
}

/// The text without accents, and with each character of a script that has no spaces as a word.
pub fn fold(mut text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut folded = String::with_capacity(text.len());
    while let Some(start) = first_beyond_ascii(text.as_bytes()) {
        let end = text[start..]
            .bytes()
            .position(|byte| byte.is_ascii())
            .map_or(text.len(), |length| start + length);
        folded.push_str(&text[..start]);
        let letters =
            DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(text[start..end].chars());
        letters
            .flat_map(char::to_lowercase)
            .for_each(|letter| push_folded(&mut folded, letter));
        text = &text[end..];
    }
    folded.push_str(text);
    folded.into()
}

fn first_beyond_ascii(bytes: &[u8]) -> Option<usize> {
    let passed = 16
        * bytes
            .as_chunks::<16>()
            .0
            .iter()
            .take_while(|chunk| chunk.is_ascii())
            .count();
    Some(passed + bytes[passed..].iter().position(|byte| !byte.is_ascii())?)
}

fn push_folded(folded: &mut String, letter: char) {
    folded.push_str(match letter {
        '\u{300}'..='\u{36f}' => "",
        'ß' => "ss",
        'æ' => "ae",
        'œ' => "oe",
        'þ' => "th",
        'ø' => "o",
        'ł' => "l",
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ı' => "i",
        'ς' => "σ",
        // Thai and Lao, kana, and Chinese characters.
        '\u{e01}'..='\u{eff}' | '\u{3041}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' => {
            return folded.extend([' ', letter, ' ']);
        }
        // The engines disagree on which symbols separate words.
        _ if !letter.is_alphanumeric() => " ",
        _ => return folded.push(letter),
    });
}

/// The email addresses in folded text. As mere words, `ann@example.com` would find `mary.ann@example.com`.
pub fn addresses(text: &str) -> impl Iterator<Item = &str> {
    let is_part =
        |letter: &char| letter.is_alphanumeric() || matches!(letter, '.' | '-' | '_' | '+');
    memchr::memchr_iter(b'@', text.as_bytes()).filter_map(move |at| {
        let before: usize = text[..at]
            .chars()
            .rev()
            .take_while(is_part)
            .map(char::len_utf8)
            .sum();
        let after: usize = text[at + 1..]
            .chars()
            .take_while(is_part)
            .map(char::len_utf8)
            .sum();
        let address = text[at - before..=at + after].trim_matches(['.', '-']);
        (!address.starts_with('@')
            && address.split_once('@')?.1.contains('.')
            && address.len() <= MAX_ADDRESS)
            .then_some(address)
    })
}
