//! CPU per request of a traced, an untraced and an audited server.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{
    capture::Capture,
    client::Client,
    cluster::Cluster,
    objects::{CONFIG_MAPS, generated, named},
    packages::LATEST,
};

use super::{load, median};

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

    let clients: Vec<Client> = clusters.iter().map(|cluster| cluster.server.admin.clone()).collect();
    load(&clients, 1, |client, _| client.post(CONFIG_MAPS, &named("read"))?.ok().map(drop))?;
    let processes: Vec<_> = clusters.iter().map(|cluster| &cluster.server.process).chain([&agent.process]).collect();
    let cpu = || processes.iter().map(|process| Ok(process.cpu()?.as_secs_f64())).collect::<Result<Vec<_>>>();

    println!("CPU per request, and against the untraced server (median of {rounds} rounds of {REQUESTS})");
    println!(
        "{:<20}{:>10}{:>16}{:>16}{:>16}{:>16}",
        "", "untraced", "twin (noise)", "audit log", "traced", "traced + agent"
    );
    // Of every three requests, this many are creates and the rest are GETs.
    for (label, creates) in [("GET", 0), ("1 create to 2 GETs", 1), ("create", 3)] {
        let mut costs = vec![];
        // The first round only warms up.
        for _ in 0..=rounds {
            let before = cpu()?;
            load(&clients, REQUESTS, |client, n| {
                if n % 3 < creates {
                    client.post(CONFIG_MAPS, &generated("made-"))
                } else {
                    client.get(&format!("{CONFIG_MAPS}/read"))
                }?
                .ok()
                .map(drop)
            })?;
            let mut cost: Vec<f64> =
                cpu()?.iter().zip(before).map(|(after, before)| (after - before) * 1e6 / REQUESTS as f64).collect();
            cost[4] += cost[3];
            costs.push(cost);
        }
        print!("{label:<20}{:>7.0} µs", median(costs[1..].iter().map(|cost| cost[0])));
        for column in 1..5 {
            print!(
                "{:>7.0} µs {:.3}",
                median(costs[1..].iter().map(|cost| cost[column])),
                median(costs[1..].iter().map(|cost| cost[column] / cost[0]))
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
