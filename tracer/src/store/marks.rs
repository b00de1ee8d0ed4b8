//! The named numbers in the `marks` table.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use super::Shelf;

pub const NEXT_SEQ: &str = "next_seq";
/// Nothing older than this time is sure to be in the store.
pub const KEPT_SINCE: &str = "kept_since";
/// When the store was made or migrated. It tells a store from one that has replaced it.
pub const CREATED: &str = "created";
/// How far size, and not age, has moved [`KEPT_SINCE`].
pub const CUT_BY_SIZE: &str = "cut_by_size";
/// The retention that the last writer was given, in seconds.
pub const RETENTION: &str = "retention";
/// When an import last added records. Their age counts from then.
pub const IMPORTED: &str = "imported";
/// It is 1 if some imported record has only a time near its own.
pub const HAS_LOOSE_TIMES: &str = "has_loose_times";
pub const FORMAT_1_LAST_SEQ: &str = "format_1_last_seq";
pub const FORMAT_1_LAST_TIME: &str = "format_1_last_time";

/// Roughly how many bytes a shelf takes. It is not kept true for the shelf of changes, which gets the rest.
pub fn bytes_of(shelf: Shelf) -> String {
    format!("bytes:{}", shelf.name())
}

pub fn get(db: &Connection, name: &str) -> Result<Option<i64>> {
    Ok(db.prepare_cached("SELECT value FROM marks WHERE name = ?")?.query_row([name], |row| row.get(0)).optional()?)
}

pub fn set(db: &Connection, name: &str, value: i64) -> Result<()> {
    upsert(db, name, value, "excluded.value")
}

/// Moves a mark forward, and never back.
pub fn raise(db: &Connection, name: &str, value: i64) -> Result<()> {
    upsert(db, name, value, "max(value, excluded.value)")
}

/// Moves a mark back, and never forward.
pub fn lower(db: &Connection, name: &str, value: i64) -> Result<()> {
    upsert(db, name, value, "min(value, excluded.value)")
}

pub fn add(db: &Connection, name: &str, amount: i64) -> Result<()> {
    upsert(db, name, amount, "value + excluded.value")
}

pub fn set_if_absent(db: &Connection, name: &str, value: i64) -> Result<()> {
    upsert(db, name, value, "value")
}

fn upsert(db: &Connection, name: &str, value: i64, new_value: &str) -> Result<()> {
    let sql = format!("INSERT INTO marks VALUES (?, ?) ON CONFLICT DO UPDATE SET value = {new_value}");
    db.prepare_cached(&sql)?.execute(params![name, value])?;
    Ok(())
}
