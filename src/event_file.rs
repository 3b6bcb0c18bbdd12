//! Files of events: one JSON object, an array, JSON Lines, or any of these one after another.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use eventfan_core::{Event, MAX_SIZE};

use eventfan_decode::{Decoder, Record};

/// The events of a file, or of standard input for `-`, read as they are asked for. Errors name the file and line.
pub fn events_in(
    path: &Path,
    decoder: &Decoder,
) -> Result<impl Iterator<Item = Result<Event>> + Send + use<>> {
    let (name, reader): (String, Box<dyn Read + Send>) = if path == Path::new("-") {
        ("standard input".into(), Box::new(std::io::stdin()))
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        (path.display().to_string(), Box::new(file))
    };
    let decoder = decoder.clone();
    let mut objects = Objects {
        reader: BufReader::new(reader),
        line: 1,
    };
    let mut start = 1;
    let mut next = move || -> Result<Option<Event>> {
        let mut read = || loop {
            let Some(object) = objects.next(&mut start)? else {
                return Ok(None);
            };
            let mut decoded = decoder.decode(&Record {
                value: Some(&object),
                ..Record::default()
            });
            match (decoded.unreadable, decoded.events.pop()) {
                (Some(error), _) => {
                    // The parser counts lines from the start of the object.
                    let (cause, place) = error.0.rsplit_once(" at line ").unwrap_or((&error.0, ""));
                    start += place
                        .split(' ')
                        .next()
                        .and_then(|line| line.parse::<usize>().ok()?.checked_sub(1))
                        .unwrap_or(0);
                    bail!("{cause}");
                }
                (None, Some(event)) => return Ok(Some(event)),
                (None, None) => {}
            }
        };
        read().with_context(|| format!("{name}, line {start}"))
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

/// Cuts out the outermost objects, so that an array of any length takes the memory of one element.
struct Objects {
    reader: BufReader<Box<dyn Read + Send>>,
    line: usize,
}

impl Objects {
    fn next(&mut self, start: &mut usize) -> Result<Option<Vec<u8>>> {
        let mut object = Vec::new();
        let mut depth = 0_usize;
        let mut in_string = false;
        let mut escaped = false;
        for byte in self.reader.by_ref().bytes() {
            let byte = byte?;
            self.line += usize::from(byte == b'\n');
            if depth == 0 {
                *start = self.line;
                match byte {
                    b'{' => {}
                    // The last three are a byte order mark.
                    b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => {
                        continue;
                    }
                    0xFF | 0xFE => bail!("the file is in UTF-16; save it as UTF-8"),
                    _ => bail!(
                        "expected an event, which is a JSON object, but found `{}`",
                        byte.escape_ascii()
                    ),
                }
            }
            object.push(byte);
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                // No string holds a line break, so the object is broken, and the decoder will say how.
                b'\n' if in_string => break,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            if depth == 0 || object.len() > MAX_SIZE {
                break;
            }
        }
        Ok(Some(object).filter(|object| !object.is_empty()))
    }
}
