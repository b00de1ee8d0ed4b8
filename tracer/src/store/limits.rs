//! How large and how old a store may get, and which shelf must give way when it is full.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rusqlite::Connection;

use super::{Shelf, file_bytes};

/// Room for the small files beside the store.
const OTHER_FILES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub retention: Duration,
    pub max_bytes: u64,
    /// `None` for 1 GiB or 5% of the disk, whichever is less.
    pub min_free_bytes: Option<u64>,
}

/// What a store holds, in bytes. The lesser shelves' sizes are estimates, and may be as low as half the truth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub total: u64,
    pub routine: u64,
    pub noise: u64,
    pub counts: u64,
}

impl Limits {
    /// Limits that remove nothing.
    pub const NONE: Self = Self { retention: Duration::MAX, max_bytes: u64::MAX, min_free_bytes: Some(0) };

    /// The part of `max_bytes` that is set aside for the write-ahead log.
    pub(super) fn wal_bytes(&self) -> u64 {
        (self.max_bytes / 4).min(32 << 20)
    }

    /// The most that is written in one transaction, or between two prunings. The log is cut at
    /// half its room, so one more transaction always fits.
    pub(super) fn step_bytes(&self) -> u64 {
        self.wal_bytes() / 4
    }

    /// The shelves that must give way, in the order in which to try them. It is empty if there is room.
    ///
    /// Noise has a sixteenth of the room set aside, which nothing else may use. So a flood stays
    /// visible in a full store, and can never push another record out. Routine records keep an
    /// eighth if they need it, so that a full store still shows the latest refusals.
    pub(super) fn shelves_to_shorten(&self, usage: Usage) -> &'static [Shelf] {
        let room = self.max_bytes - self.wal_bytes() - self.step_bytes() - OTHER_FILES;
        let unused_by_noise = (room / 16).checked_sub(2 * (usage.noise + usage.counts));
        match unused_by_noise {
            _ if usage.total + unused_by_noise.unwrap_or(0) <= room => &[],
            None => &[Shelf::Noise, Shelf::Counts, Shelf::Routine, Shelf::Changes],
            Some(_) if usage.routine > room / 8 => &[Shelf::Routine, Shelf::Changes, Shelf::Noise, Shelf::Counts],
            Some(_) => &[Shelf::Changes, Shelf::Routine, Shelf::Noise, Shelf::Counts],
        }
    }

    /// Makes room in the log for one more transaction. SQLite does that by itself only if no question is reading.
    pub(super) fn restart_log_if_long(&self, db: &Connection, folder: &Path) -> Result<()> {
        let size = file_bytes(folder, "-wal");
        if size > self.wal_bytes() / 2 {
            let is_blocked: bool = db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))?;
            ensure!(
                size <= self.wal_bytes() + (32 << 20) || !is_blocked,
                "another program keeps a read open on the store, so its log cannot be cut; close that program"
            );
        }
        Ok(())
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
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_never_pushes_another_record_out(others in 0..12_u64 << 20, noise in 0..1_u64 << 20, waste in 1.0..2.0) {
            let limits = Limits { max_bytes: 16 << 20, ..Limits::NONE };
            prop_assume!(limits.shelves_to_shorten(Usage { total: others, ..Usage::default() }).is_empty());
            let flooded = Usage { total: others + (noise as f64 * waste) as u64, noise, ..Usage::default() };
            prop_assert!(matches!(limits.shelves_to_shorten(flooded), [] | [Shelf::Noise, ..]));
        }
    }
}
