//! Reads a store in the order in which it was written, for an export, and remembers how far that got.
//!
//! The bookmark is a file beside the store and not a row in it, so that it outlives a store that is replaced.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{FILE, Reader, codec, disk, marks};
use crate::{
    k8s::resources::Resource,
    record::{Gap, GapCause, Record, Stretch, Time},
};

/// A bookmark is padded to this size and written in place, which needs no free room on the disk.
const BOOKMARK_BYTES: usize = 2048;

pub struct Feed {
    folder: PathBuf,
    file: PathBuf,
    node: Arc<str>,
    bookmark: Bookmark,
    open: Option<OpenStore>,
    /// It began with what the store had kept, and not at its end.
    is_whole: bool,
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
    /// Since when the store was whole when the feed began on it.
    #[serde(default)]
    begins: i64,
}

/// What a store says of itself at one moment.
pub struct Standing {
    /// It tells this store from any other.
    pub store: i64,
    /// All that the coverage records vouch for has this number or a lower one.
    pub last_seq: i64,
    pub kept_since: Time,
    pub stretches: Vec<Stretch>,
    pub resources: Vec<Resource>,
}

/// The next records of a feed.
#[derive(Default)]
pub struct Portion {
    pub records: Vec<Record>,
    /// The number of each in the store.
    pub numbers: Vec<i64>,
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
    begins: Time,
}

impl Portion {
    pub fn is_empty(&self) -> bool {
        self.end.is_none()
    }

    /// As in [`Standing`].
    pub fn store(&self) -> Option<i64> {
        self.end.map(|end| end.store)
    }
}

impl Bookmark {
    /// A store that was restored, or lost its last commits with the power, gives numbers again that were dealt with.
    fn go_back_with(&mut self, reader: &mut Reader) -> Result<()> {
        if self.store.is_none() || self.store != reader.created()?.map(|created| created.0) {
            return Ok(());
        }
        let last_seq = reader.last_seq()?;
        let marked = reader.written_after(self.seq - 1, 1)?.pop().filter(|entry| entry.position.seq == self.seq);
        if self.seq > last_seq || marked.is_some_and(|entry| entry.position.time != Time(self.time)) {
            // Only an import adds records that are older than the bookmark.
            let since = if reader.mark(marks::IMPORTED)?.is_some() { Time::MIN } else { Time(self.time) };
            let later = Some(reader.seqs_between(since, Time::MAX)?).filter(|seqs| !seqs.is_empty());
            self.seq = self.seq.min(later.map_or(last_seq, |seqs| seqs.start() - 1));
        }
        Ok(())
    }
}

impl Feed {
    /// A feed that has no bookmark yet starts at the store's end.
    pub fn new(folder: &Path, name: &str, node: &Arc<str>) -> Self {
        Self::open(folder, name, node, false)
    }

    /// As [`Self::new`], but it starts with the oldest record that the store has kept.
    pub fn from_the_beginning(folder: &Path, name: &str, node: &Arc<str>) -> Self {
        Self::open(folder, name, node, true)
    }

    fn open(folder: &Path, name: &str, node: &Arc<str>, is_whole: bool) -> Self {
        let file = folder.join(format!("export-{name}.json"));
        let saved = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        // If the store cannot be opened now, all that it gets later is new.
        let bookmark = saved.or_else(|| (!is_whole).then(|| first_bookmark(folder, name).ok())?).unwrap_or_default();
        let feed = Self { folder: folder.into(), file, node: node.clone(), bookmark, open: None, is_whole };
        feed.save();
        feed
    }

    /// Since when a whole feed has had every record. `kept_since` is the store's, which an import may have moved back.
    pub fn begins(&self, kept_since: Time) -> Time {
        kept_since.min(Time(self.bookmark.begins))
    }

    pub fn standing(&mut self) -> Result<Standing> {
        let reader = self.reader()?;
        let store = reader.created()?.context("it has not been migrated yet")?.0;
        // Coverage is read first, since all that it vouches for was committed with it or before.
        let stretches = reader.coverage()?.stretches;
        let (last_seq, kept_since, resources) = (reader.last_seq()?, reader.kept_since()?, reader.resources()?);
        Ok(Standing { store, last_seq, kept_since, stretches, resources })
    }

    /// The records whose places those of `portion` take, by the numbers of the latter.
    pub fn replaced_by(&mut self, portion: &Portion) -> Result<HashMap<i64, Record>> {
        let (Some(first), Some(last)) = (portion.numbers.first(), portion.numbers.last()) else {
            return Ok(HashMap::new());
        };
        let entries = self.reader()?.replaced_by(*first..=*last)?;
        Ok(entries.into_iter().filter_map(|entry| entry.replaced_by.zip(entry.record)).collect())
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
            None => {
                let mut reader = Reader::open(&self.folder)?;
                self.bookmark.go_back_with(&mut reader)?;
                OpenStore { reader, inode }
            }
        };
        Ok(&mut self.open.insert(open).reader)
    }

    /// The records after the last [`Self::advance`].
    pub fn peek(&mut self, limit: u32) -> Result<Portion> {
        let store = self.reader()?.created()?.context("it has not been migrated yet")?;
        let Bookmark { seq, time, begins, .. } = self.bookmark;
        let node = self.node.clone();
        let gap = |from: Time, to: Time, cause, reason: &str| Gap::new(&node, from, to, cause, reason);
        if self.bookmark.store != Some(store.0) {
            let reason = "the store was replaced, perhaps before all of it was exported";
            let loss = self.bookmark.store.map(|_| gap(Time(time), store, GapCause::StoreReplaced, reason));
            let mut end = Place { store: store.0, seq: 0, time: store, begins: self.reader()?.kept_since()? };
            if self.is_whole && loss.is_none() {
                // What was pruned before the feed began is no loss of its own.
                let reader = self.reader()?;
                let (last_seq, first) = (reader.last_seq()?, reader.written_after(0, 1)?.pop().map(|own| own.position));
                (end.seq, end.time) = first.map_or((last_seq, end.begins), |first| (first.seq - 1, first.time));
            }
            return Ok(Portion {
                losses: loss.into_iter().collect(),
                has_more: true,
                end: Some(end),
                ..Portion::default()
            });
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
            (pruned, GapCause::Pruned, "the store had pruned them before they were exported"),
            (unreadable, GapCause::Unreadable, "their rows in the store do not decode"),
        ];
        let losses = losses.into_iter().filter(|(count, ..)| *count > 0);
        Ok(Portion {
            losses: losses.map(|(count, cause, reason)| gap(from, to, cause, reason).losing(count)).collect(),
            numbers: entries.iter().filter(|entry| entry.record.is_some()).map(|entry| entry.position.seq).collect(),
            records: entries.into_iter().filter_map(|entry| entry.record).collect(),
            has_more: last.seq < reader.last_seq()?,
            end: Some(Place { store: store.0, seq: last.seq, time: last.time, begins: Time(begins) }),
        })
    }

    /// Moves past `portion`, and saves that together with the loss that is still `owed`.
    pub fn advance(&mut self, portion: &Portion, owed: Option<&Gap>) {
        if let Some(Place { store, seq, time, begins }) = portion.end {
            self.bookmark = Bookmark { store: Some(store), seq, time: time.0, owed: None, begins: begins.0 };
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
        ..Bookmark::default()
    })
}
