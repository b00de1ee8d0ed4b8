//! Benchmarks. Each compares things within one run; docs/performance.md has the method.

mod agent;

use std::thread;

use anyhow::Result;
use clap::ValueEnum;
use lab::client::Client;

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
}

impl Args {
    pub fn run(&self) -> Result<()> {
        lab::capture::use_release_build()?;
        for part in if self.parts.is_empty() { Part::value_variants() } else { &self.parts } {
            match part {
                Part::Agent => agent::run(self.rounds.into())?,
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

/// Sends `count` requests through each client. Every thread goes round all of them, so that they
/// are loaded at the same time and meet the same noise.
fn load(clients: &[Client], count: usize, request: impl Fn(&Client, usize) -> Result<()> + Sync) -> Result<()> {
    const THREADS: usize = 8;
    thread::scope(|scope| {
        let request = &request;
        let work = move |first: usize| {
            (first..count).step_by(THREADS).try_for_each(|n| {
                (0..clients.len()).try_for_each(|turn| request(&clients[(n + turn) % clients.len()], n))
            })
        };
        let threads: Vec<_> = (0..THREADS).map(|first| scope.spawn(move || work(first))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a load thread panicked"))
    })
}
