//! Response times of a traced server at half of full load.

use std::time::Instant;

use anyhow::Result;
use lab::{capture::Capture, cluster::Cluster};

use super::{load::Mix, median, prepared};

const REQUESTS: usize = 3000;

fn quantile(times: &mut [f64], share: f64) -> f64 {
    *times.select_nth_unstable_by((times.len() as f64 * share) as usize, f64::total_cmp).1
}

pub fn run(rounds: usize) -> Result<()> {
    let clusters = [prepared(Cluster::start())?, prepared(Cluster::start())?, prepared(Cluster::start())?];
    let _agent = Capture::agent(&clusters[2].base, &clusters[2].server, "")?;
    let (ports, full) = (clusters.each_ref().map(|cluster| cluster.server.endpoint.port), Mix::of(REQUESTS, 1));
    let time = |_| {
        let start = Instant::now();
        full.together(&ports).map(|_| start.elapsed().as_secs_f64())
    };
    let seconds = 2.0 * median((0..3).map(time).collect::<Result<Vec<_>>>()?);

    let mut times = [(); 3].map(|()| vec![]);
    for round in 0..rounds {
        // Whichever starts first has an edge, so they take turns.
        let order = [0, 1, 2].map(|at| (at + round) % 3);
        let measured = Mix { seconds: Some(seconds), ..full }.together(&order.map(|at| ports[at]))?;
        order.into_iter().zip(measured).for_each(|(at, more)| times[at].extend(more));
    }
    let rate = REQUESTS as f64 / seconds;
    println!(
        "\nResponse times at {rate:.0} requests a second each, 1 create to 2 GETs ({rounds} rounds of {REQUESTS})"
    );
    println!("{:<8}{:>12}{:>16}{:>12}", "", "untraced", "twin (noise)", "traced");
    for (label, share) in [("p50", 0.5), ("p99", 0.99)] {
        let [plain, twin, traced] = times.each_mut().map(|times| quantile(times, share));
        println!("{label:<8}{:>9.2} ms{:>16.3}{:>12.3}", plain / 1e3, twin / plain, traced / plain);
    }
    Ok(())
}
