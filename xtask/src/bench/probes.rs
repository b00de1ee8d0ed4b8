//! What the agent costs one server, from its parts. No second server is needed, so this can see a tenth of a percent.

use std::thread;

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use lab::{capture::Capture, cluster::Cluster, packages::LATEST};

use super::{
    interval::Interval,
    subject::{Load, RATE, REQUESTS, SETTLE, Subject},
    traps::{self, Counters},
};

/// Microseconds for one request, but for `hits`.
struct Costs {
    hits: f64,
    in_bpf: f64,
    traps: f64,
    agent: f64,
    /// The probes' time is part of it.
    server: f64,
}

impl Costs {
    fn percent(&self, part: f64) -> f64 {
        part * 100.0 / (self.server - self.in_bpf - self.traps)
    }
}

/// One run for the counters and the CPU times, and one under `perf`, which disturbs those.
fn round(subject: &mut Subject, agent: &Capture, load: Load) -> Result<Costs> {
    let cpu = |subject: &Subject| -> Result<[f64; 2]> {
        let times = [subject.cluster.server.process.cpu()?, agent.process.cpu()?];
        Ok(times.map(|time| time.as_secs_f64() * 1e6 / REQUESTS as f64))
    };
    let ([server_before, agent_before], before) = (cpu(subject)?, Counters::of(&agent.process)?);
    subject.bear(load)?;
    let ([server, _], counted) = (cpu(subject)?, Counters::of(&agent.process)?.since(before));
    thread::sleep(SETTLE);
    let [_, agent_after] = cpu(subject)?;

    // The few hits among unrecorded reads are the server's own writes, and too few to sample.
    let hits = counted.hits / REQUESTS as f64;
    let sampled = if hits < 0.1 { Load::Renewals } else { load };
    let trap = traps::cost_in_place(subject.cluster.server.process.pid(), &agent.process, || subject.bear(sampled))?;
    thread::sleep(SETTLE);
    Ok(Costs {
        hits,
        in_bpf: counted.micros / REQUESTS as f64,
        traps: hits * trap,
        agent: agent_after - agent_before,
        server: server - server_before,
    })
}

pub fn run(rounds: usize) -> Result<()> {
    let _counting = enable_stats(Stats::RunTime)?;
    let mut subject = Subject::new(Cluster::start())?;
    subject.bear(Load::Shaped)?;
    println!("\nThe agent's cost for one request to kube-apiserver {LATEST}, in µs and in % of the server's own CPU");
    println!("(means of {rounds} rounds of {REQUESTS}, with 95% intervals; the cluster's load is {RATE} a second)");
    let titles = ["hits", "in BPF", "traps", "agent", "server"].map(|title| format!("{title:>9}")).concat();
    println!("{:<32}{titles}{:>16}{:>16}{:>16}", "", "probes, %", "agent, %", "both, %");
    for (load, flags) in [
        (Load::Gets, ""),
        (Load::Renewals, ""),
        (Load::Shaped, ""),
        (Load::Creates, ""),
        (Load::Creates, "--record all"),
        (Load::Gets, "--record all"),
    ] {
        let mut agent = Capture::agent(&subject.cluster.base, &subject.cluster.server, flags)?;
        let costs = (0..rounds).map(|_| round(&mut subject, &agent, load)).collect::<Result<Vec<_>>>()?;
        if flags.is_empty() {
            load.check(&mut agent, 2 * rounds)?;
        }
        let over_rounds = |figure: &dyn Fn(&Costs) -> f64| Interval::of(costs.iter().map(figure));
        let parts: [&dyn Fn(&Costs) -> f64; 5] =
            [&|c| c.hits, &|c| c.in_bpf, &|c| c.traps, &|c| c.agent, &|c| c.server];
        let shares: [&dyn Fn(&Costs) -> f64; 3] =
            [&|c| c.in_bpf + c.traps, &|c| c.agent, &|c| c.in_bpf + c.traps + c.agent];
        println!(
            "{:<32}{}{}",
            format!("{} {flags}", load.name()),
            parts.map(|part| format!("{:>9.2}", over_rounds(part).mean)).concat(),
            shares.map(|part| format!("{:16}", over_rounds(&|costs| costs.percent(part(costs))))).concat(),
        );
    }
    Ok(())
}
