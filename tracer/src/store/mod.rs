//! One SQLite file for each capture. docs/store.md describes the format.

mod codec;
mod disk;
mod effects;
mod feed;
mod fold;
mod import;
mod keys;
mod limits;
mod marks;
mod packed;
mod parts;
mod postings;
mod prune;
mod reader;
mod replace;
mod rows;
mod shelf;
mod shelver;
mod sink;
mod summary;
mod wire;
mod writer;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};

pub use self::{
    codec::Callers,
    feed::{Feed, Portion, Standing},
    import::{Added, Importer},
    keys::Key,
    limits::Limits,
    reader::{Hurry, Piece, Place, Reader, Sweep},
    rows::{Entry, Position},
    shelf::{Dropped, DroppedKind, DroppedResource, Shelf},
    sink::Store,
    summary::{Line, Summary, Texts, shape},
};
use crate::record::Time;

/// Where the agent keeps its store by default.
pub const AGENT_FOLDER: &str = "/var/lib/whodid";
const FILE: &str = "whodid.db";
/// The one writer holds a lock on this file.
const WRITER_LOCK: &str = "writer.lock";
/// Questions hold a shared lock on this file while they want the newest records.
const ASKERS_LOCK: &str = "askers.lock";
/// A request that lasts longer than this is noted in `long_requests`.
const LONG_REQUEST: Duration = Duration::from_secs(5);

/// Never edit one that has been released: add another, and a fixture of the new version.
const MIGRATIONS: &[M] =
    &[M::up(include_str!("schema-1.sql")), M::up(include_str!("schema-2.sql")), M::up(include_str!("schema-3.sql"))];

#[derive(Debug, thiserror::Error)]
enum OpenRefused {
    #[error("{0} was written by a newer whodid (format {1}); upgrade whodid, or use another --data-dir")]
    Newer(PathBuf, usize),
    #[error("another whodid is writing to {0}; stop it, or use another --data-dir")]
    InUse(PathBuf),
}

/// Where `whodid import` keeps its store by default.
pub fn import_folder() -> Option<PathBuf> {
    Some(crate::files::state_folder()?.join("imported"))
}

/// Whether it is a store's file, or one that SQLite keeps beside that.
pub fn is_own_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FILE.as_bytes()))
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

/// Minutes since 1970.
fn minute(time: Time) -> i64 {
    time.0.div_euclid(60_000_000)
}

/// The version of the format. It is zero for a file that has no tables yet.
fn format(db: &Connection) -> anyhow::Result<usize> {
    Ok(db.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get::<_, u32>(0))? as usize)
}

/// Opens the file without changing it.
fn open_read_only(folder: &Path) -> anyhow::Result<Connection> {
    let path = folder.join(FILE);
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(Duration::from_secs(2))?;
    let version = format(&db)?;
    anyhow::ensure!(version <= MIGRATIONS.len(), OpenRefused::Newer(path, version));
    Ok(db)
}

fn is_corruption(error: &anyhow::Error) -> bool {
    let mut codes = error.chain().filter_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    codes.any(|code| matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
