//! The summary of a shelf's newest records, which the writer keeps in memory until it is full.

use ahash::HashMap;
use anyhow::Result;
use prost::Message;
use rusqlite::{Connection, params};

use super::{OVERHEAD, SUMMARY_LINES, shape};
use crate::{
    record::{Record, Time},
    store::{
        LONG_REQUEST, Shelf,
        codec::Callers,
        disk,
        keys::{Key, KeySet},
        marks,
        rows::{Entry, Position, RowReader},
        wire::{Wire, zigzag},
    },
};

/// A summary is also full once its texts take this much, so that it fits into the smallest store's transaction.
const MOST_TEXT_BYTES: usize = 128 << 10;

pub struct Draft {
    /// It tells of every record of its shelf from this number on.
    pub first_seq: i64,
    last_seq: i64,
    /// That of the last line.
    last: Position,
    earliest: Time,
    latest: Time,
    keys: KeySet,
    body: disk::Summary,
    lines: usize,
    callers: Column,
    shapes: Column,
    namespaces: Column,
    names: Column,
    /// Room in which to put a text together.
    text: Vec<u8>,
}

#[derive(Default)]
struct Column {
    disk: disk::Column,
    /// How many texts it has.
    count: u16,
    /// Where a text is, by its hash. Of two with one hash, the second is stored each time that it comes.
    known: HashMap<u64, Known>,
}

#[derive(Clone, Copy)]
struct Known {
    number: u16,
    start: u32,
    length: u32,
}

impl Column {
    fn push(&mut self, text: &[u8]) {
        let disk::Column { numbers, lengths, texts } = &mut self.disk;
        let next = Known { number: self.count, start: texts.len() as u32, length: text.len() as u32 };
        let hash = self.known.hasher().hash_one(text);
        let Known { number, start, length } = *self.known.entry(hash).or_insert(next);
        let is_same = || length == next.length && (text.is_empty() || texts[start as usize..].starts_with(text));
        if number != next.number && is_same() {
            return numbers.extend(number.to_le_bytes());
        }
        numbers.extend(next.number.to_le_bytes());
        Wire(lengths).varint(text.len() as u64);
        texts.extend_from_slice(text);
        self.count += 1;
    }

    fn take(&mut self) -> disk::Column {
        self.known.clear();
        self.count = 0;
        std::mem::take(&mut self.disk)
    }
}

impl Draft {
    pub fn new(first_seq: i64) -> Self {
        Self {
            first_seq,
            last_seq: first_seq,
            last: Position { time: Time(0), seq: 0 },
            earliest: Time::MAX,
            latest: Time::MIN,
            keys: KeySet::default(),
            body: disk::Summary::default(),
            lines: 0,
            callers: Column::default(),
            shapes: Column::default(),
            namespaces: Column::default(),
            names: Column::default(),
            text: vec![],
        }
    }

    /// Begins with the newest records that the last writer left without a summary, so that short runs add up to one.
    pub fn resume(db: &Connection, shelf: Shelf, next_seq: i64) -> Result<Self> {
        let table = format!("records{}", shelf.suffix());
        let sql = format!(
            "SELECT time, seq, body FROM {table} WHERE seq > max(
                 coalesce((SELECT max(last_seq) FROM summaries WHERE shelf = ?), 0),
                 coalesce((SELECT seq FROM {table} ORDER BY seq DESC LIMIT 1 OFFSET {SUMMARY_LINES}), 0)
             ) ORDER BY seq"
        );
        let mut select = db.prepare(&sql)?;
        let mut rows = select.query([shelf.name()])?;
        let (mut draft, mut reader, mut keys) = (None, RowReader::default(), vec![]);
        while let Some(row) = rows.next()? {
            let Entry { position, record, replaced_by, callers, .. } = reader.entry(db, row)?;
            draft.take_if(|draft: &mut Self| record.is_none() || draft.text_bytes() >= MOST_TEXT_BYTES);
            if let Some(record) = record {
                Key::all_of(&record, &mut keys);
                // Before format 3, only its row says that a record is replaced.
                let callers = callers.filter(|_| replaced_by.is_none());
                draft.get_or_insert_with(|| Self::new(position.seq)).add(position, &record, callers, &keys);
            }
        }
        Ok(draft.unwrap_or_else(|| Self::new(next_seq)))
    }

    fn text_bytes(&self) -> usize {
        self.shapes.disk.texts.len() + self.namespaces.disk.texts.len() + self.names.disk.texts.len()
    }

    /// Takes the shelf's next record. Without `callers`, its line only says to read its row.
    pub fn add(&mut self, position: Position, record: &Record, callers: Option<Callers>, keys: &[Key]) {
        self.last_seq = position.seq;
        keys.iter().for_each(|key| self.keys.insert(*key));
        if !record.is_activity() {
            return;
        }
        if record.end().since(position.time) > LONG_REQUEST {
            self.body.long_lines.push(self.lines as u32);
        }
        self.lines += 1;
        let mut positions = Wire(&mut self.body.positions);
        positions.varint(position.seq.wrapping_sub(self.last.seq).cast_unsigned());
        positions.varint(zigzag(position.time.0.wrapping_sub(self.last.time.0)));
        self.text.clear();
        let subject = shape::write(record, &mut self.text).filter(|_| callers.is_some());
        self.shapes.push(if subject.is_some() { &self.text } else { &[] });
        self.text.clear();
        if let Some(Callers { identity, sender }) = callers.filter(|_| subject.is_some()) {
            [sender].into_iter().chain(identity).for_each(|id| Wire(&mut self.text).varint(id.cast_unsigned()));
        }
        self.callers.push(&self.text);
        let subject = subject.unwrap_or_default();
        self.namespaces.push(subject.namespace.as_bytes());
        self.names.push(subject.name.as_bytes());
        self.last = position;
        self.earliest = self.earliest.min(position.time);
        self.latest = self.latest.max(position.time);
    }

    /// If it is full, writes it and begins the next.
    pub fn write_if_full(&mut self, db: &Connection, shelf: Shelf) -> Result<()> {
        if self.lines < SUMMARY_LINES && self.text_bytes() < MOST_TEXT_BYTES {
            return Ok(());
        }
        let [callers, shapes, namespaces] =
            [&mut self.callers, &mut self.shapes, &mut self.namespaces].map(|column| Some(column.take()));
        let body = disk::Summary { callers, shapes, namespaces, ..std::mem::take(&mut self.body) }.encode_to_vec();
        let (keys, names) = (self.keys.bytes(), self.names.take().encode_to_vec());
        let Self { first_seq, last_seq, earliest, latest, .. } = *self;
        db.prepare_cached("INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            shelf.name(),
            first_seq,
            last_seq,
            earliest.0,
            latest.0,
            keys,
            body,
            names
        ])?;
        marks::add(db, &marks::bytes_of(shelf), (OVERHEAD + keys.len() + body.len() + names.len()).try_into()?)?;
        // The columns keep the room that their maps have grown to.
        let [callers, shapes, namespaces, names] =
            [&mut self.callers, &mut self.shapes, &mut self.namespaces, &mut self.names].map(std::mem::take);
        *self = Self { callers, shapes, namespaces, names, ..Self::new(last_seq + 1) };
        Ok(())
    }
}
