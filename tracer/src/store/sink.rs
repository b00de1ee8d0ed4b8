//! The store as a sink: it opens late if it must, and survives what happens to its file.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{FILE, LOCK, Limits, Refused, file_bytes, is_corruption, writer::Writer};
use crate::{
    files,
    metrics::METRICS,
    record::Time,
    sink::{Batch, Sink},
};

const PRUNE_EVERY: Duration = Duration::from_secs(10);

pub struct Store {
    folder: PathBuf,
    limits: Limits,
    policy: String,
    /// Dropped before the lock.
    writer: Option<Writer>,
    lock: Option<File>,
    /// When it was last pruned, and the weight of the records since.
    pruned: Option<(Instant, usize)>,
}

fn lock(folder: &Path) -> Result<File> {
    files::create_private_folder(folder)?;
    let file = File::options().append(true).create(true).mode(0o600).open(folder.join(LOCK))?;
    // A query holds it for an instant, to learn whether anyone is writing.
    for _ in 0..25 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(Refused::InUse(folder.into()).into())
}

impl Store {
    /// Fails only for what will not pass by itself. A full disk or a locked file is tried again.
    pub fn open(folder: &Path, limits: Limits, policy: String) -> Result<Self> {
        let mut store = Self { folder: folder.into(), limits, policy, writer: None, lock: None, pruned: None };
        let error = match store.connect() {
            Ok(writer) => return Ok(Self { writer: Some(writer), ..store }),
            Err(error) => error,
        };
        let kind = error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind);
        if error.is::<Refused>() {
            return Err(error);
        } else if kind.is_some_and(|kind| !matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded)) {
            return Err(error.context(format!(
                "cannot keep a store in {}; use another --data-dir, or --no-store",
                folder.display()
            )));
        }
        Ok(store)
    }

    /// Until when the last run is known to have recorded.
    pub fn last_watched(&self) -> Option<Time> {
        self.writer.as_ref()?.last_watched().ok()?
    }

    fn connect(&mut self) -> Result<Writer> {
        if self.lock.is_none() {
            self.lock = Some(lock(&self.folder)?);
        }
        let open = || Writer::open(&self.folder, self.limits.wal_bytes());
        match open() {
            Err(error) if is_corruption(&error) => self.set_aside(&error).and_then(|()| open()),
            other => other,
        }
    }

    fn set_aside(&self, cause: &anyhow::Error) -> Result<()> {
        let aside = format!("{FILE}.corrupt-{}", Time::now().timestamp().strftime("%Y%m%dT%H%M%S%.3fZ"));
        for suffix in ["-wal", "-shm", ""] {
            match fs::rename(self.folder.join(format!("{FILE}{suffix}")), self.folder.join(format!("{aside}{suffix}")))
            {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                other => other.context("cannot set the corrupt store aside")?,
            }
        }
        tracing::error!(
            "the store is corrupt ({}); it is kept as {}, and a new one begins",
            cause.root_cause(),
            self.folder.join(aside).display()
        );
        Ok(())
    }

    fn append(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        // Pruning comes first, so that an error always means that the batch was not written.
        let weight: usize = batch.records.iter().map(|record| record.weight()).sum();
        self.pruned = match self.pruned {
            Some((when, since)) if since + weight <= self.batch_weight() && when.elapsed() < PRUNE_EVERY => {
                Some((when, since + weight))
            }
            _ => self.limits.prune(&mut writer.db, &self.folder).map(|()| Some((Instant::now(), weight)))?,
        };
        self.limits.check_room(&self.folder)?;
        writer.append(batch, &self.policy)?;
        METRICS.last_stored.set(writer.next_seq - 1);
        let size = |suffix: &str| file_bytes(&self.folder, suffix);
        METRICS.store_bytes.set((size("") + size("-wal")).cast_signed());
        Ok(())
    }
}

impl Sink for Store {
    fn name(&self) -> &'static str {
        "store"
    }

    /// With a capture's own delay and the commit, this keeps what a kill can lose under a second.
    fn interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn batch_weight(&self) -> usize {
        self.limits.step_bytes() as usize
    }

    fn wants_watches(&self) -> bool {
        true
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        if self.writer.is_some() && !super::exists(&self.folder) {
            tracing::warn!("the store in {} was deleted; a new one begins", self.folder.display());
            (self.writer, self.lock) = (None, None);
        }
        let mut writer = self.writer.take().map_or_else(|| self.connect(), Ok)?;
        if let Err(error) = self.append(&mut writer, batch) {
            drop(writer);
            if is_corruption(&error) {
                self.set_aside(&error)?;
            }
            return Err(error);
        }
        self.writer = Some(writer);
        Ok(())
    }
}
