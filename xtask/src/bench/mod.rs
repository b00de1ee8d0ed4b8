//! Benchmarks. Each compares things within one run; docs/performance.md has the method.

mod agent;
mod export;
mod load;
mod proxy;
mod records;
mod store;

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use lab::{
    capture::{self, Profile},
    process::Process,
};

#[derive(clap::Args)]
pub struct Args {
    /// Which to run [default: all]
    parts: Vec<Part>,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Agent,
    Proxy,
    Store,
    Export,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let parts = if self.parts.is_empty() { Part::value_variants() } else { &self.parts };
        // Some parts call whodid's own code, so this program must be optimised too.
        if cfg!(debug_assertions) && !parts.iter().all(|part| matches!(part, Part::Agent | Part::Proxy)) {
            return crate::run(
                Command::new(capture::build("xtask", Profile::Optimised)?).args(std::env::args_os().skip(1)),
            );
        }
        capture::use_optimised()?;
        for part in parts {
            match part {
                Part::Agent => agent::run(self.rounds.into())?,
                Part::Proxy => proxy::run(self.rounds.into())?,
                Part::Store => store::run(self.rounds.into())?,
                Part::Export => export::run()?,
            }
        }
        Ok(())
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// For each round, each process's CPU microseconds per request. One more round warms up.
fn costs(
    rounds: usize,
    processes: &[&Process],
    requests: usize,
    load: impl Fn() -> Result<()>,
) -> Result<Vec<Vec<f64>>> {
    let cpu = || processes.iter().map(|process| Ok(process.cpu()?.as_secs_f64())).collect::<Result<Vec<_>>>();
    load()?;
    let round = |_| {
        let before = cpu()?;
        load()?;
        Ok(cpu()?.iter().zip(before).map(|(after, before)| (after - before) * 1e6 / requests as f64).collect())
    };
    (0..rounds).map(round).collect()
}
