//! CPU per request of traced, untraced and audited servers.

use anyhow::{Result, ensure};
use lab::{capture::Capture, cluster::Cluster, packages::LATEST};

use super::{costs, load::Mix, median, prepared};

const REQUESTS: usize = 3000;

pub fn run(rounds: usize) -> Result<()> {
    let audited = Cluster::audited(LATEST, &[]).map(|(cluster, _)| cluster);
    let plain = || prepared(Cluster::start());
    let clusters = [plain()?, plain()?, prepared(audited)?, plain()?, plain()?];
    let agent = |index: usize, flags| Capture::agent(&clusters[index].base, &clusters[index].server, flags);
    let mut agents = [agent(3, "")?, agent(4, "--record all")?];
    let ports = clusters.each_ref().map(|cluster| cluster.server.endpoint.port);
    let servers = clusters.iter().map(|cluster| &cluster.server.process);
    let processes: Vec<_> = servers.chain(agents.iter().map(|agent| &agent.process)).collect();

    println!("\nCPU per request against an untraced kube-apiserver {LATEST} (median of {rounds} rounds of {REQUESTS})");
    let columns: [(&str, &[usize]); 6] = [
        ("twin (noise)", &[1]),
        ("audit log", &[2]),
        ("writes: server", &[3]),
        ("with agent", &[3, 5]),
        ("all: server", &[4]),
        ("with agent", &[4, 6]),
    ];
    println!("{:<20}{:>10}{}", "", "untraced", columns.map(|(title, _)| format!("{title:>16}")).concat());
    for (label, creates) in [("GET", 0), ("1 create to 2 GETs", 1), ("create", 3)] {
        let costs = costs(rounds, &processes, REQUESTS, || Mix::of(REQUESTS, creates).together(&ports).map(drop))?;
        let ratio =
            |parts: &[usize]| median(costs.iter().map(|cost| parts.iter().map(|at| cost[*at]).sum::<f64>() / cost[0]));
        let ratios = columns.map(|(_, parts)| format!("{:>16.3}", ratio(parts))).concat();
        println!("{label:<20}{:>7.0} µs{ratios}", median(costs.iter().map(|cost| cost[0])));
    }

    for (agent, gets) in agents.iter_mut().zip([0, 5]) {
        agent.terminate()?;
        let text = agent.text()?;
        let counts = [r#""generateName":"made-""#, r#""name":"read""#].map(|mark| text.matches(mark).count());
        let expected = [4, gets].map(|thirds| (rounds + 1) * REQUESTS * thirds / 3);
        ensure!(counts == expected, "an agent recorded {counts:?}, not {expected:?}, so its figures mean nothing");
    }
    Ok(())
}
