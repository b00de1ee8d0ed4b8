//! Reads a store in the order in which it was written, for an export, and remembers how far that got.
//!
//! The bookmark is a file beside the store and not a row in it, so that it outlives a store that is replaced.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{FILE, Reader, codec, disk};
use crate::record::{Gap, GapCause, Record, Time};

/// A bookmark is padded to this size and written in place, which needs no free room on the disk.
const BOOKMARK_BYTES: usize = 2048;

pub struct Feed {
    folder: PathBuf,
    file: PathBuf,
    node: Arc<str>,
    bookmark: Bookmark,
    open: Option<OpenStore>,
}

struct OpenStore {
    reader: Reader,
    /// The file is held open, so no other can get this number.
    inode: u64,
}

#[derive(Default, Deserialize, Serialize)]
struct Bookmark {
    /// When the store was created that `seq` belongs to. `None` before any store has been seen.
    store: Option<i64>,
    /// The number of the last record that is dealt with, and its time.
    seq: i64,
    time: i64,
    /// A loss that the export has yet to report.
    owed: Option<disk::Gap>,
}

/// The next records of a feed.
#[derive(Default)]
pub struct Portion {
    pub records: Vec<Record>,
    /// What should have come before or among them, and cannot.
    pub losses: Vec<Gap>,
    pub has_more: bool,
    /// Where the feed is once these are dealt with.
    end: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    store: i64,
    seq: i64,
    time: Time,
}

impl Portion {
    pub fn is_empty(&self) -> bool {
        self.end.is_none()
    }
}

impl Feed {
    /// A feed that has no bookmark yet starts at the store's end.
    pub fn new(folder: &Path, name: &str, node: &Arc<str>) -> Self {
        let file = folder.join(format!("export-{name}.json"));
        let saved = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        // If the store cannot be opened now, all that it gets later is new.
        let bookmark = saved.or_else(|| first_bookmark(folder, name).ok()).unwrap_or_default();
        let feed = Self { folder: folder.into(), file, node: node.clone(), bookmark, open: None };
        feed.save();
        feed
    }

    pub fn position(&self) -> i64 {
        self.bookmark.seq
    }

    /// The loss that was owed when the feed was last advanced, in this run or an earlier one.
    pub fn take_owed(&mut self) -> Option<Gap> {
        self.bookmark.owed.take().map(codec::decode_gap)
    }

    fn reader(&mut self) -> Result<&mut Reader> {
        let inode = fs::metadata(self.folder.join(FILE))?.ino();
        let open = match self.open.take().filter(|open| open.inode == inode) {
            Some(open) => open,
            None => OpenStore { reader: Reader::open(&self.folder)?, inode },
        };
        Ok(&mut self.open.insert(open).reader)
    }

    /// The records after the last [`Self::advance`].
    pub fn peek(&mut self, limit: u32) -> Result<Portion> {
        let store = self.reader()?.created()?.context("it has not been migrated yet")?;
        let Bookmark { seq, time, .. } = self.bookmark;
        let node = self.node.clone();
        let gap = |from: Time, to: Time, cause, reason: &str| Gap::new(&node, from, to, cause, reason);
        if self.bookmark.store != Some(store.0) {
            let reason = "the store was replaced, perhaps before the collector had taken all of it";
            let loss = self.bookmark.store.map(|_| gap(Time(time), store, GapCause::StoreReplaced, reason));
            let end = Some(Place { store: store.0, seq: 0, time: store });
            return Ok(Portion { records: vec![], losses: loss.into_iter().collect(), has_more: true, end });
        }

        let reader = self.reader()?;
        let entries = reader.written_after(seq, limit)?;
        let Some(last) = entries.last().map(|entry| entry.position) else { return Ok(Portion::default()) };
        let times = || entries.iter().map(|entry| entry.position.time).chain([Time(time)]);
        let from = times().min().unwrap_or_default();
        let to =
            entries.iter().flat_map(|entry| &entry.record).map(Record::end).chain(times()).max().unwrap_or_default();
        let pruned = (last.seq - seq).cast_unsigned() - entries.len() as u64;
        let unreadable = entries.iter().filter(|entry| entry.record.is_none()).count() as u64;
        let losses = [
            (pruned, GapCause::Pruned, "the store had pruned them before the collector took them"),
            (unreadable, GapCause::Unreadable, "their rows in the store do not decode"),
        ];
        let losses = losses.into_iter().filter(|(count, ..)| *count > 0);
        Ok(Portion {
            losses: losses.map(|(count, cause, reason)| gap(from, to, cause, reason).losing(count)).collect(),
            records: entries.into_iter().filter_map(|entry| entry.record).collect(),
            has_more: last.seq < reader.last_seq()?,
            end: Some(Place { store: store.0, seq: last.seq, time: last.time }),
        })
    }

    /// Moves past `portion`, and saves that together with the loss that is still `owed`.
    pub fn advance(&mut self, portion: &Portion, owed: Option<&Gap>) {
        if let Some(Place { store, seq, time }) = portion.end {
            self.bookmark = Bookmark { store: Some(store), seq, time: time.0, owed: None };
        }
        self.bookmark.owed = owed.map(codec::encode_gap);
        self.save();
    }

    /// If this fails, a restart only sends some records again.
    fn save(&self) {
        let Ok(mut json) = serde_json::to_vec(&self.bookmark) else { return };
        json.resize(json.len().max(BOOKMARK_BYTES), b' ');
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.file);
        _ = file.and_then(|file| file.write_all_at(&json, 0).and_then(|()| file.set_len(json.len() as u64)));
    }
}

/// Where format 1 noted that the feed was, or else the store's end.
fn first_bookmark(folder: &Path, name: &str) -> Result<Bookmark> {
    let reader = Reader::open(folder)?;
    Ok(Bookmark {
        store: Some(reader.created()?.context("it has not been migrated yet")?.0),
        seq: reader.mark(&format!("feed:{name}"))?.map_or_else(|| reader.last_seq(), Ok)?,
        time: reader.mark(&format!("feed:{name}:time"))?.unwrap_or_else(|| Time::now().0),
        owed: None,
    })
}
