//! Adds imported records to a store: each once, whatever their order, and with nothing pruned.

mod stretches;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ahash::HashMap;
use anyhow::Result;
use prost::Message;
use rusqlite::Connection;
use uuid::Uuid;

use self::stretches::Stretches;
use super::{
    Limits, Reader, Shelf, codec, disk, marks,
    packed::unpack,
    replace,
    rows::RowReader,
    sink::{Locks, lock},
    writer::Writer,
};
use crate::{
    pipeline::{
        Batch,
        imported::{self, Imported, Portion, Timing},
    },
    record::{Record, Source, Stretch, Time},
};

pub struct Importer {
    folder: PathBuf,
    limits: Limits,
    /// It is dropped before the locks.
    writer: Writer,
    _locks: Locks,
    rows: RowReader,
    stretches: Stretches,
    has_loose_times: bool,
    pub added: Added,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Added {
    pub records: u64,
    /// Events and records that were another stage or a copy of one that is there.
    pub repeats: u64,
}

/// What all the events of one request have in common, and few others.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Key {
    /// Its hash.
    AuditId(u64),
    Id(Uuid),
    GapUntil(Time),
}

/// One record, of the store or of this portion.
struct Slot {
    record: Arc<Record>,
    /// The slot before it that has the same key.
    namesake: Option<usize>,
    /// The id and the time under which the store has it.
    stored: Option<(Uuid, Time)>,
    needs_writing: bool,
}

impl Key {
    fn of_audit_id(id: &str) -> Self {
        Self::AuditId(ahash::RandomState::with_seed(0).hash_one(id))
    }

    fn of(record: &Record) -> Self {
        match record {
            Record::Request(request) if request.origin.source == Source::Audit => Self::of_audit_id(&request.audit_id),
            _ => record.id().map_or(Self::GapUntil(record.end()), Self::Id),
        }
    }
}

impl Slot {
    fn is(&self, new: &Imported) -> bool {
        match (&*self.record, &*new.record) {
            (Record::Request(known), Record::Request(request)) if known.origin.source == Source::Audit => {
                imported::is_same_request(known, request, new.timing)
            }
            (Record::Gap(known), Record::Gap(gap)) => known == gap,
            (known, record) => known.id() == record.id(),
        }
    }

    fn absorb(&mut self, Imported { record: new, timing }: Imported) {
        if let (Record::Request(known), Record::Request(new)) = (&*self.record, Arc::unwrap_or_clone(new))
            && known.origin.source == Source::Audit
            && let Some(merged) = imported::merge(known, new, timing)
        {
            self.record = Arc::new(Record::Request(merged));
            self.needs_writing = true;
        }
    }
}

/// Makes the coverage records say where the store begins, so that its mark can move back for older records.
fn cut_coverage_at_its_beginning(db: &Connection) -> Result<()> {
    let kept_since = marks::get(db, marks::KEPT_SINCE)?.unwrap_or(0);
    for table in ["coverage", "watches"] {
        db.execute(&format!("UPDATE {table} SET since = min(until, ?1) WHERE since < ?1"), [kept_since])?;
    }
    Ok(())
}

impl Importer {
    /// `min_free_bytes` is as in [`Limits`].
    pub fn open(folder: &Path, min_free_bytes: Option<u64>) -> Result<Self> {
        let limits = Limits { min_free_bytes, ..Limits::NONE };
        let locks = lock(folder)?;
        let writer = Writer::open(folder, &limits)?;
        cut_coverage_at_its_beginning(&writer.db)?;
        Ok(Self {
            folder: folder.into(),
            limits,
            rows: RowReader::default(),
            stretches: Stretches::new(Reader::open(folder)?.coverage()?.stretches),
            has_loose_times: marks::get(&writer.db, marks::HAS_LOOSE_TIMES)?.is_some(),
            added: Added::default(),
            writer,
            _locks: locks,
        })
    }

    /// All the store's coverage records.
    pub fn stretches(&self) -> &[Stretch] {
        self.stretches.all()
    }

    /// Writes a portion in one transaction. After an error the importer must be dropped.
    pub fn add(&mut self, portion: Portion) -> Result<()> {
        self.limits.check_room(&self.folder)?;
        self.limits.restart_log_if_long(&self.writer.db, &self.folder)?;
        let mut slots = self.join(portion.records)?;
        slots.retain(|slot| slot.needs_writing);
        slots.sort_by_cached_key(|slot| codec::row_time(&slot.record));

        let first_seq = self.writer.next_seq;
        let replaced: Vec<_> = (first_seq..).zip(&slots).filter_map(|(seq, slot)| Some((slot.stored?, seq))).collect();
        let has_records = !slots.is_empty();
        self.has_loose_times |=
            slots.iter().any(|slot| slot.record.truncated().iter().any(|field| field == imported::CUT_TIME));
        let oldest = portion.coverage.iter().map(|stretch| stretch.from).min();
        let changed = self.stretches.add(portion.coverage);
        let batch = Batch { records: slots.into_iter().map(|slot| slot.record).collect(), coverage: changed.new };
        self.writer.append_after(&batch, |db| {
            replaced.iter().try_for_each(|&((id, time), by)| replace::mark(db, id, time, by))?;
            for id in changed.removed {
                db.prepare_cached("DELETE FROM coverage WHERE id = ?")?.execute([id.as_bytes()])?;
            }
            if let Some(oldest) = oldest {
                marks::lower(db, marks::KEPT_SINCE, oldest.0)?;
            }
            if has_records {
                marks::set(db, marks::IMPORTED, Time::now().0)?;
            }
            if self.has_loose_times {
                marks::set(db, marks::HAS_LOOSE_TIMES, 1)?;
            }
            Ok(())
        })
    }

    /// Gives one slot for each request, with what the store has of it already.
    fn join(&mut self, records: Vec<Imported>) -> Result<Vec<Slot>> {
        // For each key, the last slot that has it.
        let mut latest: HashMap<Key, Option<usize>> = records.iter().map(|new| (Key::of(&new.record), None)).collect();
        let mut slots = Vec::with_capacity(records.len());
        for record in self.stored_near(&records, |key| latest.contains_key(key))? {
            let namesake = latest.entry(Key::of(&record)).or_default().replace(slots.len());
            let stored = record.id().map(|id| (id, record.time()));
            slots.push(Slot { record: Arc::new(record), namesake, stored, needs_writing: false });
        }
        for new in records {
            let last = latest.entry(Key::of(&new.record)).or_default();
            let same =
                std::iter::successors(*last, |place| slots[*place].namesake).filter(|place| slots[*place].is(&new));
            match same.min_by_key(|place| slots[*place].record.time().0.abs_diff(new.record.time().0)) {
                Some(place) => {
                    self.added.repeats += 1;
                    slots[place].absorb(new);
                }
                None => {
                    self.added.records += 1;
                    let namesake = last.replace(slots.len());
                    slots.push(Slot { record: new.record, namesake, stored: None, needs_writing: true });
                }
            }
        }
        Ok(slots)
    }

    /// The periods in which the store may have other events of these records' requests, in order and apart.
    fn periods_near(&self, records: &[Imported]) -> Vec<(Time, Time)> {
        let least = if self.has_loose_times { Timing::Near } else { Timing::Exact };
        let period = |new: &Imported| {
            let (time, reach) = (codec::row_time(&new.record), new.timing.max(least).reach());
            (time.minus(reach), time.plus(reach))
        };
        let mut periods: Vec<_> = records.iter().map(period).collect();
        periods.sort_unstable();
        periods.dedup_by(|(from, to), (_, earlier_to)| {
            let overlaps = from <= earlier_to;
            if overlaps {
                *earlier_to = (*earlier_to).max(*to);
            }
            overlaps
        });
        periods
    }

    /// The stored records that are near one of `records` in time, and whose keys are wanted.
    fn stored_near(&mut self, records: &[Imported], is_wanted: impl Fn(&Key) -> bool) -> Result<Vec<Record>> {
        let db = &self.writer.db;
        let _snapshot = db.unchecked_transaction()?;
        let periods = self.periods_near(records);
        let mut found = vec![];
        for table in Shelf::ALL.map(|shelf| format!("records{}", shelf.suffix())) {
            let ends = format!("SELECT (SELECT min(time) FROM {table}), (SELECT max(time) FROM {table})");
            let ends =
                db.query_row(&ends, [], |row| Ok(row.get::<_, Option<i64>>(0)?.zip(row.get::<_, Option<i64>>(1)?)))?;
            let Some((first, last)) = ends else { continue };
            let mut select =
                db.prepare_cached(&format!("SELECT time, seq, body FROM {table} WHERE time BETWEEN ? AND ?"))?;
            for (from, to) in periods.iter().filter(|(from, to)| from.0 <= last && first <= to.0) {
                let mut rows = select.query([from.0, to.0])?;
                while let Some(row) = rows.next()? {
                    let Ok(head) = disk::RowHead::decode(row.get_ref(2)?.as_bytes()?) else { continue };
                    let own = match Uuid::from_slice(&head.id) {
                        Ok(id) if head.gap.is_empty() => Key::Id(id),
                        _ => Key::GapUntil(Time(row.get(0)?)),
                    };
                    if is_wanted(&own) || unpack(head.audit_id).is_ok_and(|id| is_wanted(&Key::of_audit_id(&id))) {
                        let entry = self.rows.entry(db, row)?;
                        // A saved record that a later one has replaced is not to come back.
                        let is_current = |record: &Record| entry.replaced_by.is_none() || Key::of(record) == own;
                        found.extend(entry.record.filter(is_current));
                    }
                }
            }
        }
        Ok(found)
    }
}
