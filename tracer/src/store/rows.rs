//! Reads rows of the shelves as records, for the reader and for pruning.

use ahash::HashMap;
use anyhow::{Context, Result};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Params};

use super::{
    codec::{self, Callers},
    disk,
    parts::{Identity, Part, Sender},
};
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
    pub(super) callers: Option<Callers>,
}

/// Remembers parts by their ids, which are never used again.
#[derive(Default)]
pub struct RowReader {
    parts: HashMap<i64, Part>,
    part_bytes: usize,
    leaves_out_callers: bool,
    /// The store is known to be past format 1.
    has_parts: bool,
}

/// A format 1 store has no table `parts`.
pub fn part_json(db: &Connection, id: i64, has_parts: bool) -> Result<String> {
    let sql = match has_parts {
        true => "SELECT body FROM parts WHERE id = ?1 UNION ALL SELECT body FROM shared WHERE id = ?1",
        false => "SELECT body FROM shared WHERE id = ?",
    };
    db.prepare_cached(sql)?.query_row([id], |row| row.get(0)).optional()?.context("a part is missing")
}

impl RowReader {
    /// One whose requests have no caller and no origin, and which so reads no parts for them.
    pub fn without_callers() -> Self {
        Self { leaves_out_callers: true, ..Self::default() }
    }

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
        let callers = row.as_ref().ok().map(|row| Callers { identity: row.identity, sender: row.sender });
        let part = |id| match callers.filter(|_| self.leaves_out_callers) {
            Some(Callers { identity, .. }) if identity == Some(id) => Ok(Part::Identity(Identity::default())),
            Some(Callers { sender, .. }) if sender == id => Ok(Part::Sender(Sender::default())),
            _ => self.part(db, id),
        };
        let record = match row.and_then(|row| codec::decode(position.time, row, part)) {
            Err(error) if error.is::<rusqlite::Error>() => return Err(error),
            decoded => decoded.ok(),
        };
        Ok(Entry { position, record, replaced_by, bytes: body.len(), callers })
    }

    fn part(&mut self, db: &Connection, id: i64) -> Result<Part> {
        if let Some(known) = self.parts.get(&id) {
            return Ok(known.clone());
        }
        self.has_parts = self.has_parts || super::format(db)? > 1;
        let json = part_json(db, id, self.has_parts)?;
        self.part_bytes += 256 + json.len();
        if self.part_bytes > CACHE_BYTES {
            self.parts.clear();
            self.part_bytes = 0;
        }
        Ok(self.parts.entry(id).or_insert(Part::from_json(&json)?).clone())
    }
}
