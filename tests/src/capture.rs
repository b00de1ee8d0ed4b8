//! Runs the real `whodid`.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::{
    cluster::{ApiServer, Base},
    process::{Process, Signal, free_port},
    wait_for,
};

/// Builds the program `name` if it is out of date. `Optimised` is also static, as in the image.
pub fn build(name: &str, profile: Profile) -> Result<PathBuf> {
    let mut cargo = crate::cargo();
    // With the whole workspace, it shares its dependencies with the tests and the tasks.
    cargo.args(["build", "--locked", "--workspace", "--message-format=json-render-diagnostics"]);
    match profile {
        Profile::Debug => cargo.arg("--bins"),
        Profile::Optimised => cargo
            .args(["--release", "--target=x86_64-unknown-linux-gnu", "--bin", name])
            .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Ctarget-feature=+crt-static"),
    };
    let output = cargo.stderr(std::process::Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot build {name}");
    let artifacts = json_lines(&String::from_utf8(output.stdout)?)?;
    let path = artifacts
        .iter()
        .filter(|artifact| artifact["target"]["name"] == name)
        .find_map(|artifact| artifact["executable"].as_str());
    Ok(path.with_context(|| format!("cargo built no {name}"))?.into())
}

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Optimised,
}

static BINARY: OnceLock<Result<PathBuf, String>> = OnceLock::new();

fn binary_of(profile: Profile) -> Result<PathBuf> {
    let build = || build("whodid", profile).map_err(|error| format!("{error:#}"));
    let find = || env::var_os("WHODID_BIN").map_or_else(build, |path| Ok(path.into()));
    BINARY.get_or_init(find).clone().map_err(|error| anyhow!(error))
}

/// `WHODID_BIN`, or else a fresh build: for debugging, unless [`use_optimised`] came first.
pub fn binary() -> Result<PathBuf> {
    binary_of(Profile::Debug)
}

pub fn use_optimised() -> Result<()> {
    binary_of(Profile::Optimised).map(drop)
}

/// `kubectl whodid` with `arguments` split at spaces, through the real kubectl.
pub fn plugin(base: &Base, kubeconfig: &Path, arguments: &str) -> Result<Command> {
    let (folder, link) = (base.folder().join("plugins"), base.folder().join("plugins/kubectl-whodid"));
    fs::create_dir_all(&folder)?;
    if !link.exists() {
        // Only a debug build makes both programs.
        let own = binary()?.with_file_name("kubectl-whodid");
        std::os::unix::fs::symlink(if own.exists() { own } else { binary()? }, link)?;
    }
    let mut kubectl = base.tool(&crate::packages::kubectl()?, kubeconfig);
    kubectl.env("PATH", folder).env("TZ", "UTC").arg("whodid").args(arguments.split(' '));
    Ok(kubectl)
}

/// whodid with `arguments` split at spaces, kept away from the user's own configuration.
pub fn whodid(arguments: &str) -> Result<Command> {
    let mut command = Command::new(binary()?);
    command
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .env("HOME", "/nonexistent")
        .env("TZ", "UTC")
        .args(arguments.split_whitespace());
    Ok(command)
}

/// Each whole line as JSON.
pub fn json_lines(text: &str) -> Result<Vec<Value>> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}"))).collect()
}

pub fn folder_bytes(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

/// A running `whodid agent`, `whodid proxy` or `whodid webhook`.
pub struct Capture {
    pub process: Process,
    pub data_dir: PathBuf,
    pub stdout: PathBuf,
}

impl Capture {
    /// Does not wait for it to be ready.
    pub fn spawn(base: &Base, command: &mut Command, data_dir: &Path) -> Result<Self> {
        let stdout = base.fresh_path("records");
        command.arg("--data-dir").arg(data_dir).stdout(File::create(&stdout)?);
        Ok(Self {
            process: Process::spawn(command, &base.fresh_path("whodid.log"))?,
            data_dir: data_dir.into(),
            stdout,
        })
    }

    pub fn start(base: &Base, command: &mut Command, data_dir: &Path) -> Result<Self> {
        let mut capture = Self::spawn(base, command, data_dir)?;
        capture.process.wait_for_log("ready")?;
        Ok(capture)
    }

    /// The agent on one server.
    pub fn agent(base: &Base, server: &ApiServer, flags: &str) -> Result<Self> {
        Self::start(
            base,
            &mut whodid(&format!("agent --pid {} {flags}", server.process.pid()))?,
            &base.fresh_path("data"),
        )
    }

    /// The webhook, which registers itself on a loopback port.
    pub fn webhook(base: &Base, kubeconfig: &Path, flags: &str) -> Result<Self> {
        let mut command = whodid(&format!("webhook --register https://127.0.0.1:{} {flags}", free_port()?))?;
        Self::start(base, command.arg("--kubeconfig").arg(kubeconfig), &base.fresh_path("data"))
    }

    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.stdout)?).into())
    }

    pub fn store_bytes(&self) -> Result<u64> {
        folder_bytes(&self.data_dir)
    }

    pub fn records(&self) -> Result<Vec<Value>> {
        json_lines(&self.text()?)
    }

    pub fn wait_for(&self, what: &str, select: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(what, || Ok(self.records()?.into_iter().find(&select))).with_context(|| self.process.log())
    }

    /// Waits for the record of one request.
    pub fn record(&self, audit_id: &str) -> Result<Value> {
        ensure!(!audit_id.is_empty(), "the response had no Audit-ID");
        wait_for(&format!("the record of {audit_id}"), || {
            let text = self.text()?;
            let line = text.split_inclusive('\n').find(|line| line.contains(audit_id) && line.ends_with('\n'));
            Ok(line.map(serde_json::from_str).transpose()?)
        })
    }

    /// Sends SIGTERM, which must end it cleanly.
    pub fn terminate(&mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        let status = self.process.wait()?;
        ensure!(status.success(), "whodid ended with {status}: {}", self.process.log());
        Ok(())
    }

    /// Ends it, and gives all its records.
    pub fn stop(&mut self) -> Result<Vec<Value>> {
        self.terminate()?;
        self.records()
    }
}
