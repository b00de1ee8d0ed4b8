//! The agent's memory, and its CPU on an idle cluster.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::{
    capture::{Capture, binary},
    cluster::Base,
    objects::{CONFIG_MAPS, named},
    packages::{self, LATEST},
    process::{PidNamespace, free_port},
};

use super::load::Mix;

const IDLE: Duration = Duration::from_secs(40);
const REQUESTS: usize = 45_000;
/// As on a small node. The agent looks at each of them in every scan.
const OTHER_PROCESSES: usize = 100;

pub fn run() -> Result<()> {
    let base = Base::start()?;
    let namespace = PidNamespace::new(base.folder())?;
    let server = base.launch(namespace.command(packages::server("kube-apiserver", LATEST)?), free_port()?, &[""; 0])?;
    server.admin.post(CONFIG_MAPS, &named("read"))?.ok()?;
    let others = format!("for n in $(seq {OTHER_PROCESSES}); do sleep 900 >/dev/null 2>&1 & done");
    lab::process::output(namespace.command("sh").args(["-c", &others]))?;

    // As the chart runs it, but with JSON output.
    let mut command = namespace.command(binary()?);
    command.args(["agent", "--metrics-listen=127.0.0.1:0", "--query-listen=127.0.0.1:0"]);
    let start = Instant::now();
    let agent = Capture::start(&base, &mut command, &base.fresh_path("data"))?.process;
    println!("\nThe agent, finding kube-apiserver {LATEST} among {OTHER_PROCESSES} other processes");
    println!("Attached in {:.2} s, with a peak of {:.0} MiB", start.elapsed().as_secs_f64(), agent.memory("VmHWM")?);

    thread::sleep(Duration::from_secs(3));
    let before = agent.cpu()?;
    thread::sleep(IDLE);
    let share = (agent.cpu()? - before).as_secs_f64() / IDLE.as_secs_f64();
    println!("Idle: {:.3}% of a core, and {:.0} MiB", share * 100.0, agent.memory("VmRSS")?);

    Mix::of(REQUESTS, 1).together(&[server.endpoint.port])?;
    let [all, heap, files, ring] = ["VmRSS", "RssAnon", "RssFile", "RssShmem"].map(|key| agent.memory(key));
    println!(
        "After {REQUESTS} requests at full load: {:.0} MiB, of which {:.0} heap and {:.0} mapped",
        all?,
        heap?,
        files? + ring?
    );
    println!("BPF maps, in the kernel: {:.1} MiB", agent.bpf_total("map_id", "memlock")? / f64::from(1 << 20));
    Ok(())
}
