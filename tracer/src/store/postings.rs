//! Writes postings. They wait in a plain list until their segment is over, and then go into the index in order.
//!
//! A batch's postings are scattered over their whole segment, so putting them into the index at once would rewrite up to
//! a page for each.

use ahash::HashMap;
use anyhow::Result;
use rusqlite::{Connection, params, params_from_iter};

use super::{Limits, Shelf, keys};

/// So many go into one statement.
const AT_ONCE: usize = 128;
/// At most so many of one shelf's wait. Each question holds them in memory.
const MOST_WAITING: usize = 65_536;

pub struct Postings {
    most_waiting: usize,
    /// A shelf is absent until this writer has emptied its list once.
    waiting: HashMap<Shelf, Waiting>,
}

struct Waiting {
    segment: i64,
    count: usize,
}

/// The postings in a row of `waiting_postings`.
pub fn decode(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes))
}

fn put_on_list(db: &Connection, shelf: Shelf, last_seq: i64, postings: &[i64]) -> Result<()> {
    if !postings.is_empty() {
        let bytes: Vec<_> = postings.iter().map(|posting| posting.to_le_bytes()).collect();
        let mut insert = db.prepare_cached("INSERT INTO waiting_postings VALUES (?, ?, ?)")?;
        insert.execute(params![last_seq, shelf.name(), bytes.as_flattened()])?;
    }
    Ok(())
}

fn put_in_index(db: &Connection, shelf: Shelf, postings: &mut [i64]) -> Result<()> {
    postings.sort_unstable();
    let values = ["(?)"; AT_ONCE].join(",");
    let mut insert = db.prepare_cached(&format!("INSERT OR IGNORE INTO postings{} VALUES {values}", shelf.suffix()))?;
    for chunk in postings.chunks(AT_ONCE) {
        // The last chunk is filled up with repeats, which are ignored.
        insert.execute(params_from_iter(chunk.iter().cycle().take(AT_ONCE)))?;
    }
    Ok(())
}

impl Postings {
    pub fn new(limits: &Limits) -> Self {
        // Moving them must take only a small part of one transaction's room.
        let most_waiting = MOST_WAITING.min((limits.step_bytes() / 128) as usize);
        Self { most_waiting, waiting: HashMap::default() }
    }

    /// Takes the postings of a shelf's new records, of which `last_seq` is the last.
    pub fn add(&mut self, db: &Connection, shelf: Shelf, last_seq: i64, mut postings: Vec<i64>) -> Result<()> {
        // Noise must leave nothing behind when it is pruned.
        if shelf < Shelf::Routine {
            return put_in_index(db, shelf, &mut postings);
        }
        let segment = keys::segment(last_seq);
        let has_room = |waiting: &&mut Waiting| waiting.count + postings.len() <= self.most_waiting;
        if let Some(waiting) =
            self.waiting.get_mut(&shelf).filter(|waiting| waiting.segment == segment).filter(has_room)
        {
            waiting.count += postings.len();
            return put_on_list(db, shelf, last_seq, &postings);
        }

        let mut select = db.prepare_cached("SELECT postings FROM waiting_postings WHERE shelf = ?")?;
        let mut rows = select.query([shelf.name()])?;
        while let Some(row) = rows.next()? {
            postings.extend(decode(row.get_ref(0)?.as_bytes()?));
        }
        db.prepare_cached("DELETE FROM waiting_postings WHERE shelf = ?")?.execute([shelf.name()])?;
        let mut open: Vec<_> = postings.extract_if(.., |posting| *posting >= keys::first_posting(segment)).collect();
        if open.len() > self.most_waiting / 2 {
            postings.append(&mut open);
        }
        put_in_index(db, shelf, &mut postings)?;
        self.waiting.insert(shelf, Waiting { segment, count: open.len() });
        put_on_list(db, shelf, last_seq, &open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        pipeline::Batch,
        record::{Effect, Internal, ObjectKey, Op, Record, Time},
        store::{Key, Reader, writer::Writer},
    };

    #[test]
    fn a_lookup_finds_every_record_wherever_its_postings_are() -> Result<()> {
        let folder = tempfile::tempdir()?;
        // The list is full at 2,048 postings, and the segment ends among these records.
        let (limits, first_seq) = (Limits { max_bytes: 4 << 20, ..Limits::NONE }, 13_000);
        let mut writer = Writer::open(folder.path(), &limits)?;
        writer.next_seq = first_seq;
        let mut reader = Reader::open(folder.path())?;
        let change = |seq: i64| {
            let object = ObjectKey { resource: "pods".into(), name: (seq % 100).to_string(), ..ObjectKey::default() };
            let effects = vec![Effect::new(Op::Updated, object)];
            Record::Internal(Internal { time: Time(seq), effects, ..Internal::default() }).into()
        };
        for batch in 0..60 {
            if batch % 25 == 24 {
                writer = Writer::open(folder.path(), &limits)?;
            }
            let end = writer.next_seq + 70;
            writer.append(&Batch { records: (writer.next_seq..end).map(change).collect(), coverage: vec![] })?;
            let expected: Vec<_> = (first_seq..end).filter(|seq| seq % 100 == batch).collect();
            for reader in [&mut reader, &mut Reader::open(folder.path())?] {
                let found = reader.find(&[Key::object("pods", &batch.to_string())], 0..=i64::MAX, usize::MAX)?;
                assert_eq!(found.unwrap().iter().map(|position| position.seq).collect::<Vec<_>>(), expected);
            }
        }
        Ok(())
    }
}
