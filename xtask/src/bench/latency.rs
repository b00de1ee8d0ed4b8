//! Response times of one server at half of full load, with and without an agent.

use std::time::Instant;

use anyhow::Result;
use lab::{capture::Capture, cluster::Cluster};

use super::{load::Mix, median, prepared};

const REQUESTS: usize = 3000;
/// The turns: untraced, its twin, and traced.
const TRACED: usize = 2;

fn quantile(times: &mut [f64], share: f64) -> f64 {
    *times.select_nth_unstable_by((times.len() as f64 * share) as usize, f64::total_cmp).1
}

pub fn run(rounds: usize) -> Result<()> {
    let Cluster { base, server, .. } = &prepared(Cluster::start())?;
    let (port, full) = ([server.endpoint.port], Mix::of(REQUESTS, 1));
    let time = |_| {
        let start = Instant::now();
        full.together(&port).map(|_| start.elapsed().as_secs_f64())
    };
    let seconds = 2.0 * median((0..3).map(time).collect::<Result<Vec<_>>>()?);

    // Servers that ran side by side would mostly wait for each other, so one takes turns.
    let mut times = [(); 3].map(|()| vec![]);
    for turn in (0..rounds).flat_map(|round| [0, 1, 2].map(|at| (at + round) % 3)) {
        let agent = (turn == TRACED).then(|| Capture::agent(base, server, "")).transpose()?;
        times[turn].push(Mix { seconds: Some(seconds), ..full }.together(&port)?.concat());
        agent.map(|mut agent| agent.terminate()).transpose()?;
    }
    let rate = REQUESTS as f64 / seconds;
    println!(
        "\nResponse times at {rate:.0} requests a second, 1 create to 2 GETs (median of {rounds} rounds of {REQUESTS})"
    );
    println!("{:<8}{:>12}{:>16}{:>12}", "", "untraced", "twin (noise)", "traced");
    for (label, share) in [("p50", 0.5), ("p99", 0.99)] {
        let [plain, twin, traced] =
            times.each_mut().map(|rounds| median(rounds.iter_mut().map(|times| quantile(times, share))));
        println!("{label:<8}{:>9.2} ms{:>16.3}{:>12.3}", plain / 1e3, twin / plain, traced / plain);
    }
    Ok(())
}
