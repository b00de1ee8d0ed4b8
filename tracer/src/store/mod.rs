//! One SQLite file for each capture. docs/store.md describes the format.

mod codec;
mod feed;
mod keys;
mod prune;
mod reader;
mod sink;
mod writer;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};

pub use self::{
    feed::Feed,
    keys::Key,
    reader::{Cursor, Reader, Watched},
    sink::Store,
};

/// The agent's default.
pub const AGENT_FOLDER: &str = "/var/lib/whodid";
const FILE: &str = "whodid.db";
/// Held by the one writer.
const LOCK: &str = "writer.lock";

/// Never edit one that has been released: add another, and a fixture of the new version.
const MIGRATIONS: &[M] = &[M::up(include_str!("schema-1.sql"))];

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub retention: Duration,
    pub max_bytes: u64,
    /// `None` for 1 GiB or 5% of the disk, whichever is less.
    pub min_free_bytes: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
enum Refused {
    #[error("{0} was written by a newer whodid (format {1}); upgrade whodid, or use another --data-dir")]
    Newer(PathBuf, usize),
    #[error("another whodid is writing to {0}; stop it, or use another --data-dir")]
    InUse(PathBuf),
}

pub fn exists(folder: &Path) -> bool {
    // A folder that may not be entered is worth an error later, not silence.
    folder.join(FILE).try_exists().unwrap_or(true)
}

/// The size of the store's file (`""`) or of one beside it (`"-wal"`). Zero if it is absent.
fn file_bytes(folder: &Path, suffix: &str) -> u64 {
    std::fs::metadata(folder.join(format!("{FILE}{suffix}"))).map_or(0, |file| file.len())
}

fn migrations() -> Migrations<'static> {
    Migrations::from_slice(MIGRATIONS)
}

/// Opens the file without changing it, and gives its format version too.
fn open_read_only(folder: &Path) -> anyhow::Result<(Connection, usize)> {
    let path = folder.join(FILE);
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(Duration::from_secs(2))?;
    let version = db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    anyhow::ensure!(version <= MIGRATIONS.len(), Refused::Newer(path, version));
    Ok((db, version))
}

fn is_corruption(error: &anyhow::Error) -> bool {
    let mut codes = error.chain().filter_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    codes.any(|code| matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
