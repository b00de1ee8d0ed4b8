//! Child processes that end with their owner.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

use crate::wait_for;

/// A loopback port that nothing listens on, from below the range that outgoing connections use.
pub fn free_port() -> Result<u16> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let port =
        || (10_000 + (std::process::id().wrapping_mul(211) + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(port)
        .take(1000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .context("no port is free")
}

/// Runs a command that must succeed, and gives its stdout.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// stderr goes to `log`. stdout goes where `command` says.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let child = command
            .stdin(Stdio::null())
            .stderr(File::create(log)?)
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, log: log.into() })
    }

    pub fn take_stdout(&mut self) -> Option<std::process::ChildStdout> {
        self.child.stdout.take()
    }

    /// The process itself, or the one that wrappers such as `nsenter` have forked for it.
    pub fn pid(&self) -> u32 {
        let only_child =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?.trim().parse().ok();
        std::iter::successors(Some(self.child.id()), only_child).last().unwrap_or(self.child.id())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Fails, with the end of the log, if the process has exited.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log();
        bail!(
            "{} ended with {status}:\n{}",
            self.log.display(),
            &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]
        );
    }

    /// Waits for a line of the log that contains `text`.
    pub fn wait_for_log(&mut self, text: &str) -> Result<String> {
        wait_for(&format!("`{text}` in {}", self.log.display()), || {
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            if line.is_none() {
                self.check_alive()?;
            }
            Ok(line)
        })
        .with_context(|| self.log())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it is reaped, its number may be another process's.
        self.check_alive()?;
        let pid = Pid::from_raw(self.pid().cast_signed()).context("no pid")?;
        kill_process(pid, signal)?;
        if signal == Signal::STOP {
            // Its other threads run on until one of them has taken the signal.
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        }
        Ok(())
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("a process to exit", || Ok(self.child.try_wait()?))
    }

    pub fn kill(&mut self) {
        _ = self.signal(Signal::KILL);
        _ = self.child.wait();
    }

    /// CPU time so far, of all threads and children.
    pub fn cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        let mut pids = vec![self.child.id().to_string()];
        while let Some(pid) = pids.pop() {
            for task in fs::read_dir(format!("/proc/{pid}/task"))? {
                let task = task?.path();
                let read = |file| fs::read_to_string(task.join(file)).unwrap_or_default();
                nanos += read("schedstat").split(' ').next().and_then(|time| time.parse::<u64>().ok()).unwrap_or(0);
                pids.extend(read("children").split_whitespace().map(str::to_owned));
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// The sum of one figure over its descriptors, such as `run_cnt` of its BPF programs.
    /// `kind` is the key that tells one object from another.
    pub fn bpf_total(&self, kind: &str, key: &str) -> Result<f64> {
        let mut objects = std::collections::HashMap::new();
        for entry in fs::read_dir(format!("/proc/{}/fdinfo", self.pid()))? {
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            let value = |key| {
                info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse::<u64>().ok())
            };
            objects.extend(value(kind).zip(value(key)));
        }
        anyhow::ensure!(!objects.is_empty(), "the kernel reports no {key}");
        Ok(objects.values().sum::<u64>() as f64)
    }

    /// A figure of /proc/PID/status, such as `VmHWM`, in MiB.
    pub fn memory(&self, key: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find(|line| line.starts_with(key)).and_then(|line| line.split_whitespace().nth(1));
        Ok(line.with_context(|| format!("no {key}"))?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A PID namespace with its own /proc. All in it end with it.
pub struct PidNamespace(Process);

impl PidNamespace {
    pub fn new(folder: &Path) -> Result<Self> {
        let mut command = Command::new("unshare");
        command.args([
            "--pid",
            "--fork",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-c",
            "echo inside >&2; exec sleep 900",
        ]);
        let mut init = Process::spawn(&mut command, &folder.join("namespace.log"))?;
        init.wait_for_log("inside")?;
        Ok(Self(init))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--pid", "--mount", "--target", &self.0.pid().to_string()]).arg(program);
        command
    }
}
