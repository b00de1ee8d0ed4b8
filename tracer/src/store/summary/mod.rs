//! Summaries let a question count millions of records without reading their rows.
//!
//! A summary has one line for each of a few thousand records of one shelf: its number, its time, its caller, its
//! namespace, its name and its [shape]. The rows stay the truth. A record that has no summary, or does not fit a line,
//! is read from its row.

mod draft;
mod lines;
pub mod shape;

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Connection, params};

pub use self::{
    draft::Draft,
    lines::{Line, Summary, Texts},
};
use super::{Shelf, marks};

/// A summary is written once it has this many lines. Tests reach it with few records.
pub const SUMMARY_LINES: usize = if cfg!(test) { 64 } else { 4096 };
/// Roughly what a summary takes beside its three blobs.
const OVERHEAD: usize = 128;

/// Removes the summaries that tell of any of these records.
pub fn remove(db: &Connection, shelf: Shelf, seqs: RangeInclusive<i64>) -> Result<()> {
    let sql = "DELETE FROM summaries WHERE shelf = ? AND last_seq >= ? AND first_seq <= ?
               RETURNING length(keys) + length(body) + length(names)";
    let mut delete = db.prepare_cached(sql)?;
    let sizes = delete.query_map(params![shelf.name(), seqs.start(), seqs.end()], |row| row.get::<_, i64>(0))?;
    let bytes = sizes.map(|size| Ok(OVERHEAD as i64 + size?)).sum::<Result<i64>>()?;
    marks::add(db, &marks::bytes_of(shelf), -bytes)
}
