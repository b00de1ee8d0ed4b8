//! A small Go program, for runtime layouts that no API server has yet.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{packages, process::output};

/// A stripped build of the fixture with Go 1.26. `mode` is `exe` or `pie`.
pub fn fixture(folder: &Path, mode: &str) -> Result<PathBuf> {
    let (go, path) = (packages::package("go", "1.26.3")?.join("go/bin/go"), folder.join(mode));
    let mut build = Command::new(go);
    build
        .env_clear()
        .env("GOCACHE", packages::cache()?.join("go-build"))
        .env("HOME", folder)
        .env("CGO_ENABLED", "0")
        .env("GOTOOLCHAIN", "local");
    build
        .args(["build", "-ldflags=-s -w", &format!("-buildmode={mode}"), "-o"])
        .arg(&path)
        .arg(crate::workspace().join("tests/fixtures/go/main.go"));
    output(&mut build)?;
    Ok(path)
}
