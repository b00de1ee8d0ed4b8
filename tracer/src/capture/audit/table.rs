//! CSV, as the consoles export it and spreadsheets save it.

use std::{
    cell::Cell,
    io::{self, Read},
};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde::Serializer;

use super::{entry::Field, envelope::Envelope, input::LONGEST_ENTRY, unwrap::Unwrapper};

/// The headings are looked for among this many lines.
const MOST_TITLE_LINES: usize = 20;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// Where a table begins, and how its cells are set apart.
pub struct Layout {
    title_bytes: u64,
    title_lines: u64,
    separator: u8,
}

/// A heading without spaces and without the time zone that Azure's portal adds, and that zone.
fn split_zone(heading: &str) -> (String, Option<&str>) {
    match heading.trim().strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        Some((name, zone)) => (name.replace(' ', ""), Some(zone)),
        None => (heading.trim().replace(' ', ""), None),
    }
}

/// `None` unless the text begins as a table with a column of events, or of their ids.
pub fn layout(head: &str) -> Option<Layout> {
    let mut title_bytes = 0;
    for line in head.split_inclusive(['\n', '\r']).take(2 * MOST_TITLE_LINES) {
        if line.contains('{') || line.trim_start().starts_with("[") {
            return None;
        }
        let separator =
            SEPARATORS.into_iter().rev().max_by_key(|sign| line.bytes().filter(|byte| byte == sign).count())?;
        let mut fields =
            line.split(char::from(separator)).map(|cell| Field::of(&split_zone(cell.trim().trim_matches('"')).0));
        if fields.any(|field| matches!(field, Some(Field::Message | Field::AuditId))) {
            let title_lines = head[..title_bytes].matches('\n').count() as u64;
            return Some(Layout { title_bytes: title_bytes as u64, title_lines, separator });
        }
        title_bytes += line.len();
    }
    None
}

/// Fails when too much is read for one row, as after a quote that is never closed.
struct RowLimit<'c, R> {
    input: R,
    row_bytes: &'c Cell<usize>,
}

impl<R: Read> Read for RowLimit<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row_bytes.get() > LONGEST_ENTRY {
            let limit = ByteSize(LONGEST_ENTRY as u64);
            return Err(io::Error::other(format!("a row is past the limit of {limit}; the rest was not read")));
        }
        self.input.read(buffer).inspect(|length| self.row_bytes.set(self.row_bytes.get() + length))
    }
}

pub fn read(mut input: impl Read, layout: &Layout, unwrapper: &mut Unwrapper) -> Result<()> {
    io::copy(&mut input.by_ref().take(layout.title_bytes), &mut io::sink())?;
    let row_bytes = Cell::new(0);
    let mut builder = csv::ReaderBuilder::new();
    let mut table =
        builder.delimiter(layout.separator).flexible(true).from_reader(RowLimit { input, row_bytes: &row_bytes });
    let headings = table.headers()?.clone();
    let mut columns = vec![];
    for (index, heading) in headings.iter().enumerate() {
        match split_zone(heading) {
            (name, _) if Field::of(&name).is_none() => {}
            (_, Some(zone)) if !zone.eq_ignore_ascii_case("UTC") => {
                bail!(
                    "the times in the column `{heading}` are not in UTC; show the results in UTC, and export them again"
                )
            }
            (name, _) => columns.push((index, name)),
        }
    }
    let mut row = csv::StringRecord::new();
    let mut json = vec![];
    while table.read_record(&mut row)? {
        row_bytes.set(0);
        unwrapper.move_to(layout.title_lines + row.position().map_or(0, csv::Position::line))?;
        if row.iter().any(|cell| !cell.trim().is_empty()) && row != headings {
            json.clear();
            let cells = columns.iter().filter_map(|(index, name)| Some((name, row.get(*index)?.trim())));
            serde_json::Serializer::new(&mut json).collect_map(cells)?;
            unwrapper.line(str::from_utf8(&json)?, &Envelope::default())?;
        }
    }
    Ok(())
}
