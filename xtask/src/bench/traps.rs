//! What a trap costs where it happens: in a busy server, whose caches hold little of the kernel's code.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::process::{Process, Signal, output};

const SAMPLE_NANOS: u32 = 200_000;
/// A sample belongs to a probe if its stack has a function with one of these in its name.
const PROBE_FRAMES: [&str; 3] = ["exc_int3", "uprobe", "bpf_prog_"];

/// The hits of an agent's probes so far, and their microseconds in BPF. The kernel's statistics must be on.
#[derive(Clone, Copy)]
pub struct Counters {
    pub hits: f64,
    pub micros: f64,
}

impl Counters {
    pub fn of(agent: &Process) -> Result<Self> {
        let total = |key| agent.bpf_total("prog_id", key);
        Ok(Self { hits: total("run_cnt")?, micros: total("run_time_ns")? / 1e3 })
    }

    pub fn since(self, before: Self) -> Self {
        Self { hits: self.hits - before.hits, micros: self.micros - before.micros }
    }
}

/// Microseconds for one hit, without the program's own. `perf` samples the server's stacks during `load`.
pub fn cost_in_place(server_pid: u32, agent: &Process, load: impl FnOnce() -> Result<()>) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let (samples, log) = (folder.path().join("samples"), folder.path().join("log"));
    let mut perf = Command::new("perf");
    perf.args(["record", "--event=cpu-clock", "-g", "--kernel-callchains", "--no-buildid", "--verbose"]);
    perf.args([format!("--count={SAMPLE_NANOS}"), format!("--pid={server_pid}")]).arg("--output").arg(&samples);
    let mut perf = Process::spawn(&mut perf, &log).context("cannot run perf; on Debian, install linux-perf")?;
    perf.wait_for_log("mmap size")?;
    let before = Counters::of(agent)?;
    load()?;
    let counted = Counters::of(agent)?.since(before);
    perf.signal(Signal::INT)?;
    perf.wait()?;
    let stacks = output(Command::new("perf").args(["script", "--fields=ip,sym", "--input"]).arg(&samples))?;
    let in_probes = stacks.split("\n\n").filter(|stack| PROBE_FRAMES.iter().any(|name| stack.contains(name))).count();
    let micros = in_probes as f64 * f64::from(SAMPLE_NANOS) / 1e3;
    ensure!(
        micros > counted.micros,
        "perf saw less of the probes than the kernel counted; can it read kernel symbols?"
    );
    Ok((micros - counted.micros) / counted.hits)
}
