//! Which segments of the index can have a key. A lookup would otherwise seek in every one, and one question may make thousands.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::store::{
    Key, Shelf,
    keys::{KeySet, segment},
};

/// Reading the summaries' keys takes about as long as this many lookups without them.
pub const LOOKUPS_BEFORE_READING: usize = if cfg!(test) { 1 } else { 8 };
/// They take 8 KiB each.
const MOST_SETS: usize = 2048;

/// The keys of one shelf's summaries, oldest first. What they say stays true when records are pruned.
#[derive(Default)]
pub struct Segments(Vec<(RangeInclusive<i64>, KeySet)>);

impl Segments {
    /// Reads the keys of the newest summaries that it does not have yet.
    pub fn catch_up(&mut self, db: &Connection, shelf: Shelf) -> Result<()> {
        let sql =
            "SELECT first_seq, last_seq, keys FROM summaries WHERE shelf = ? AND last_seq > ? ORDER BY last_seq DESC";
        let (known, newest) = (self.0.len(), self.0.last().map_or(0, |(seqs, _)| *seqs.end()));
        let mut select = db.prepare_cached(sql)?;
        let rows = select.query_map(params![shelf.name(), newest], |row| {
            let seqs = row.get(0)?..=row.get(1)?;
            Ok(row.get_ref(2)?.as_bytes().ok().and_then(KeySet::from_bytes).map(|keys| (seqs, keys)))
        })?;
        let newer = rows.take(MOST_SETS).collect::<Result<Vec<_>, _>>()?;
        self.0.extend(newer.into_iter().rev().flatten());
        self.0.drain(..self.0.len().saturating_sub(MOST_SETS).min(known));
        Ok(())
    }

    /// The segments in which one of the records `among` may have `key`, in order.
    pub fn with(&self, key: Key, among: &RangeInclusive<i64>) -> Vec<i64> {
        let mut segments: Vec<i64> = vec![];
        let mut add = |first: i64, last: i64| {
            if first <= last {
                segments.extend(segment(first).max(segments.last().map_or(0, |last| last + 1))..=segment(last));
            }
        };
        let mut next = *among.start();
        for (without, _) in self.0.iter().filter(|(_, keys)| !keys.may_have(key)) {
            add(next, without.start().saturating_sub(1).min(*among.end()));
            next = next.max(without.end().saturating_add(1));
        }
        add(next, *among.end());
        segments
    }
}
