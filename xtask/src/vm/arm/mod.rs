//! The agent on arm64, in a VM, against the audit log and a watch of a server that is built with Go 1.27.

mod machine;
mod probes;

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use lab::{capture::Profile, cluster::Base};

use self::machine::Machine;
use super::debian::Kernel;
use crate::{
    cross,
    next::{self, Traffic},
};

const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Which of Debian's kernels to boot [default: each in turn]
    #[arg(long)]
    kernel: Vec<Kernel>,
    /// A static whodid for aarch64 [default: build an optimised one]
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let build = || cross::build(cross::Arch::Aarch64, Profile::Optimised);
        let whodid = self.executable.clone().map_or_else(build, Ok)?;
        for kernel in if self.kernel.is_empty() { Kernel::value_variants() } else { &self.kernel } {
            let base = Base::start()?;
            let mut machine = Machine::boot(&base, *kernel, &whodid)?;
            test(&mut machine).inspect_err(|_| eprintln!("{}", machine.report()))?;
        }
        Ok(())
    }
}

fn test(machine: &mut Machine) -> Result<()> {
    let start = Instant::now();
    step(start, "the server is ready", machine.start_server())?;
    step(start, "the agent is ready", machine.start_agent())?;
    step(start, "a second agent is ready, off the read path", machine.start_write_agent())?;
    let traffic = step(start, "the callers are answered", Traffic::send(machine.base, &machine.endpoint, ROUNDS))?;
    step(start, "a stack that grows at a probe makes no double hit", probes::no_double_hit(machine))?;
    step(start, "no probe was single-stepped", probes::none_is_stepped(machine))?;
    let records = machine.stop_agent()?;
    step(start, "the records agree with the audit log and a watch", traffic.compare(&machine.audit_log, &records))?;
    let outcome = next::compare_off_read_path(&machine.writes()?, &machine.write_agent_log()?, &records);
    step(start, "the second agent's records agree with the first's", outcome)
}

fn step<T>(start: Instant, claim: &str, outcome: Result<T>) -> Result<T> {
    let value = outcome.with_context(|| format!("not so: {claim}"))?;
    println!("ok  {:>4} s  {claim}", start.elapsed().as_secs());
    Ok(value)
}
