//! The agent's own troubles never reach the server, and are never silent.

use std::{io::Read, process::Stdio};

use anyhow::Result;
use lab::{
    audit::{self, text},
    capture::{Capture, whodid},
    cluster::Cluster,
    needs_root,
    objects::*,
    process::{Process, Signal},
    wait_until,
};

#[test]
fn a_full_ring_buffer_gives_a_counted_gap() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let admin = &cluster.server.admin;
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "--ring-buffer-size 64KiB")?;
    agent.process.signal(Signal::STOP)?;
    let replies = (0..300).map(|n| admin.post(SECRETS, &secret(&format!("s{n}")))?.ok()).collect::<Result<Vec<_>>>()?;
    let last_write = format!("{:.6}", jiff::Timestamp::now());
    agent.process.signal(Signal::CONT)?;
    let gap = agent.wait_for("a gap", |record| record["kind"] == "gap")?;
    let after = agent.record(admin.post(SECRETS, &secret("after"))?.audit_id())?;
    assert_eq!(after["effects"][0]["name"], "after");

    let records = agent.stop()?;
    let index = audit::index(&records);
    let kept: Vec<_> = replies.iter().filter_map(|reply| index.get(reply.audit_id())).collect();
    let (missing, lost) = (300 - kept.len() as u64, gap["lost"].as_u64().unwrap());
    // The server renews its own Lease now and then.
    assert!(missing > 200 && (missing..missing + 5).contains(&lost), "{missing} missing: {gap}");
    // A signal takes a moment to stop every thread, so the first few may have been read before the gap.
    assert!(
        text(&gap["from"]) <= text(&kept[kept.len() - 1][0]["time"]) && text(&gap["to"]) >= last_write.as_str(),
        "{gap}"
    );
    Ok(())
}

#[test]
fn the_server_outlives_the_agent_and_the_agent_its_server() -> Result<()> {
    needs_root!();
    let mut cluster = Cluster::start()?;
    let (admin, pid) = (&cluster.server.admin, cluster.server.process.pid());
    Capture::agent(&cluster.base, &cluster.server, "")?.process.kill();
    admin.post(SECRETS, &secret("after-kill"))?.ok()?;

    // A reader that leaves, as `head` does, ends the agent quietly.
    let mut piped = Process::spawn(
        whodid(&format!("agent --no-store --pid {pid}"))?.stdout(Stdio::piped()),
        &cluster.base.fresh_path("log"),
    )?;
    piped.wait_for_log("ready")?;
    admin.post(SECRETS, &secret("first"))?.ok()?;
    piped.take_stdout().unwrap().read_exact(&mut [0])?;
    wait_until("the agent to end", || {
        Ok(admin.post(SECRETS, &generated("s-"))?.status == 201 && piped.check_alive().is_err())
    })?;
    assert!(piped.wait()?.success());
    assert_eq!(piped.log().lines().count(), 1, "{}", piped.log());

    let mut agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    let last = admin.post(SECRETS, &secret("last"))?.ok()?;
    cluster.server.process.kill();
    assert!(agent.process.wait()?.success());
    assert_eq!(agent.record(last.audit_id())?["effects"][0]["name"], "last");
    Ok(())
}
