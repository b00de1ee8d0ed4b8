//! Files that only their owner may read.

use std::{
    fs::DirBuilder,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Where the user's own stores are kept by default.
pub fn state_folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("whodid"))
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create the folder {}; choose another with --data-dir", path.display()))
}

/// Replaces the file in one step, with mode 0600.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let path = std::path::absolute(path)?;
        let mut file = NamedTempFile::new_in(path.parent().context("it is not a file")?)?;
        file.write_all(content)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
