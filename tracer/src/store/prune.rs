//! Keeps the store within its limits, and notes what that costs the answers.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior, params};

use super::{
    DroppedKind, Limits, Shelf, file_bytes,
    fold::{Count, Counts},
    keys::{self, Key},
    limits::Usage,
    marks, minute,
    rows::{Entry, RowReader},
    shelver::{PART_OVERHEAD, ROW_OVERHEAD, Shelver},
    writer::Writer,
};
use crate::record::{Record, Time};

const PAGE: u64 = 4096;
/// The most rows removed in one transaction.
const STEP_ROWS: usize = 5000;
/// Once it has made room for the next batch, pruning gives way to that batch after this long.
const TURN: Duration = Duration::from_millis(200);
/// A record with more postings than this has them removed with it, and not later with their segment.
const FEW_POSTINGS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Done,
    MoreToDo,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    OlderThan(Time),
    Size,
}

/// One turn of pruning.
struct Pruning<'a> {
    db: &'a Connection,
    shelver: &'a mut Shelver,
    limits: &'a Limits,
    rows: RowReader,
    next_seq: i64,
}

/// Removes records by age and then by size, and gives the room back to the disk.
pub fn prune(writer: &mut Writer, limits: &Limits, folder: &Path) -> Result<Progress> {
    let Writer { db, shelver, next_seq, .. } = writer;
    let mut pruning = Pruning { db, shelver, limits, rows: RowReader::default(), next_seq: *next_seq };
    let start = Instant::now();
    let goal = pruning.usage()?.total.saturating_sub(2 * limits.step_bytes());
    let mut progress = Progress::MoreToDo;
    while progress == Progress::MoreToDo {
        let usage = pruning.usage()?;
        let has_room = usage.total <= goal || limits.shelves_to_shorten(usage).is_empty();
        if has_room && start.elapsed() > TURN {
            break;
        }
        limits.restart_log_if_long(db, folder)?;
        progress = pruning.step(usage)?;
    }

    // The file itself gets shorter only at a checkpoint.
    if progress == Progress::Done && file_bytes(folder, "") > limits.max_bytes - limits.wal_bytes() {
        db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    }
    Ok(progress)
}

impl Pruning<'_> {
    fn number(&self, sql: &str) -> Result<Option<i64>> {
        Ok(self.db.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }

    fn free_pages(&self) -> Result<u64> {
        Ok(self.number("PRAGMA freelist_count")?.unwrap_or(0).cast_unsigned())
    }

    fn usage(&self) -> Result<Usage> {
        let bytes = |shelf| marks::get(self.db, &marks::bytes_of(shelf)).map(|bytes| bytes.unwrap_or(0).max(0) as u64);
        let pages = self.number("PRAGMA page_count")?.unwrap_or(0).cast_unsigned();
        Ok(Usage {
            total: (pages - self.free_pages()?) * PAGE,
            routine: bytes(Shelf::Routine)?,
            noise: bytes(Shelf::Noise)?,
            counts: bytes(Shelf::Counts)?,
        })
    }

    /// Does the most urgent piece of work, in one transaction.
    fn step(&mut self, usage: Usage) -> Result<Progress> {
        let cutoff = Time::now().minus(self.limits.retention);
        // A store has one beginning, so nothing can go for its age while older, imported records must stay.
        let has_fresh_import = marks::get(self.db, marks::IMPORTED)?.is_some_and(|time| Time(time) > cutoff);
        let by_age =
            Shelf::ALL.map(|shelf| (shelf, Reason::OlderThan(if has_fresh_import { Time::MIN } else { cutoff })));
        let by_size = self.limits.shelves_to_shorten(usage).iter().map(|shelf| (*shelf, Reason::Size));
        let transaction = rusqlite::Transaction::new_unchecked(self.db, TransactionBehavior::Immediate)?;
        let mut has_worked = self.remove_format_1_parts()?;
        for (shelf, reason) in by_age.into_iter().chain(by_size) {
            has_worked = has_worked || self.shorten(shelf, reason)?;
        }
        has_worked = has_worked || self.release_pages()?;
        transaction.commit()?;
        Ok(if has_worked { Progress::MoreToDo } else { Progress::Done })
    }

    /// Some free pages are left, for the next batch to use.
    fn release_pages(&self) -> Result<bool> {
        let step = self.limits.step_bytes() / PAGE;
        let spare = self.free_pages()?.saturating_sub(step);
        if spare > 0 {
            let mut vacuum = self.db.prepare(&format!("PRAGMA incremental_vacuum({})", spare.min(step / 2)))?;
            vacuum.query_map([], |_| Ok(()))?.try_for_each(|page| page)?;
        }
        Ok(spare > 0 && self.free_pages()? < spare + step)
    }

    /// Format 1 notes only the last segment that uses a part.
    fn remove_format_1_parts(&self) -> Result<bool> {
        let last = marks::get(self.db, marks::FORMAT_1_LAST_SEQ)?.unwrap_or(0);
        let first = self.number("SELECT min(seq) FROM records")?.filter(|first| *first <= last);
        let sql = "DELETE FROM shared WHERE id IN (SELECT id FROM shared WHERE segment < ? LIMIT ?)";
        // Each has a place of its own in the index of digests, and so may change a page of its own.
        let most = (self.limits.step_bytes() / PAGE / 2).cast_signed();
        Ok(self.db.prepare_cached(sql)?.execute([first.map_or(i64::MAX, keys::segment), most])? > 0)
    }

    /// Removes a shelf's oldest records, and says whether there were any to remove.
    fn shorten(&mut self, shelf: Shelf, reason: Reason) -> Result<bool> {
        let suffix = shelf.suffix();
        // A part of one record's own may change a page, so a small store takes small steps.
        let most_rows = STEP_ROWS.min((self.limits.step_bytes() / PAGE) as usize);
        let most_bytes = (self.limits.step_bytes() / 8) as usize;
        let (selection, before) = match reason {
            Reason::OlderThan(cutoff) => ("time < ? ORDER BY time", cutoff.0),
            Reason::Size => ("seq < ? ORDER BY seq", i64::MAX),
        };
        let sql = format!("SELECT time, seq, body FROM records{suffix} WHERE {selection} LIMIT {most_rows}");
        // Only noise needs its callers: for its counts, and to find all its postings.
        let rows = if shelf < Shelf::Routine { &mut self.rows } else { &mut RowReader::without_callers() };
        let oldest = rows.read(self.db, &sql, [before], most_bytes)?;
        if oldest.is_empty() {
            return Ok(false);
        }
        self.remove(shelf, &oldest)?;
        if reason == Reason::Size && shelf != Shelf::Changes {
            self.note_dropped(shelf, &oldest)?;
        } else {
            self.note_kept_since(reason, &oldest)?;
        }
        if reason == Reason::Size && shelf == Shelf::Noise {
            self.fold(&oldest)?;
        }
        self.remove_unused(shelf)?;
        Ok(true)
    }

    fn remove(&mut self, shelf: Shelf, entries: &[Entry]) -> Result<()> {
        let suffix = shelf.suffix();
        let mut postings = vec![];
        let mut keys = vec![];
        for Entry { position, record, .. } in entries {
            let Some(record) = record else { continue };
            // Noise must leave nothing behind, since only its own room may be used for it.
            if record.all_effects().count() > FEW_POSTINGS || shelf < Shelf::Routine {
                Key::all_of(record, &mut keys);
                postings.extend(keys.iter().map(|key| key.posting(position.seq)));
            }
        }
        let mut seqs: Vec<_> = entries.iter().map(|entry| entry.position.seq).collect();
        seqs.sort_unstable();
        self.shelver.remove_summaries(self.db, shelf, &seqs)?;
        for entry in entries.iter().filter(|entry| entry.replaced_by.is_some()) {
            self.db.prepare_cached("DELETE FROM replaced WHERE seq = ?")?.execute([entry.position.seq])?;
        }
        for (table, column, values) in [("records", "seq", seqs), ("postings", "posting", postings)] {
            let sql = format!("DELETE FROM {table}{suffix} WHERE {column} IN (SELECT value FROM json_each(?))");
            self.db.prepare_cached(&sql)?.execute([serde_json::to_string(&values)?])?;
        }
        let bytes: usize = entries.iter().map(|entry| ROW_OVERHEAD + entry.bytes).sum();
        marks::add(self.db, &marks::bytes_of(shelf), -i64::try_from(bytes)?)
    }

    /// Removes the postings and parts that only removed records used.
    fn remove_unused(&mut self, shelf: Shelf) -> Result<()> {
        let suffix = shelf.suffix();
        let first = self.number(&format!("SELECT min(seq) FROM records{suffix}"))?;
        let first_posting = keys::first_posting(first.map_or(keys::segment(self.next_seq) + 1, keys::segment));
        self.db.prepare_cached(&format!("DELETE FROM postings{suffix} WHERE posting < ?"))?.execute([first_posting])?;
        let sql = "DELETE FROM parts WHERE shelf = ? AND last_seq < ? RETURNING octet_length(body)";
        let mut parts = self.db.prepare_cached(sql)?;
        let sizes = parts.query_map(params![shelf.name(), first.unwrap_or(i64::MAX)], |row| row.get::<_, i64>(0))?;
        let bytes = sizes.map(|size| Ok(PART_OVERHEAD as i64 + size?)).sum::<Result<i64>>()?;
        if first.is_some() {
            return marks::add(self.db, &marks::bytes_of(shelf), -bytes);
        }
        self.shelver.forget(shelf);
        marks::set(self.db, &marks::bytes_of(shelf), 0)
    }

    /// Moves the beginning of the whole store past `removed`.
    fn note_kept_since(&self, reason: Reason, removed: &[Entry]) -> Result<()> {
        let Some(kept_since) = removed.iter().map(after).max() else { return Ok(()) };
        marks::raise(self.db, marks::KEPT_SINCE, kept_since.0)?;
        if reason == Reason::Size {
            marks::raise(self.db, marks::CUT_BY_SIZE, kept_since.0)?;
        }
        // The newest stretch stays, since it says whose store this is and until when it was written.
        for sql in [
            "DELETE FROM coverage WHERE until < min(?, (SELECT max(until) FROM coverage)) AND ended IS NOT NULL",
            "DELETE FROM watches WHERE until < ?",
            "DELETE FROM dropped WHERE until < ?",
        ] {
            self.db.prepare_cached(sql)?.execute([kept_since.0])?;
        }
        self.db.prepare_cached("DELETE FROM long_requests WHERE minute < ?")?.execute([minute(kept_since)])?;
        Ok(())
    }

    fn note_dropped(&self, shelf: Shelf, removed: &[Entry]) -> Result<()> {
        let mut kinds = HashMap::<DroppedKind, Time>::new();
        for entry in removed.iter().filter(|entry| entry.record.as_ref().is_none_or(Record::is_activity)) {
            let until = kinds.entry(DroppedKind::of(shelf, entry.record.as_ref())).or_default();
            *until = after(entry).max(*until);
        }
        let sql = "INSERT INTO dropped VALUES (?, ?) ON CONFLICT DO UPDATE SET until = max(until, excluded.until)";
        for (kind, until) in kinds {
            self.db.prepare_cached(sql)?.execute(params![serde_json::to_string(&kind)?, until.0])?;
        }
        Ok(())
    }

    /// Adds removed noise to the counts of its minutes.
    fn fold(&mut self, removed: &[Entry]) -> Result<()> {
        let mut minutes: Vec<_> = removed.iter().map(|entry| minute(entry.position.time)).collect();
        minutes.sort_unstable();
        minutes.dedup();
        let mut counts = Counts::default();
        for minute in minutes {
            let sql =
                "SELECT time, seq, body FROM records_counts WHERE time >= ?1 * 60000000 AND time < (?1 + 1) * 60000000";
            let mut earlier = self.rows.read(self.db, sql, [minute], usize::MAX)?;
            earlier.retain(|entry| entry.record.is_some());
            self.remove(Shelf::Counts, &earlier)?;
            for Entry { position, record, .. } in earlier {
                if let Some(Record::Request(request)) = record {
                    counts.resume(Count { seq: position.seq, request });
                }
            }
        }
        for entry in removed {
            if let Some(record @ Record::Request(request)) = &entry.record {
                counts.add(entry.position.seq, request, record.end());
            }
        }
        let records: Vec<_> = counts.into_counts().map(|count| (count.seq, Record::Request(count.request))).collect();
        let numbered: Vec<_> = records.iter().map(|(seq, record)| (*seq, record)).collect();
        self.shelver.put(self.db, Shelf::Counts, &numbered)
    }
}

/// The first instant that a removed record says nothing about. A clock that was once ahead must not put that in the future.
fn after(entry: &Entry) -> Time {
    entry.record.as_ref().map_or(entry.position.time, Record::end).plus_micros(1).min(Time::now())
}
