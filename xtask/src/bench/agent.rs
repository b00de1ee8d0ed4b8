//! CPU per request of a traced, an untraced and an audited server.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{
    capture::Capture,
    cluster::Cluster,
    objects::{CONFIG_MAPS, named},
    packages::LATEST,
};

use super::{costs, load, median};

const REQUESTS: usize = 3000;

pub fn run(rounds: usize) -> Result<()> {
    if !lab::can_trace() {
        return lab::skip("the agent's benchmark needs root");
    }
    let clusters = [Cluster::start()?, Cluster::start()?, Cluster::audited(LATEST, &[])?.0, Cluster::start()?];
    let traced = &clusters[3];
    let start = Instant::now();
    let mut agent = Capture::agent(&traced.base, &traced.server, "")?;
    println!(
        "\nAgent on kube-apiserver {LATEST}: attached in {:.2} s, with a peak of {:.0} MiB",
        start.elapsed().as_secs_f64(),
        agent.process.memory("VmHWM")?
    );

    let ports = clusters.each_ref().map(|cluster| cluster.server.endpoint.port);
    for cluster in &clusters {
        cluster.server.admin.post(CONFIG_MAPS, &named("read"))?.ok()?;
    }
    let processes: Vec<_> = clusters.iter().map(|cluster| &cluster.server.process).chain([&agent.process]).collect();

    println!("CPU per request, and against the untraced server (median of {rounds} rounds of {REQUESTS})");
    println!(
        "{:<20}{:>10}{:>16}{:>16}{:>16}{:>16}",
        "", "untraced", "twin (noise)", "audit log", "traced", "traced + agent"
    );
    // Of every three requests, this many are creates and the rest are GETs.
    for (label, creates) in [("GET", 0), ("1 create to 2 GETs", 1), ("create", 3)] {
        let mut costs = costs(rounds, &processes, REQUESTS, || {
            load::together(&ports, REQUESTS * creates / 3, REQUESTS * (3 - creates) / 3)
        })?;
        costs.iter_mut().for_each(|cost| cost[4] += cost[3]);
        print!("{label:<20}{:>7.0} µs", median(costs.iter().map(|cost| cost[0])));
        for column in 1..5 {
            print!(
                "{:>7.0} µs {:.3}",
                median(costs.iter().map(|cost| cost[column])),
                median(costs.iter().map(|cost| cost[column] / cost[0]))
            );
        }
        println!();
    }
    println!("Agent memory afterwards: {:.0} MiB", agent.process.memory("VmRSS")?);

    let records = agent.stop()?;
    let creates = records.iter().filter(|record| record["object"]["generateName"] == "made-").count();
    ensure!(
        creates == (rounds + 1) * REQUESTS * 4 / 3,
        "the agent recorded only {creates} creates, so its figures mean nothing"
    );
    Ok(())
}
