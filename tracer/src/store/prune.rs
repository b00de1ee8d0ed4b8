//! Keeps the store within its limits.

use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rusqlite::Connection;

use super::{
    Limits, file_bytes, keys,
    writer::{mark, raise_mark},
};
use crate::record::Time;

/// The most records removed in one transaction, and the most transactions between two batches.
const STEP: i64 = 1000;
const STEPS: usize = 100;
const PAGE: u64 = 4096;

impl Limits {
    /// The part of `max_bytes` that is set aside for the write-ahead log.
    pub(super) fn wal_bytes(&self) -> u64 {
        (self.max_bytes / 4).min(32 << 20)
    }

    /// The most that is written in one transaction, or between two prunings. The log is cut at
    /// half its room, so one more transaction always fits.
    pub(super) fn step_bytes(&self) -> u64 {
        self.wal_bytes() / 4
    }

    /// Fails if nothing more should be written now.
    pub(super) fn check_room(&self, folder: &Path) -> Result<()> {
        let disk = rustix::fs::statvfs(folder)?;
        let floor =
            self.min_free_bytes.unwrap_or_else(|| (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(1 << 30));
        ensure!(
            disk.f_bavail.saturating_mul(disk.f_frsize) >= floor,
            "the disk has less than {} free; make room, or lower --min-free-space",
            ByteSize(floor)
        );
        Ok(())
    }

    /// Removes the oldest records, by age and then by size.
    pub(super) fn prune(&self, db: &mut Connection, folder: &Path) -> Result<()> {
        let cutoff = Time::now().minus(self.retention);
        let mut pruned = false;
        for _ in 0..STEPS {
            let number = |sql: &str| db.prepare_cached(sql)?.query_row([], |row| row.get::<_, Option<i64>>(0));
            let Some(oldest) = number("SELECT min(time) FROM records")? else { break };
            let used = number(
                "SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
            )?;
            let is_full = used.unwrap_or(0).cast_unsigned() > self.max_bytes - self.wal_bytes() - self.step_bytes();
            if oldest >= cutoff.0 && !is_full {
                break;
            }
            let count = number("SELECT (SELECT max(seq) FROM records) - min(seq) FROM records")?.unwrap_or(0);
            remove_before(db, if is_full { Time(i64::MAX) } else { cutoff }, (count / 32).clamp(16, STEP))?;
            pruned = true;
        }
        if pruned {
            // Some free pages are left, for the next batch to use.
            let spare: i64 = db.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
            let step = (self.step_bytes() / PAGE).cast_signed();
            if spare > step {
                db.prepare(&format!("PRAGMA incremental_vacuum({})", (spare - step).min(step)))?
                    .query_map([], |_| Ok(()))?
                    .try_for_each(|step| step)?;
            }
        }

        let wal = || file_bytes(folder, "-wal");
        if wal() > self.wal_bytes() {
            db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
            ensure!(
                wal() <= self.wal_bytes() + (32 << 20),
                "another program keeps a read open on the store, so its log cannot be cut; close that program"
            );
        }
        Ok(())
    }
}

fn remove_before(db: &mut Connection, cutoff: Time, count: i64) -> Result<()> {
    let db = db.transaction()?;
    let sql = "DELETE FROM records WHERE seq IN (SELECT seq FROM records WHERE time < ? ORDER BY time LIMIT ?)
               RETURNING time";
    let newest = db
        .prepare_cached(sql)?
        .query_map([cutoff.0, count], |row| row.get(0))?
        .try_fold(0, |newest: i64, time| time.map(|time| newest.max(time)))?;
    raise_mark(&db, "kept_since", newest.saturating_add(1))?;
    let first: Option<i64> = db.query_row("SELECT min(seq) FROM records", [], |row| row.get(0))?;
    let segment = keys::segment(first.or(mark(&db, "next_seq")?).unwrap_or(0));
    db.execute("DELETE FROM postings WHERE posting < ?", [keys::first_posting(segment)])?;
    db.execute("DELETE FROM shared WHERE segment < ?", [segment])?;
    db.execute("DELETE FROM watches WHERE until < ? AND alive IS NULL", [newest])?;
    Ok(db.commit()?)
}
