//! Puts records on their shelves, with their parts, postings and summaries.

use std::collections::hash_map::Entry;

use ahash::HashMap;
use anyhow::Result;
use ring::digest::{SHA256, digest};
use rusqlite::{Connection, OptionalExtension, params};

use super::{
    LONG_REQUEST, Limits, Shelf, codec,
    keys::Key,
    marks,
    parts::PartRef,
    postings::Postings,
    rows::Position,
    summary::{self, Draft, SUMMARY_LINES},
};
use crate::record::Record;

/// Past this many bytes of JSON, the memory of one shelf's parts starts again.
const CACHE_BYTES: usize = 4 << 20;
/// A part that is used again is promised to at most this many further records.
const LONGEST_LEASE: i64 = 262_144;
/// So many rows go into one statement, which keeps its places in the table and the index from one to the next.
const ROWS_AT_ONCE: usize = 16;
/// Roughly what a row takes beside its body: its number, its time, and its entries in the indexes.
pub const ROW_OVERHEAD: usize = 64;
pub const PART_OVERHEAD: usize = 128;

/// Puts records on shelves, and remembers which parts are there already.
pub struct Shelver {
    postings: Postings,
    parts: HashMap<Shelf, KnownParts>,
    /// A shelf has `None` after some of its draft's records were pruned.
    drafts: HashMap<Shelf, Option<Draft>>,
}

#[derive(Default)]
struct KnownParts {
    /// By [`PartRef::write_key`].
    leases: HashMap<Box<[u8]>, Lease>,
    key: Vec<u8>,
    bytes: usize,
}

/// A part's row, which stays until every record up to `last_seq` has gone from the shelf.
#[derive(Clone, Copy)]
struct Lease {
    id: i64,
    last_seq: i64,
}

impl Shelver {
    pub fn new(limits: &Limits) -> Self {
        Self { postings: Postings::new(limits), parts: HashMap::default(), drafts: HashMap::default() }
    }

    /// Writes each record under its number, with its postings and parts.
    pub fn put(&mut self, db: &Connection, shelf: Shelf, records: &[(i64, &Record)]) -> Result<()> {
        let (Some(&(first_seq, _)), Some(&(last_seq, _))) = (records.first(), records.last()) else { return Ok(()) };
        let table = format!("records{}", shelf.suffix());
        let known = self.parts.entry(shelf).or_default();
        let oldest: Option<i64> =
            db.prepare_cached(&format!("SELECT min(seq) FROM {table}"))?.query_row([], |row| row.get(0))?;
        let mut draft = match self.drafts.entry(shelf) {
            // Counts are rewritten, and come in no order.
            _ if shelf == Shelf::Counts => None,
            Entry::Occupied(known) => Some(known.into_mut().get_or_insert_with(|| Draft::new(first_seq))),
            Entry::Vacant(first) => first.insert(Some(Draft::resume(db, shelf, first_seq)?)).as_mut(),
        };
        let mut postings = Vec::with_capacity(records.len() * 4);
        let (mut keys, mut body, mut bytes) = (vec![], vec![], 0);
        let (many, rest) = records.split_at(records.len() - records.len() % ROWS_AT_ONCE);
        for (records, at_once) in [(many, ROWS_AT_ONCE), (rest, 1)] {
            // With `OR FAIL`, SQLite keeps no journal by which to undo one statement. An error undoes the whole batch.
            let values = vec!["(?, ?, ?)"; at_once].join(",");
            let mut insert = db.prepare_cached(&format!("INSERT OR FAIL INTO {table} VALUES {values}"))?;
            for (at, &(seq, record)) in (0..at_once).cycle().zip(records) {
                // A longer lease saves writes, and keeps an unused part for longer. In proportion to the shelf, both are small.
                let lease_end = seq + ((seq - oldest.unwrap_or(first_seq)) / 8).clamp(0, LONGEST_LEASE);
                body.clear();
                let callers =
                    codec::encode(record, &mut body, |part| known.id(db, shelf, part, seq, lease_end, &mut bytes))?;
                let time = codec::row_time(record);
                insert.raw_bind_parameter(3 * at + 1, seq)?;
                insert.raw_bind_parameter(3 * at + 2, time.0)?;
                insert.raw_bind_parameter(3 * at + 3, &body)?;
                if at + 1 == at_once {
                    insert.raw_execute()?;
                }
                bytes += ROW_OVERHEAD + body.len();
                Key::all_of(record, &mut keys);
                postings.extend(keys.iter().map(|key| key.posting(seq)));
                note_if_long(db, record)?;
                if let Some(draft) = &mut draft {
                    draft.add(Position { time, seq }, record, callers, &keys);
                    draft.write_if_full(db, shelf)?;
                }
            }
        }
        self.postings.add(db, shelf, last_seq, postings)?;
        marks::add(db, &marks::bytes_of(shelf), bytes.try_into()?)
    }

    /// Must be called when records go. `seqs` are in order.
    pub fn remove_summaries(&mut self, db: &Connection, shelf: Shelf, seqs: &[i64]) -> Result<()> {
        if let Some(draft) = self.drafts.get_mut(&shelf) {
            draft.take_if(|draft| seqs.last().is_some_and(|last| draft.first_seq <= *last));
        }
        let mut runs = seqs.chunk_by(|a, b| b - a <= SUMMARY_LINES as i64);
        runs.try_for_each(|run| summary::remove(db, shelf, run[0]..=run[run.len() - 1]))
    }

    /// Must be called when parts go whose leases have not run out.
    pub fn forget(&mut self, shelf: Shelf) {
        self.parts.remove(&shelf);
    }
}

impl KnownParts {
    /// The id of a part that the record `seq` uses. The size of a new row is added to `added`.
    fn id(
        &mut self,
        db: &Connection,
        shelf: Shelf,
        part: PartRef,
        seq: i64,
        lease_end: i64,
        added: &mut usize,
    ) -> Result<i64> {
        // A row whose lease has run out may be gone.
        let renew = "UPDATE parts SET last_seq = ? WHERE id = ?";
        self.key.clear();
        part.write_key(&mut self.key);
        if let Some(lease) = self.leases.get_mut(&self.key[..]) {
            if seq <= lease.last_seq {
                return Ok(lease.id);
            } else if db.prepare_cached(renew)?.execute([lease_end, lease.id])? == 1 {
                lease.last_seq = lease_end;
                return Ok(lease.id);
            }
        }
        let json = part.to_part().to_json()?;
        self.bytes += json.len();
        if self.bytes > CACHE_BYTES {
            self.leases.clear();
            self.bytes = 0;
        }
        let hash = digest(&SHA256, json.as_bytes());
        let sql = "UPDATE parts SET last_seq = max(last_seq, ?) WHERE shelf = ? AND digest = ? RETURNING id, last_seq";
        let stored = db.prepare_cached(sql)?.query_row(params![seq, shelf.name(), hash.as_ref()], |row| {
            Ok(Lease { id: row.get(0)?, last_seq: row.get(1)? })
        });
        let lease = match stored.optional()? {
            Some(lease) => lease,
            None => {
                *added += PART_OVERHEAD + json.len();
                let sql = "INSERT INTO parts (shelf, digest, last_seq, body) VALUES (?, ?, ?, ?)";
                let id = db.prepare_cached(sql)?.insert(params![shelf.name(), hash.as_ref(), seq, json])?;
                Lease { id, last_seq: seq }
            }
        };
        self.leases.insert(self.key[..].into(), lease);
        Ok(lease.id)
    }
}

/// Lets a question find a request that began long before its period, and reaches into it.
fn note_if_long(db: &Connection, record: &Record) -> Result<()> {
    let end = record.end();
    if record.is_activity() && end.since(record.time()) > LONG_REQUEST {
        let sql =
            "INSERT INTO long_requests VALUES (?, ?) ON CONFLICT DO UPDATE SET began = min(began, excluded.began)";
        db.prepare_cached(sql)?.execute([super::minute(end), record.time().0])?;
    }
    Ok(())
}
