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
use bytesize::ByteSize;

use super::{
    ASKERS_LOCK, FILE, Limits, OpenRefused, Reader, WRITER_LOCK, file_bytes, is_corruption,
    prune::{Progress, prune},
    writer::Writer,
};
use crate::{
    files,
    metrics::Metrics,
    pipeline::{Batch, Sink},
    record::{Stretch, Time},
};

const PRUNE_EVERY: Duration = Duration::from_secs(10);

pub struct Store {
    folder: PathBuf,
    limits: Limits,
    metrics: Metrics,
    /// It is dropped before the locks.
    writer: Option<Writer>,
    locks: Option<Locks>,
    /// `None` while there is pruning to do.
    pruned: Option<Pruned>,
    /// The store was over its limit when it was opened, and is not yet within it.
    is_shrinking: bool,
}

/// The last pruning that left nothing to do.
struct Pruned {
    at: Instant,
    /// The weight of the records that have been written since.
    weight_since: usize,
}

pub(super) struct Locks {
    _writer: File,
    askers: File,
}

pub(super) fn lock(folder: &Path) -> Result<Locks> {
    files::create_private_folder(folder)?;
    let open = |name| File::options().append(true).create(true).mode(0o600).open(folder.join(name));
    let writer = open(WRITER_LOCK)?;
    // A query holds it for an instant, to learn whether anyone is writing.
    for _ in 0..25 {
        match writer.try_lock() {
            Ok(()) => return Ok(Locks { _writer: writer, askers: open(ASKERS_LOCK)? }),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(OpenRefused::InUse(folder.into()).into())
}

impl Store {
    /// Fails only for what will not pass by itself. A full disk or a locked file is tried again.
    pub fn open(folder: &Path, limits: Limits, metrics: &Metrics) -> Result<Self> {
        let metrics = metrics.clone();
        let mut store = Self {
            folder: folder.into(),
            limits,
            metrics,
            writer: None,
            locks: None,
            pruned: None,
            is_shrinking: false,
        };
        let error = match store.connect() {
            Ok(writer) => return Ok(Self { writer: Some(writer), ..store }),
            Err(error) => error,
        };
        let kind = error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind);
        if error.is::<OpenRefused>() {
            return Err(error);
        } else if kind.is_some_and(|kind| !matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded)) {
            return Err(error.context(format!(
                "cannot keep a store in {}; use another --data-dir, or --no-store",
                folder.display()
            )));
        }
        Ok(store)
    }

    /// What earlier runs are known to have recorded.
    pub fn earlier_stretches(&self) -> Vec<Stretch> {
        let coverage = Reader::open(&self.folder).ok().and_then(|reader| reader.coverage().ok());
        coverage.map(|coverage| coverage.stretches).unwrap_or_default()
    }

    fn connect(&mut self) -> Result<Writer> {
        if self.locks.is_none() {
            self.locks = Some(lock(&self.folder)?);
        }
        let size = file_bytes(&self.folder, "");
        if size > self.limits.max_bytes && !std::mem::replace(&mut self.is_shrinking, true) {
            tracing::warn!(
                "the store has {}, over its limit of {}, so it is shrinking: its oldest records are being removed",
                ByteSize(size),
                ByteSize(self.limits.max_bytes)
            );
        }
        let open = || Writer::open(&self.folder, &self.limits);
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

    /// Makes room for `weight` more, if it is time to.
    fn make_room(&mut self, writer: &mut Writer, weight: usize) -> Result<()> {
        let step = self.batch_weight();
        if let Some(pruned) = &mut self.pruned {
            pruned.weight_since += weight;
            if pruned.weight_since <= step && pruned.at.elapsed() < PRUNE_EVERY {
                return Ok(());
            }
        }
        let progress = prune(writer, &self.limits, &self.folder)?;
        self.pruned = (progress == Progress::Done).then(|| Pruned { at: Instant::now(), weight_since: weight });
        if progress == Progress::Done && std::mem::take(&mut self.is_shrinking) {
            tracing::info!("the store has shrunk to {}", ByteSize(self.bytes()));
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        file_bytes(&self.folder, "") + file_bytes(&self.folder, "-wal")
    }

    fn append(&mut self, writer: &mut Writer, batch: &Batch) -> Result<()> {
        // Pruning comes first, so that an error always means that the batch was not written.
        self.make_room(writer, batch.records.iter().map(|record| record.weight()).sum())?;
        self.limits.check_room(&self.folder)?;
        self.limits.restart_log_if_long(&writer.db, &self.folder)?;
        writer.append(batch)?;
        self.metrics.last_stored.set(writer.next_seq - 1);
        self.metrics.store_bytes.set(self.bytes().cast_signed());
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

    fn tracks_coverage(&self) -> bool {
        true
    }

    fn is_awaited(&self) -> bool {
        self.locks.as_ref().is_some_and(|locks| match locks.askers.try_lock() {
            Ok(()) => locks.askers.unlock().is_err(),
            Err(error) => matches!(error, TryLockError::WouldBlock),
        })
    }

    fn has_chores(&self) -> bool {
        self.pruned.is_none()
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        if self.writer.is_some() && !super::exists(&self.folder) {
            tracing::warn!("the store in {} was deleted; a new one begins", self.folder.display());
            self.writer = None;
            self.locks = None;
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
