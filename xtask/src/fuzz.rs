//! Runs each target in fuzz/ under cargo-fuzz, with a cap on time and memory.

use std::{env, fs};

use anyhow::Result;
use lab::{packages, workspace};

use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// Names in fuzz/fuzz_targets [default: all]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let tool = packages::cached("cargo-fuzz", |root| {
            run(lab::cargo().args(["install", "cargo-fuzz", "--locked", "--debug", "--root"]).arg(root))
        })?;
        let (fuzz, folder) = (workspace().join("fuzz"), tempfile::tempdir()?);
        let executable = lab::go::fixture(folder.path(), "exe")?;
        let server = packages::server("kube-apiserver", packages::LATEST)?;
        // The same versions as the product's.
        fs::copy(workspace().join("Cargo.lock"), fuzz.join("Cargo.lock"))?;
        if self.targets.is_empty() {
            for entry in fs::read_dir(fuzz.join("fuzz_targets"))? {
                self.targets.extend(entry?.path().file_stem().map(|stem| stem.to_string_lossy().into()));
            }
        }
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([tool.join("bin")].into_iter().chain(env::split_paths(&inherited)))?;
        for target in &self.targets {
            let mut cargo = lab::cargo();
            // The parsers have no `unsafe`, so they need no sanitizer, and so no nightly compiler.
            cargo.args(["fuzz", "run", "--sanitizer=none", "--codegen-units=16", target, "--"]);
            cargo.args(["-rss_limit_mb=512", "-malloc_limit_mb=128", "-timeout=5", "-print_final_stats=1"]);
            cargo.args(["-dict=fuzz/words.dict", &format!("-max_total_time={}", self.seconds)]);
            run(cargo.env("PATH", &path).env("WHODID_FUZZ_GO", &executable).env("WHODID_FUZZ_SERVER", &server))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fuzz_target_is_compiled_with_the_workspace() -> Result<()> {
        let manifest = include_str!("../Cargo.toml");
        for entry in fs::read_dir(workspace().join("fuzz/fuzz_targets"))? {
            let path = format!("../fuzz/fuzz_targets/{}", entry?.file_name().display());
            assert!(manifest.contains(&path), "add {path} to the examples in xtask/Cargo.toml");
        }
        Ok(())
    }
}
