//! The agent on a server that is built with Go 1.27, against that server's audit log and a watch.

mod embedded;
mod traffic;
mod verdict;
mod watch;

use anyhow::{Context, Result, ensure};
use lab::{audit, capture::Capture, cluster::Base, next_server, write_path};
use serde_json::Value;

pub use self::traffic::Traffic;

const ROUNDS: usize = 10;

/// The server has no aggregator, so its probes would otherwise stay on the read path.
pub const OFF_READ_PATH: &str = "--test-off-read-path --no-store";

/// `writes` and `log` are those of an agent with these flags, and `all` of one that records everything.
pub fn compare_off_read_path(writes: &[Value], log: &str, all: &[Value]) -> Result<()> {
    ensure!(!log.contains("three probes"), "the probes stayed on the read path: {log}");
    println!("  {} records are the same with the probes off the read path", write_path::compare(writes, all)?);
    Ok(())
}

pub fn run() -> Result<()> {
    ensure!(lab::can_trace(), "loading probes needs root; run this as root");
    for (title, flag) in [
        ("With kube-apiserver's etcd prefix", Some("--etcd-prefix=/registry")),
        ("With the server's own prefix of two segments, which no flag gives away", None),
    ] {
        println!("{title}");
        let base = Base::start()?;
        let (mut flags, log) = base.audit_flags(audit::EVERYTHING)?;
        flags.extend(flag.map(Into::into));
        let server = next_server::start(&base, &flags)?;
        let mut agent = Capture::agent(&base, &server, "--record all")?;
        let mut writes = Capture::agent(&base, &server, OFF_READ_PATH)?;
        let traffic = Traffic::send(&base, &server.endpoint, ROUNDS).with_context(|| server.process.log())?;
        let records = agent.stop()?;
        traffic.compare(&log, &records).inspect_err(|_| eprintln!("{}", agent.process.log()))?;
        compare_off_read_path(&writes.stop()?, &writes.process.log(), &records)?;
    }
    println!("In k3s's shape, with ten outer context values");
    embedded::in_the_shape_of_k3s()?;
    println!("With 200 outer values, which is more than the probes follow");
    embedded::behind_too_many_routers(100, "--record=all")?;
    println!("With 400, and the probes off the read path");
    embedded::behind_too_many_routers(200, OFF_READ_PATH)
}
