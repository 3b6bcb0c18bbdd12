//! How far a sink has come on a partition, in a form that fits a Kafka commit.
//!
//! The committed offset is the first unfinished record. The metadata, format 2, is `ef2:<offset>:<notes>:<steps>:<parts>`.
//! Format 1 begins with `ef1`, and has no notes.
//!
//! - `<notes>` are the count of parked deliveries and, if the sink suppresses repeats, a hash of its routes and the
//!   distance from where its past starts to the end of what was read.
//! - `<steps>` are the distances from each unfinished record to the next, and from the last to the end of what was read.
//! - `<parts>` are pairs of a distance from `<offset>` and the mark of a finished delivery in that unfinished record.
//!
//! Numbers in the lists are in base 32, lowest digit first, and the second half of `DIGITS` says that more follow.
//! A `!` and any text may follow, and mean nothing.

const VERSION: &str = "ef2";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// The broker's default `offset.metadata.max.bytes`.
pub const MAX_METADATA: usize = 4096;
/// What the longest version, offset and notes leave of that.
const ROOM_FOR_LISTS: usize = MAX_METADATA - 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// Every offset below this is finished, unless it is listed.
    pub next: i64,
    /// In rising order.
    pub unfinished: Vec<i64>,
    /// Offset and mark of each finished delivery of an unfinished record.
    pub finished_parts: Vec<(i64, u64)>,
    /// How many of the partition's deliveries are parked.
    pub parked: usize,
    pub past: Option<PastStart>,
}

/// From where the log must be read again, to know which of the next events are repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PastStart {
    pub offset: i64,
    /// A hash of the sink's routes. Under other routes, an earlier event may not have been delivered.
    pub routes: u32,
}

impl Checkpoint {
    pub fn at(offset: i64) -> Self {
        Self {
            next: offset,
            unfinished: Vec::new(),
            finished_parts: Vec::new(),
            parked: 0,
            past: None,
        }
    }

    /// What still holds of it once the log has been cut at this offset.
    pub fn cut_at(mut self, offset: i64) -> Self {
        self.next = self.next.min(offset);
        self.unfinished.retain(|record| *record < offset);
        self.finished_parts.retain(|(record, _)| *record < offset);
        self.past = None;
        self
    }

    /// With every record below this offset taken as finished.
    pub fn skipped_to(mut self, offset: i64) -> Self {
        self.next = self.next.max(offset);
        self.unfinished.retain(|record| *record >= offset);
        self.finished_parts.retain(|(record, _)| *record >= offset);
        // A skipped event was not delivered, so it must not suppress its repeats.
        self.past = None;
        self
    }

    /// How many offsets below this one are unfinished or unread.
    pub fn unfinished_before(&self, end: i64) -> u64 {
        let listed = self.unfinished.partition_point(|offset| *offset < end);
        listed as u64 + (end - self.next).max(0).unsigned_abs()
    }

    /// The offset to commit.
    pub fn offset(&self) -> i64 {
        self.unfinished.first().copied().unwrap_or(self.next)
    }

    /// Whether this release wrote the metadata.
    pub fn is_current(metadata: &str) -> bool {
        metadata.starts_with(VERSION)
    }

    /// The metadata to commit. Finished parts that do not fit are left out, and would be repeated.
    pub fn encode(&self) -> String {
        let mut text = format!("{VERSION}:{}:", self.offset());
        push_number(&mut text, self.parked as u64);
        if let Some(past) = self.past {
            push_number(&mut text, past.routes.into());
            push_number(&mut text, self.next.abs_diff(past.offset.min(self.next)));
        }
        text.push(':');
        text + &self.lists().0
    }

    /// `<steps>:<parts>`, and whether all parts are in it.
    fn lists(&self) -> (String, bool) {
        let mut text = String::new();
        let followers = self.unfinished.iter().skip(1).chain([&self.next]);
        for (from, to) in self.unfinished.iter().zip(followers) {
            push_number(&mut text, to.abs_diff(*from));
        }
        text.push(':');
        for (record, mark) in &self.finished_parts {
            let fitting = text.len();
            push_number(&mut text, record.abs_diff(self.offset()));
            push_number(&mut text, *mark);
            if text.len() > ROOM_FOR_LISTS {
                text.truncate(fitting);
                return (text, false);
            }
        }
        (text, true)
    }

    /// Metadata of another program, or for another offset, says that nothing beyond the offset is finished.
    pub fn decode(offset: i64, metadata: &str) -> Self {
        Self::parse(offset, metadata).unwrap_or(Self::at(offset))
    }

    fn parse(offset: i64, metadata: &str) -> Option<Self> {
        let metadata = metadata.split('!').next()?;
        let (written_for, notes, steps, parts) = match metadata.split(':').collect::<Vec<_>>()[..] {
            ["ef1", offset, steps, parts] => (offset, "", steps, parts),
            [VERSION, offset, notes, steps, parts] => (offset, notes, steps, parts),
            _ => return None,
        };
        if written_for.parse() != Ok(offset) {
            return None;
        }
        let mut checkpoint = Self::at(offset);
        for step in numbers(steps)? {
            checkpoint.unfinished.push(checkpoint.next);
            checkpoint.next = checkpoint.next.checked_add_unsigned(step)?;
        }
        for &[distance, mark] in numbers(parts)?.as_chunks().0 {
            checkpoint
                .finished_parts
                .push((offset.checked_add_unsigned(distance)?, mark));
        }
        let notes = numbers(notes)?;
        checkpoint.parked = notes.first().map_or(0, |count| *count as usize);
        if let [_, routes, distance] = notes[..] {
            checkpoint.past = Some(PastStart {
                offset: checkpoint.next.checked_sub_unsigned(distance)?,
                routes: routes.try_into().ok()?,
            });
        }
        Some(checkpoint)
    }

    /// Whether a commit would name all finished parts.
    pub fn fits(&self) -> bool {
        self.lists().1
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
    fn every_format_stays_readable() {
        let mut checkpoint = Checkpoint {
            unfinished: vec![1000, 1001, 1040],
            finished_parts: vec![(1001, 33)],
            ..Checkpoint::at(1100)
        };
        assert_eq!(Checkpoint::decode(1000, "ef1:1000:BnB8B:BhB"), checkpoint);

        let with_cause = "ef1:1000:BnB8B:BhB!HTTP 503: down";
        assert_eq!(Checkpoint::decode(1000, with_cause), checkpoint);

        checkpoint.parked = 2;
        checkpoint.past = Some(PastStart {
            offset: 1067,
            routes: 3,
        });
        assert_eq!(checkpoint.encode(), "ef2:1000:CDhB:BnB8B:BhB");
        assert_eq!(
            Checkpoint::decode(1000, "ef2:1000:CDhB:BnB8B:BhB"),
            checkpoint
        );
    }

    #[test]
    fn foreign_or_moved_metadata_skips_nothing() {
        for metadata in [
            "",
            "hello",
            "ef1:1000:BnB8B:",
            "ef3:7::B:",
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
