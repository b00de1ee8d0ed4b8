//! The postings that are not in the index yet, kept for the next lookup.

use anyhow::Result;
use rusqlite::Connection;

use crate::store::{Key, Shelf, keys, postings};

/// Past this many, most have gone into the index since they were read, and the memory starts again.
const MOST_POSTINGS: usize = 200_000;

#[derive(Default)]
pub struct Waiting {
    last_seq: i64,
    /// In order, for each of [`Shelf::ALL`].
    postings: [Vec<i64>; 4],
}

impl Waiting {
    pub fn catch_up(&mut self, db: &Connection) -> Result<()> {
        if self.postings.iter().map(Vec::len).sum::<usize>() > MOST_POSTINGS {
            *self = Self::default();
        }
        let sql = "SELECT last_seq, shelf, postings FROM waiting_postings WHERE last_seq > ? ORDER BY last_seq";
        let mut select = db.prepare_cached(sql)?;
        let mut rows = select.query([self.last_seq])?;
        // An error leaves the memory empty, and not out of order.
        let mut known = std::mem::take(self);
        let before = known.last_seq;
        while let Some(row) = rows.next()? {
            let name = row.get_ref(1)?.as_str()?;
            if let Some(at) = Shelf::ALL.iter().position(|shelf| shelf.name() == name) {
                known.postings[at].extend(postings::decode(row.get_ref(2)?.as_bytes()?));
            }
            known.last_seq = row.get(0)?;
        }
        if known.last_seq != before {
            known.postings.iter_mut().for_each(|postings| postings.sort());
        }
        *self = known;
        Ok(())
    }

    /// The numbers of the records in one segment that may have `key`. `shelf` is a place in [`Shelf::ALL`].
    pub fn find(&self, shelf: usize, key: Key, segment: i64) -> impl Iterator<Item = i64> {
        let (all, wanted) = (&self.postings[shelf], key.postings(segment));
        let rest = &all[all.partition_point(|posting| posting < wanted.start())..];
        rest.iter().take_while(move |posting| *posting <= wanted.end()).map(|posting| keys::seq_of(*posting))
    }
}
