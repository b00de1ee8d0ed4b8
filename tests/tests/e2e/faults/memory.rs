//! A kernel that moves the server's memory while the probes read it.

use std::process::Command;

use anyhow::Result;
use lab::{
    audit::{self, text},
    capture::{Capture, whodid},
    cluster::Cluster,
    needs_python, needs_root,
    process::{Process, output},
    workload::{self, Caller, Sent},
    workspace,
};
use serde_json::Value;

use crate::checks::{no_gaps, says};

/// Enough that probes which do not wait miss something in almost every run.
const ROUNDS: usize = 12;

fn kernel_lets_probes_wait() -> Result<bool> {
    let release = output(Command::new("uname").arg("-r"))?;
    Ok(release.split('.').next().unwrap().parse::<u32>()? >= 7)
}

fn lacks(record: &Value, field: &str) -> bool {
    record["truncated"].as_array().into_iter().flatten().any(|name| name == field)
}

/// No record names another caller, and whatever is missing has a mark or a gap.
fn says_what_it_missed(records: &[Value], sent: &[&Sent], callers: &[Caller]) {
    let index = audit::index(records);
    let gaps = records.iter().filter(|record| record["kind"] == "gap").count();
    let mut missing = 0;
    for sent in sent {
        let Some(found) = index.get(sent.audit_id.as_str()) else {
            missing += 1;
            continue;
        };
        let caller = &callers[sent.caller];
        for record in found {
            for (field, expected) in [("user", caller.user), ("impersonated", caller.acts_as)] {
                let name = text(&record[field]["name"]);
                let is_marked = lacks(record, field) || lacks(record, "user") || gaps > 0;
                assert!(name == expected || (name.is_empty() && is_marked), "{field} is {expected:?}: {record}");
            }
        }
    }
    let without_id = index.get("").map_or(0, Vec::len);
    let truncated = records.iter().filter(|record| record["truncated"].is_array()).count();
    eprintln!("of {} requests, {missing} are missing and {truncated} truncated, with {gaps} gaps", sent.len());
    assert!(missing <= without_id || gaps > 0, "{missing} requests are missing without a mark");
}

#[test]
fn probes_wait_for_moving_memory_or_say_what_they_missed() -> Result<()> {
    needs_root!();
    needs_python!();
    let cluster = Cluster::start()?;
    let Cluster { base, server, .. } = &cluster;
    let callers = workload::callers(&cluster, &server.endpoint)?;
    let can_wait = kernel_lets_probes_wait()?;
    if can_wait {
        let report = output(&mut whodid(&format!("doctor --pid {}", server.process.pid()))?)?;
        says(&report, &["verifier", "the probes wait for memory"]);
    }
    let mut command = Command::new("python3");
    command.arg(workspace().join("tests/fixtures/move_pages.py")).arg(server.process.pid().to_string());
    let mut mover = Process::spawn(&mut command, &base.fresh_path("mover.log"))?;
    mover.wait_for_log("moving")?;

    // They take turns, since a probe that waits would bring the memory back for one that does not.
    for (turn, (flag, waits)) in [("--test-no-waiting", false), ("", can_wait)].into_iter().enumerate() {
        let mut of_all = Capture::agent(base, server, &format!("--record all {flag}"))?;
        let mut by_default = Capture::agent(base, server, flag)?;
        let sent = workload::send(&callers, turn, ROUNDS)?;
        mover.check_alive()?;
        let all: Vec<_> = sent.iter().collect();
        let writes_and_refusals = sent
            .iter()
            .enumerate()
            .filter(|(position, sent)| workload::is_write_or_refusal(*position, sent))
            .map(|(_, sent)| sent)
            .collect();
        for (records, expected) in [(of_all.stop()?, all), (by_default.stop()?, writes_and_refusals)] {
            says_what_it_missed(&records, &expected, &callers);
            if waits {
                no_gaps(&records);
                let index = audit::index(&records);
                for sent in expected {
                    workload::attributed(index[sent.audit_id.as_str()][0], sent, &callers);
                }
            }
        }
    }
    Ok(())
}
