//! The time that the probes take of a request: the kernel's BPF statistics, and the traps.

use std::{fs, num::NonZeroU32, process::Command};

use anyhow::{Context, Result, ensure};
use aya::{
    EbpfLoader,
    programs::{UProbe, uprobe::UProbeScope},
    sys::{Stats, enable_stats},
};
use lab::{
    capture::Capture,
    cluster::Cluster,
    process::{Process, Signal, output},
    wait_until,
};
use whodid::gobin::Architecture;

use super::{load::Mix, median, prepared};

const REQUESTS: usize = 3000;
const HITS: u32 = 500_000;

/// Microseconds for one hit on a `push`, without the program's own.
pub fn trap_cost() -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let (source, program, log) = ["trap.c", "trap", "log"].map(|name| folder.path().join(name)).into();
    fs::write(&source, include_str!("trap.c"))?;
    output(Command::new("cc").args(["-O0", "-fcf-protection=none", "-o"]).arg(&program).arg(source))?;
    let mut process = Process::spawn(Command::new(&program).arg(HITS.to_string()), &log)?;
    let is_stopped = || Ok(fs::read_to_string(format!("/proc/{}/status", process.pid()))?.contains("T (stopped)"));
    wait_until("the loop to be ready", is_stopped)?;

    // Until it is armed, a probe returns at once.
    let mut ebpf = EbpfLoader::new()
        .btf(None)
        .load(whodid::capture::ebpf::object(Architecture::NATIVE.context("no probes for this machine")?))?;
    let probe: &mut UProbe = ebpf.program_mut("begin").context("no such probe")?.try_into()?;
    probe.load()?;
    probe.attach("target", &program, UProbeScope::OneProcess(NonZeroU32::try_from(process.pid())?))?;
    process.signal(Signal::CONT)?;
    process.wait()?;
    let info = probe.info()?;
    ensure!(info.run_count() == u64::from(HITS), "the probe was hit {} times", info.run_count());
    Ok((process.log().trim().parse::<f64>()? - info.run_time().as_secs_f64()) * 1e6 / f64::from(HITS))
}

pub fn run(rounds: usize) -> Result<()> {
    let _counting = enable_stats(Stats::RunTime)?;
    let trap = median((0..rounds).map(|_| trap_cost()).collect::<Result<Vec<_>>>()?);
    let cluster = prepared(Cluster::start())?;
    println!("\nProbe time per request, with {trap:.2} µs for a trap (median of {rounds} rounds of {REQUESTS})");
    println!("{:<24}{:>8}{:>14}{:>14}", "", "hits", "in BPF", "with traps");
    for (label, flags, creates) in
        [("GET, not recorded", "", 0), ("GET, recorded", "--record all", 0), ("create", "", 3)]
    {
        let agent = Capture::agent(&cluster.base, &cluster.server, flags)?;
        let total = |key| agent.process.bpf_total("prog_id", key);
        let round = |_| {
            let before = (total("run_cnt")?, total("run_time_ns")?);
            Mix::of(REQUESTS, creates).together(&[cluster.server.endpoint.port])?;
            Ok([total("run_cnt")? - before.0, (total("run_time_ns")? - before.1) / 1e3]
                .map(|sum| sum / REQUESTS as f64))
        };
        let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
        let [hits, micros] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
        println!("{label:<24}{hits:>8.1}{micros:>11.1} µs{:>11.1} µs", micros + hits * trap);
    }
    Ok(())
}
