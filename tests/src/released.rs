//! The last release of whodid, for tests of how it works with the current one.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{capture::json_lines, cluster::Base, packages, process::output};

const COMMIT: &str = "aff0879";

/// `WHODID_RELEASED_BIN`, or else a debug build that is made once and kept in the lab's cache.
pub fn binary() -> Result<PathBuf> {
    match env::var_os("WHODID_RELEASED_BIN") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(packages::cached(&format!("whodid-{COMMIT}"), build)?.join("whodid")),
    }
}

fn build(folder: &Path) -> Result<()> {
    let (source, archive) = (folder.join("source"), folder.join("source/source.tar"));
    fs::create_dir_all(&source)?;
    output(Command::new("git").current_dir(crate::workspace()).args(["archive", COMMIT, "--output"]).arg(&archive))
        .with_context(|| format!("cannot get commit {COMMIT}; fetch the whole history, or set WHODID_RELEASED_BIN"))?;
    output(Command::new("tar").current_dir(&source).arg("-xf").arg(&archive))?;

    // The dependencies come from this checkout's build folder. With another version, the release's
    // own crates get other file names there, and cargo cannot take them for the current ones.
    let manifest = fs::read_to_string(source.join("Cargo.toml"))?;
    let (before, after) = manifest.split_once("\nversion = \"").context("the release has no version")?;
    let (version, after) = after.split_once('"').context("the release has no version")?;
    fs::write(source.join("Cargo.toml"), format!("{before}\nversion = \"{version}-released\"{after}"))?;
    let metadata: Value = output(crate::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?.parse()?;

    let mut cargo = crate::cargo();
    // With the whole workspace, the dependencies have the features that they were built with.
    cargo.current_dir(&source).args([
        "build",
        "--workspace",
        "--bin=whodid",
        "--message-format=json-render-diagnostics",
    ]);
    cargo.env("CARGO_BUILD_BUILD_DIR", metadata["build_directory"].as_str().context("cargo names no build folder")?);
    cargo.env("CARGO_TARGET_DIR", source.join("target")).env("CARGO_INCREMENTAL", "0");
    let artifacts = json_lines(&output(cargo.stderr(Stdio::inherit()))?)?;
    let built = artifacts.iter().find_map(|artifact| artifact["executable"].as_str()).context("cargo built nothing")?;
    fs::copy(built, folder.join("whodid"))?;
    Ok(fs::remove_dir_all(source)?)
}

/// The release with `arguments` split at spaces, kept away from the user's own configuration.
pub fn whodid(arguments: &str) -> Result<Command> {
    let mut command = Command::new(binary()?);
    command.env_clear().env("HOME", "/nonexistent").env("TZ", "UTC").args(arguments.split_whitespace());
    Ok(command)
}

/// The release as `kubectl whodid`, with `arguments` split at spaces, through the real kubectl.
pub fn plugin(base: &Base, kubeconfig: &Path, arguments: &str) -> Result<Command> {
    let folder = base.folder().join("released-plugins");
    if !folder.exists() {
        fs::create_dir(&folder)?;
        std::os::unix::fs::symlink(binary()?, folder.join("kubectl-whodid"))?;
    }
    let mut kubectl = base.tool(&packages::kubectl()?, kubeconfig);
    kubectl.env("PATH", folder).env("TZ", "UTC").arg("whodid").args(arguments.split(' '));
    Ok(kubectl)
}
