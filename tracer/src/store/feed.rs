//! Reads a store in the order in which it was written, and remembers there how far it got.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use rusqlite::{Connection, OpenFlags};

use super::{
    FILE, Reader,
    writer::{mark, raise_mark},
};
use crate::record::{Record, Time};

pub struct Feed {
    folder: PathBuf,
    name: String,
    open: Option<Open>,
}

struct Open {
    reader: Reader,
    db: Connection,
    /// It is held open, so no other file can get its number.
    inode: u64,
    position: i64,
    /// Of the record at `position`.
    time: Time,
}

/// Some records, each with its number.
#[derive(Default)]
pub struct Portion {
    pub records: Vec<(i64, Record)>,
    /// How many before the first were pruned unread.
    pub pruned: u64,
    /// The number of the store's newest record.
    pub last_seq: i64,
}

impl Feed {
    /// A feed that the store does not know yet starts at its end.
    pub fn new(folder: &Path, name: &str) -> Self {
        let mut feed = Self { folder: folder.into(), name: format!("feed:{name}"), open: None };
        // If the store cannot be opened now, all that it gets later is new.
        feed.open = feed.connect(true).ok();
        feed
    }

    fn connect(&self, skip_old: bool) -> Result<Open> {
        let path = self.folder.join(FILE);
        let (inode, reader) = (fs::metadata(&path)?.ino(), Reader::open(&self.folder)?);
        let db =
            Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(Duration::from_millis(50))?;
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")?;
        let position = match mark(&db, &self.name)? {
            Some(position) => position,
            None if skip_old => reader.last_seq()?,
            None => 0,
        };
        let time =
            mark(&db, &format!("{}:time", self.name))?.map_or_else(|| reader.kept_since(), |time| Ok(Time(time)))?;
        let mut open = Open { reader, db, inode, position, time };
        open.advance(&self.name, position, time);
        Ok(open)
    }

    /// The records after the last [`Self::advance`].
    pub fn peek(&mut self, limit: u32) -> Result<Portion> {
        let inode = fs::metadata(self.folder.join(FILE))?.ino();
        let open = match self.open.take().filter(|open| open.inode == inode) {
            Some(open) => self.open.insert(open),
            None => self.open.insert(self.connect(false)?),
        };
        let last_seq = open.reader.last_seq()?;
        let mut records: Vec<_> = open
            .reader
            .written_after(open.position, limit)?
            .into_iter()
            .map(|(cursor, record)| (cursor.seq, record))
            .collect();
        let first = records.first().map_or(open.position + 1, |(seq, _)| *seq);
        // A later hole is then at the start of a later portion.
        records.truncate((first..).zip(&records).take_while(|(expected, (seq, _))| seq == expected).count());
        Ok(Portion { records, pruned: (first - open.position - 1).cast_unsigned(), last_seq })
    }

    pub fn position(&self) -> i64 {
        self.open.as_ref().map_or(0, |open| open.position)
    }

    pub fn time(&self) -> Time {
        self.open.as_ref().map_or(Time(0), |open| open.time)
    }

    pub fn advance(&mut self, seq: i64, time: Time) {
        if let Some(open) = &mut self.open {
            open.advance(&self.name, seq, time);
        }
    }
}

impl Open {
    fn advance(&mut self, name: &str, seq: i64, time: Time) {
        (self.position, self.time) = (seq, time);
        // If this cannot be saved, a restart only sends some records again.
        _ = raise_mark(&self.db, name, seq).and_then(|()| raise_mark(&self.db, &format!("{name}:time"), time.0));
    }
}
