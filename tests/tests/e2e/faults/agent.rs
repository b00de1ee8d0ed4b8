//! What happens to the agent never fails a request.

use std::{fs, os::unix::fs::FileExt, thread, time::Duration};

use anyhow::Result;
use lab::{
    capture::{Capture, whodid},
    cluster::Cluster,
    ledger::Ledger,
    needs_root,
    process::Signal,
};

use super::{PAUSE, stored};
use crate::checks::refused;

#[test]
fn killed_frozen_and_started_twice() -> Result<()> {
    needs_root!();
    let (cluster, ledger) = (Cluster::start()?, Ledger::default());
    let Cluster { base, server, .. } = &cluster;
    let folder = base.fresh_path("data");
    let command = || whodid(&format!("agent --ring-buffer-size 128KiB --pid {}", server.process.pid()));
    let mut agent = Capture::start(base, &mut command()?, &folder)?;
    let mut twin = Capture::agent(base, server, "")?;
    let load = ledger.load(base, &server.endpoint, PAUSE)?;

    load.pass(100)?;
    refused(command()?.arg("--data-dir").arg(&folder), 1, "another whodid is writing");
    agent.process.signal(Signal::STOP)?;
    load.pass(400)?;
    agent.process.signal(Signal::CONT)?;
    agent.wait_for("the gap", |record| record["kind"] == "gap")?;
    load.pass(100)?;
    agent.process.signal(Signal::STOP)?;
    load.pass(50)?;
    agent.process.kill();
    let mut agent = Capture::start(base, &mut command()?, &folder)?;
    load.pass(100)?;
    drop(load);
    agent.terminate()?;

    assert_eq!(ledger.failed(), 0);
    let account = ledger.check(&server.admin, &stored(whodid("")?, &folder)?)?;
    assert!(account.recorded > 100 && account.in_gaps > 200, "{account:?}");
    // The other's probes were on the same instructions all along.
    assert_eq!(ledger.check(&server.admin, &twin.stop()?)?.in_gaps, 0);
    Ok(())
}

/// Whether a process's code in memory is what its executable holds.
fn is_unpatched(pid: u32) -> Result<bool> {
    let (maps, exe) = (fs::read_to_string(format!("/proc/{pid}/maps"))?, format!("/proc/{pid}/exe"));
    let line = maps.lines().find(|line| line.contains("r-xp") && line.ends_with("kube-apiserver")).unwrap();
    let number = |at: usize| u64::from_str_radix(line.split(['-', ' ']).nth(at).unwrap(), 16);
    let (start, end, offset) = (number(0)?, number(1)?, number(4)?);
    let [mut memory, mut file] = [(); 2].map(|()| vec![0; (end - start) as usize]);
    fs::File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut memory, start)?;
    fs::File::open(exe)?.read_exact_at(&mut file, offset)?;
    Ok(memory == file)
}

/// Every other agent is killed, and the rest are asked to stop.
fn attached_and_detached(times: usize) -> Result<()> {
    needs_root!();
    let (cluster, ledger) = (Cluster::with_flags("1.32.3", &[""; 0])?, Ledger::default());
    let Cluster { base, server, .. } = &cluster;
    let folder = base.fresh_path("data");
    let start =
        || Capture::start(base, &mut whodid(&format!("agent -o none --pid {}", server.process.pid()))?, &folder);
    let mut agent = start()?;
    assert!(!is_unpatched(server.process.pid())?);
    let load = ledger.load(base, &server.endpoint, PAUSE * 10)?;
    for round in 1..times {
        thread::sleep(Duration::from_millis(round as u64 * 37 % 200));
        if round % 2 == 0 {
            agent.process.kill()
        } else {
            agent.terminate()?
        }
        agent = start()?;
    }
    load.pass(20)?;
    drop(load);
    agent.terminate()?;

    assert_eq!(ledger.failed(), 0);
    let account = ledger.check(&server.admin, &stored(whodid("")?, &folder)?)?;
    println!("{times} attaches: {account:?}");
    assert!(account.in_gaps > 0 && is_unpatched(server.process.pid())?);
    Ok(())
}

#[test]
fn attached_and_detached_10_times() -> Result<()> {
    attached_and_detached(10)
}

#[test]
#[ignore = "too long for every run"]
fn attached_and_detached_500_times() -> Result<()> {
    attached_and_detached(500)
}

/// The other maps are filled before the probes start, and an executable with too many types is refused.
#[test]
fn every_map_overflows() -> Result<()> {
    needs_root!();
    let (cluster, ledger) = (Cluster::start()?, Ledger::default());
    let Cluster { base, server, .. } = &cluster;
    let agent = |flags| Capture::agent(base, server, &format!("--no-store --record all {flags}"));
    let mut agents = [
        agent("--ring-buffer-size 64KiB")?,
        agent("--test-map-entries REQUESTS=4")?,
        // Only the first CPU finds working memory.
        agent("--test-map-entries SCRATCH=1")?,
    ];
    let load = ledger.load(base, &server.endpoint, Duration::ZERO)?;
    for _ in 0..4 {
        load.pass(150)?;
        agents[0].process.signal(Signal::STOP)?;
        load.pass(100)?;
        agents[0].process.signal(Signal::CONT)?;
    }
    drop(load);
    // With one write at a time, even these get some right.
    let client = server.endpoint.client(&base.admin)?;
    (0..200).for_each(|_| ledger.create("kubernetes-admin", &client, "", Duration::from_secs(90)));

    assert_eq!(ledger.failed(), 0);
    for agent in &mut agents {
        let records = agent.stop()?;
        let account = ledger.check(&server.admin, &records)?;
        let is_harmed = account.in_gaps > 0 || records.iter().any(|record| record["truncated"].is_array());
        assert!(is_harmed || thread::available_parallelism()?.get() == 1, "nothing overflowed: {account:?}");
    }
    Ok(())
}
