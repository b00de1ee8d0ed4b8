//! CPU per request of traced, untraced and audited servers.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use lab::{capture::Capture, cluster::Cluster, packages::LATEST};

use super::{cost, load::Mix, prepared};

const REQUESTS: usize = 3000;
/// For an agent to write what it holds.
const SETTLE: Duration = Duration::from_millis(800);
/// Untraced, its twin, recording writes and recording all. The audited server comes after them.
const ROLES: usize = 4;

/// Microseconds a request: of the server in each role, of the audited one, and of the two agents.
fn round(clusters: &[Cluster; ROLES + 1], turn: usize, mix: Mix) -> Result<Vec<f64>> {
    // Two servers differ by more than the probes cost, so each takes each role in turn.
    let clusters: Vec<_> =
        (0..ROLES).map(|role| (role + turn) % ROLES).chain([ROLES]).map(|at| &clusters[at]).collect();
    let agent = |role: usize, flags| Capture::agent(&clusters[role].base, &clusters[role].server, flags);
    let mut agents = [agent(2, "")?, agent(3, "--record all")?];
    let mut ports: Vec<_> = clusters.iter().map(|cluster| cluster.server.endpoint.port).collect();
    // Whichever is loaded first has an edge, which must not go with a role.
    ports.sort_unstable();
    let servers = clusters.iter().map(|cluster| &cluster.server.process);
    let processes: Vec<_> = servers.chain(agents.iter().map(|agent| &agent.process)).collect();
    let costs = cost(&processes, REQUESTS, || mix.together(&ports).map(|_| thread::sleep(SETTLE)))?;

    for (agent, gets) in agents.iter_mut().zip([0, mix.gets]) {
        agent.terminate()?;
        let text = agent.text()?;
        let counts = [r#""generateName":"made-""#, r#""name":"read""#].map(|mark| text.matches(mark).count());
        let expected = [mix.creates, gets];
        ensure!(counts == expected, "an agent recorded {counts:?}, not {expected:?}, so its figures mean nothing");
    }
    Ok(costs)
}

pub fn run(rounds: usize) -> Result<()> {
    let audited = Cluster::audited(LATEST, &[]).map(|(cluster, _)| cluster);
    let plain = || prepared(Cluster::start());
    let clusters = [plain()?, plain()?, plain()?, plain()?, prepared(audited)?];
    Mix::of(REQUESTS, 1).together(&clusters.each_ref().map(|cluster| cluster.server.endpoint.port))?;

    let rounds = rounds.next_multiple_of(ROLES);
    println!("\nCPU per request against an untraced kube-apiserver {LATEST} ({rounds} rounds of {REQUESTS})");
    let columns: [(&str, &[usize]); 6] = [
        ("twin (noise)", &[1]),
        ("audit log", &[4]),
        ("writes: server", &[2]),
        ("with agent", &[2, 5]),
        ("all: server", &[3]),
        ("with agent", &[3, 6]),
    ];
    println!("{:<20}{:>10}{}", "", "untraced", columns.map(|(title, _)| format!("{title:>16}")).concat());
    for (label, creates) in [("GET", 0), ("1 create to 2 GETs", 1), ("create", 3)] {
        let costs = (0..rounds).map(|turn| round(&clusters, turn, Mix::of(REQUESTS, creates)));
        let costs = costs.collect::<Result<Vec<_>>>()?;
        // A median would count a garbage collection for some servers and not for others.
        let mean = |parts: &[usize]| {
            costs.iter().flat_map(|cost| parts.iter().map(|at| cost[*at])).sum::<f64>() / rounds as f64
        };
        let ratios = columns.map(|(_, parts)| format!("{:>16.3}", mean(parts) / mean(&[0]))).concat();
        println!("{label:<20}{:>7.0} µs{ratios}", mean(&[0]));
    }
    Ok(())
}
