//! How far a partition is done, in a form that fits a Kafka commit.
//!
//! The committed offset is the first unfinished record. The metadata, format 1, is `ef1:<offset>:<steps>:<parts>`.
//! `<steps>` are the distances from each unfinished record to the next, and from the last to the end of what was read.
//! `<parts>` are pairs of a distance from `<offset>` and the mark of a finished delivery in that unfinished record.
//! Numbers in both lists are in base 32, lowest digit first, and the second half of `DIGITS` says that more follow.
//! While the sink is failing, `!<cause>` follows as far as there is room, so that `status` can tell from anywhere.

const VERSION: &str = "ef1";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// The broker's default `offset.metadata.max.bytes`.
pub const MAX_METADATA: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// Every offset below this is finished, unless it is listed.
    pub next: i64,
    /// In rising order.
    pub unfinished: Vec<i64>,
    /// Offset and mark of each finished delivery of an unfinished record.
    pub finished_parts: Vec<(i64, u64)>,
    /// Why the sink is failing, if it is.
    pub failure: Option<String>,
}

impl Checkpoint {
    pub fn at(offset: i64) -> Self {
        Self {
            next: offset,
            unfinished: Vec::new(),
            finished_parts: Vec::new(),
            failure: None,
        }
    }

    /// What still holds of it once the log has been cut at this offset.
    pub fn cut_at(mut self, offset: i64) -> Self {
        self.next = self.next.min(offset);
        self.unfinished.retain(|record| *record < offset);
        self.finished_parts.retain(|(record, _)| *record < offset);
        self
    }

    /// The offset to commit.
    pub fn offset(&self) -> i64 {
        self.unfinished.first().copied().unwrap_or(self.next)
    }

    /// The metadata to commit. Finished parts that do not fit are left out, and would be repeated.
    pub fn encode(&self) -> String {
        let offset = self.offset();
        let mut text = format!("{VERSION}:{offset}:");
        for (from, to) in self
            .unfinished
            .iter()
            .zip(self.unfinished.iter().skip(1).chain([&self.next]))
        {
            push_number(&mut text, to.abs_diff(*from));
        }
        text.push(':');
        for (record, mark) in &self.finished_parts {
            let fitting = text.len();
            push_number(&mut text, record.abs_diff(offset));
            push_number(&mut text, *mark);
            if text.len() > MAX_METADATA {
                text.truncate(fitting);
                break;
            }
        }
        if let Some(cause) = &self.failure {
            text.push('!');
            text.extend(
                cause
                    .chars()
                    .filter(|letter| !letter.is_control())
                    .take(200),
            );
        }
        text.truncate(text.floor_char_boundary(MAX_METADATA));
        text
    }

    /// Metadata of another program, or for another offset, says that nothing beyond the offset is finished.
    pub fn decode(offset: i64, metadata: &str) -> Self {
        let parse = || {
            let (metadata, failure) = metadata
                .split_once('!')
                .map_or((metadata, None), |(own, cause)| (own, Some(cause.into())));
            let (steps, parts) = metadata
                .strip_prefix(&format!("{VERSION}:{offset}:"))?
                .split_once(':')?;
            let mut checkpoint = Self {
                failure,
                ..Self::at(offset)
            };
            for step in numbers(steps)? {
                checkpoint.unfinished.push(checkpoint.next);
                checkpoint.next = checkpoint.next.checked_add_unsigned(step)?;
            }
            for part in numbers(parts)?.chunks_exact(2) {
                checkpoint
                    .finished_parts
                    .push((offset.checked_add_unsigned(part[0])?, part[1]));
            }
            Some(checkpoint)
        };
        parse().unwrap_or(Self::at(offset))
    }

    /// Whether a commit would carry all of this.
    pub fn fits(&self) -> bool {
        Self::decode(self.offset(), &self.encode()) == *self
    }

    /// The most that `<steps>` can take for `count` unfinished records within `span` offsets.
    ///
    /// A step of length `n` takes one digit, and another for each five bits of `n`. That grows ever more slowly with
    /// `n`, so the sum is largest when all steps are equal, at `span / count` each.
    pub fn worst_size(count: usize, span: u64) -> f64 {
        let count = count as f64;
        count * (1.0 + (span as f64 / count).max(1.0).log2() / 5.0)
    }
}

fn push_number(text: &mut String, mut number: u64) {
    while number >= 32 {
        text.push(DIGITS[32 + (number % 32) as usize].into());
        number /= 32;
    }
    text.push(DIGITS[number as usize].into());
}

fn numbers(text: &str) -> Option<Vec<u64>> {
    let mut numbers = Vec::new();
    let mut number = 0;
    let mut shift = 0;
    for character in text.bytes() {
        let digit = DIGITS.iter().position(|digit| *digit == character)? as u64;
        number |= (digit % 32).checked_shl(shift)?;
        shift += 5;
        if digit < 32 {
            numbers.push(std::mem::take(&mut number));
            shift = 0;
        }
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let checkpoint = Checkpoint {
            next: 1100,
            unfinished: vec![1000, 1001, 1040],
            finished_parts: vec![(1001, 33)],
            failure: None,
        };
        assert_eq!(checkpoint.encode(), "ef1:1000:BnB8B:BhB");
        assert_eq!(Checkpoint::decode(1000, "ef1:1000:BnB8B:BhB"), checkpoint);
    }

    #[test]
    fn foreign_or_moved_metadata_skips_nothing() {
        for metadata in [
            "",
            "hello",
            "ef1:1000:BnB8B:",
            "ef2:7:B:",
            "ef1:7:?:",
            "ef1:7://////////////////:",
        ] {
            assert_eq!(
                Checkpoint::decode(7, metadata),
                Checkpoint::at(7),
                "{metadata}"
            );
        }
    }
}
