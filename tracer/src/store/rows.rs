//! Reads rows of the shelves as records, for the reader and for pruning.

use std::collections::HashMap;

use anyhow::{Context, Result};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Params};

use super::{codec, disk, parts::Part};
use crate::record::{Record, Time};

/// Past this many bytes of JSON, the memory of parts starts again.
const CACHE_BYTES: usize = 4 << 20;

/// A record's place in the order by time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Position {
    pub time: Time,
    /// Its number in the order of writing.
    pub seq: i64,
}

pub struct Entry {
    pub position: Position,
    /// `None` if the row does not decode.
    pub record: Option<Record>,
    /// The number of a later record that takes its place.
    pub replaced_by: Option<i64>,
    /// The size of the row.
    pub(super) bytes: usize,
}

/// Remembers parts by their ids, which are never used again.
#[derive(Default)]
pub struct RowReader {
    parts: HashMap<i64, Part>,
    part_bytes: usize,
}

impl RowReader {
    /// Runs `sql`, which selects `time, seq, body`, until the rows hold `most_bytes`.
    pub fn read(
        &mut self,
        db: &Connection,
        sql: &str,
        parameters: impl Params,
        most_bytes: usize,
    ) -> Result<Vec<Entry>> {
        let mut statement = db.prepare_cached(sql)?;
        let mut rows = statement.query(parameters)?;
        let mut entries = vec![];
        let mut bytes = 0;
        while bytes < most_bytes
            && let Some(row) = rows.next()?
        {
            let entry = self.entry(db, row)?;
            bytes += entry.bytes;
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Reads one row of `time, seq, body`.
    pub fn entry(&mut self, db: &Connection, row: &rusqlite::Row) -> Result<Entry> {
        let position = Position { time: Time(row.get(0)?), seq: row.get(1)? };
        let body = row.get_ref(2)?.as_bytes().unwrap_or_default();
        let row = disk::Row::decode(body).map_err(anyhow::Error::from);
        let replaced_by = row.as_ref().ok().and_then(|row| row.replaced_by);
        let record = match row.and_then(|row| codec::decode(position.time, row, |id| self.part(db, id))) {
            Err(error) if error.is::<rusqlite::Error>() => return Err(error),
            decoded => decoded.ok(),
        };
        Ok(Entry { position, record, replaced_by, bytes: body.len() })
    }

    fn part(&mut self, db: &Connection, id: i64) -> Result<Part> {
        if let Some(known) = self.parts.get(&id) {
            return Ok(known.clone());
        }
        let look_up = |sql| db.prepare_cached(sql)?.query_row([id], |row| row.get::<_, String>(0)).optional();
        // A format 1 store has only the first table.
        let json = match look_up("SELECT body FROM shared WHERE id = ?")? {
            None if super::format(db)? > 1 => look_up("SELECT body FROM parts WHERE id = ?")?,
            found => found,
        };
        let json = json.context("a part is missing")?;
        self.part_bytes += 256 + json.len();
        if self.part_bytes > CACHE_BYTES {
            *self = Self::default();
        }
        Ok(self.parts.entry(id).or_insert(Part::from_json(&json)?).clone())
    }
}
