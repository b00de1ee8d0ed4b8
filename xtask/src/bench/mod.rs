//! Benchmarks. Each compares things within one run; docs/performance.md has the method.

mod agent;
mod allower;
mod changes;
mod clickhouse;
mod export;
mod footprint;
mod import;
mod interval;
mod latency;
mod load;
mod probes;
mod proxy;
mod records;
mod replay;
mod shaped;
mod store;
mod subject;
mod traps;
mod ui;
mod webhook;

use anyhow::Result;
use clap::ValueEnum;
use lab::{
    capture,
    cluster::Cluster,
    objects::{CONFIG_MAPS, named},
    process::Process,
};

#[derive(clap::Args)]
pub struct Args {
    /// Which to run [default: all]
    parts: Vec<Part>,
    /// Each figure is from this many rounds
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[command(flatten)]
    clickhouse: clickhouse::Args,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Probes,
    Agent,
    Changes,
    Latency,
    Footprint,
    Replay,
    Proxy,
    Webhook,
    Store,
    Export,
    Clickhouse,
    Import,
    Ui,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let parts = if self.parts.is_empty() { Part::value_variants() } else { &self.parts };
        // Some parts call whodid's own code, serve a webhook or make the load, so this program must be optimised too.
        if cfg!(debug_assertions)
            && parts.iter().any(|part| {
                matches!(
                    part,
                    Part::Probes
                        | Part::Agent
                        | Part::Replay
                        | Part::Webhook
                        | Part::Store
                        | Part::Export
                        | Part::Clickhouse
                )
            })
        {
            return crate::rerun_optimised();
        }
        capture::use_optimised()?;
        for part in parts {
            match part {
                Part::Agent | Part::Changes | Part::Probes | Part::Latency | Part::Footprint if !lab::can_trace() => {
                    lab::skip("the agent's benchmarks need root")?
                }
                Part::Agent => agent::run(self.rounds.into())?,
                Part::Changes => changes::run(self.rounds.into())?,
                Part::Probes => probes::run(self.rounds.into())?,
                Part::Latency => latency::run(self.rounds.into())?,
                Part::Footprint => footprint::run()?,
                Part::Replay => replay::run(self.rounds.into())?,
                Part::Proxy => proxy::run(self.rounds.into())?,
                Part::Webhook => webhook::run(self.rounds.into())?,
                Part::Store => store::run(self.rounds.into())?,
                Part::Export => export::run()?,
                Part::Clickhouse => self.clickhouse.run(self.rounds.into())?,
                Part::Import => import::run(self.rounds.into())?,
                Part::Ui => ui::run(self.rounds.into())?,
            }
        }
        Ok(())
    }
}

/// Ready for [`load`].
fn prepared(cluster: Result<Cluster>) -> Result<Cluster> {
    let cluster = cluster?;
    cluster.server.admin.post(CONFIG_MAPS, &named("read"))?.ok()?;
    Ok(cluster)
}

/// Seconds of CPU that this thread has had.
fn thread_cpu() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Each process's CPU microseconds per request.
fn cost(processes: &[&Process], requests: usize, load: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
    let cpu = || processes.iter().map(|process| Ok(process.cpu()?.as_secs_f64())).collect::<Result<Vec<_>>>();
    let before = cpu()?;
    load()?;
    Ok(cpu()?.iter().zip(before).map(|(after, before)| (after - before) * 1e6 / requests as f64).collect())
}
