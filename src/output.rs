//! Printing. Every write can fail, so that a closed pipe ends a command quietly where `println!` would panic.

use std::io::{self, BufWriter, Write};

use chrono::{DateTime, Utc};
use console::{Alignment, measure_text_width, pad_str, style};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// Like `println!`, but gives an `io::Result`.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($argument)*)
    }};
}
pub(crate) use say;

/// Prints each value on a line of its own.
pub fn json_lines<T: Serialize>(values: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for value in values {
        serde_json::to_writer(&mut out, &value)?;
        writeln!(out)?;
    }
    out.flush()
}

/// Somebody else's text on one line, unable to steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

/// A time to the second, in UTC.
pub fn time(time: DateTime<Utc>) -> String {
    time.format("%F %TZ").to_string()
}

/// Prints aligned columns. On a terminal, lines are cut to its width.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    long_table(head, rows.into_iter().map(Ok))
}

/// Like [`table`], for rows that are read while it prints. The first ones decide how wide the columns are.
pub fn long_table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = anyhow::Result<[String; N]>>,
) -> anyhow::Result<()> {
    const MEASURED_ROWS: usize = 10_000;
    let mut rows = rows.map(|row| anyhow::Ok(row?.map(|cell| plain(&cell))));
    let mut first = vec![head.map(str::to_owned)];
    for row in rows.by_ref().take(MEASURED_ROWS) {
        first.push(row?);
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        first
            .iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    });
    let room = console::Term::stdout()
        .size_checked()
        .map_or(usize::MAX, |(_, columns)| columns.into());
    let mut out = BufWriter::new(io::stdout().lock());
    for (number, row) in first.into_iter().map(Ok).chain(rows).enumerate() {
        let row = row?;
        let (last, padded) = row.split_last().expect("a table has columns");
        let cells = padded
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None) + "  ");
        let line = cells.collect::<String>() + last;
        let line = console::truncate_str(line.trim_end(), room, "…");
        writeln!(
            out,
            "{}",
            if number == 0 {
                style(line).bold()
            } else {
                style(line)
            }
        )?;
    }
    Ok(out.flush()?)
}

/// A bar on standard error, which shows only on a terminal.
pub fn progress_bar(total: u64) -> ProgressBar {
    let look =
        ProgressStyle::with_template("{prefix}{wide_bar} {human_pos}/{human_len}  {eta} left")
            .expect("the template is valid");
    ProgressBar::new(total)
        .with_style(look)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
