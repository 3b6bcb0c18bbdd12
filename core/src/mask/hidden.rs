//! The values that were masked in some events, and their echoes in other text.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use super::spelling::{LONGEST_ESCAPE, Reading};

/// Stands for a value in running text, where there is no hash of it.
pub const MASKED: &str = "[masked]";

/// Quotations of a receiver are cut at 500 letters or more, so shorter text is whole.
const MAY_BE_CUT: usize = 500;
/// Less of a value than this gives nothing away, and would match by chance.
const SHORTEST_START: usize = 4;

/// Masked values, and what stands for each.
#[derive(Default)]
pub struct Hidden {
    values: BTreeMap<String, String>,
    /// Each reading of each value. Most events are echoed nowhere, so these are made when they are first needed.
    readings: OnceCell<Vec<(String, String)>>,
}

impl Hidden {
    pub(super) fn add(&mut self, value: &str, stand_in: Option<String>) {
        if !value.trim().is_empty() {
            self.values
                .entry(value.trim().into())
                .or_insert_with(|| stand_in.unwrap_or_else(|| MASKED.into()));
        }
    }

    /// Whether the text holds any of the values.
    pub fn is_echoed_in(&self, text: &str) -> bool {
        !self.echoes_in(text).is_empty()
    }

    /// The text with a stand-in for each value, in any letter case and however it is escaped.
    pub fn hide_in(&self, text: &str) -> String {
        let mut echoes = self.echoes_in(text);
        echoes.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
        let mut hidden = String::new();
        let mut copied = 0;
        for (place, stand_in) in echoes {
            if place.start >= copied {
                hidden.extend([&text[copied..place.start], stand_in]);
            }
            copied = copied.max(place.end);
        }
        hidden + &text[copied..]
    }

    fn echoes_in(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let mut echoes = Vec::new();
        if self.values.is_empty() {
            return echoes;
        }
        for reading in Reading::all_of(text) {
            for (value, stand_in) in self.readings() {
                echoes.extend(
                    places(value, &reading.text)
                        .map(|place| (reading.origin(place), stand_in.as_str())),
                );
                if text.len() >= MAY_BE_CUT {
                    echoes.extend(
                        cut_off(value, &reading.text).map(|place| (reading.origin(place), MASKED)),
                    );
                }
            }
        }
        echoes
    }

    fn readings(&self) -> &[(String, String)] {
        self.readings.get_or_init(|| {
            let mut readings = Vec::new();
            for (value, stand_in) in &self.values {
                let forms = forms_of(value);
                let texts = forms.iter().flat_map(|form| Reading::all_of(form));
                let texts = texts.map(|reading| reading.text.trim().to_owned());
                readings.extend(
                    texts
                        .filter(|text| !text.is_empty())
                        .map(|text| (text, stand_in.clone())),
                );
            }
            readings
        })
    }
}

/// The value, and what the helpers `upper` and `number` make of it.
fn forms_of(value: &str) -> Vec<String> {
    // `ß` becomes `SS`, which no change of case turns back.
    let mut forms = vec![value.to_owned()];
    if !value.is_ascii() {
        forms.push(value.to_uppercase());
    }
    let whole = value
        .trim_start_matches('-')
        .split('.')
        .next()
        .unwrap_or_default();
    if whole.len() > 3 && whole.bytes().all(|byte| byte.is_ascii_digit()) {
        let groups: Vec<_> = whole
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy)
            .collect();
        forms.extend([",", ".", " ", "\u{a0}"].map(|separator| groups.join(separator)));
    }
    forms
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric()
}

/// Where a value stands in text, other than inside a longer word.
fn places<'a>(value: &'a str, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    let places = text
        .match_indices(value)
        .map(|(start, found)| start..start + found.len());
    places.filter(|place| {
        !text[..place.start].ends_with(is_in_word) && !text[place.end..].starts_with(is_in_word)
    })
}

/// Where a value begins whose end was cut off with the text, perhaps in the middle of an escape.
fn cut_off(value: &str, text: &str) -> Option<Range<usize>> {
    let beginning = &value[..value.char_indices().nth(SHORTEST_START)?.0];
    let runs_to_the_end = |start: &usize| {
        let rest = &text[*start..];
        let same = rest
            .bytes()
            .zip(value.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let left_over = &rest.as_bytes()[same..];
        same < value.len()
            && left_over.len() < LONGEST_ESCAPE
            && left_over
                .first()
                .is_none_or(|first| b"%\\&".contains(first))
    };
    let mut starts = text.match_indices(beginning).map(|(start, _)| start);
    Some(starts.find(runs_to_the_end)?..text.len())
}
