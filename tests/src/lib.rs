//! Real control planes on loopback, for the tests, the demo and the benchmarks.

pub mod audit;
pub mod backend;
pub mod browser;
pub mod capture;
pub mod clickhouse;
pub mod client;
pub mod cluster;
pub mod collector;
pub mod debian;
pub mod dice;
pub mod edits;
pub mod expected;
pub mod forward_proxy;
pub mod gate;
pub mod go;
pub mod helm;
pub mod issuer;
mod kubelet;
pub mod ledger;
pub mod next_server;
pub mod objects;
pub mod packages;
pub mod pki;
pub mod process;
pub mod proxy;
pub mod raw;
pub mod released;
pub mod scene;
pub mod ui;
pub mod webhook;
pub mod workload;
pub mod write_path;

use std::{
    env,
    io::Write,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use rustix::thread::{CapabilitySet, capabilities};

/// Generous, since it only bounds a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the lab is a workspace member")
}

/// cargo, in the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // cargo sets these for what it runs. Build scripts that watch them would run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(workspace());
    cargo
}

/// Asks until `probe` gives a value.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        if start.elapsed() > PATIENCE {
            bail!("gave up waiting for {what}");
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

/// Asks until `probe` gives true.
pub fn wait_until(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(probe()?.then_some(())))
}

pub fn can_trace() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Says that a test cannot run here, past the test harness's capture. Under `CI=true` it fails.
pub fn skip(reason: &str) -> Result<()> {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    if env::var("CI").is_ok_and(|value| value == "true") {
        bail!("{test} must run in CI: {reason}");
    }
    Ok(writeln!(std::io::stderr(), "\n*** SKIPPED {test}: {reason} ***")?)
}

/// Leaves the test if probes cannot be loaded.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::can_trace() {
            return $crate::skip("loading probes needs root; run `cargo xtask test --sudo`");
        }
    };
}
