//! The agent against the same server's audit log.

use std::collections::BTreeSet;

use anyhow::Result;
use lab::{
    audit::{self, facts_of_event, facts_of_record, text},
    capture::Capture,
    cluster::Cluster,
    needs_root, workload,
};

use crate::checks;

fn agrees_with_the_audit_log(version: &str) -> Result<()> {
    needs_root!();
    let (cluster, log) = Cluster::audited(version, &[])?;
    let callers = workload::callers(&cluster, &cluster.server.endpoint)?;
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "--record all")?;
    let from = format!("{:.6}", jiff::Timestamp::now());
    let sent = workload::send(&callers, 0, 20)?;
    let until = format!("{:.6}", jiff::Timestamp::now());
    assert!(sent.len() >= 5000);
    let events = audit::events_with(&log, &sent.iter().map(|sent| sent.audit_id.clone()).collect::<Vec<_>>())?;
    let records = agent.stop()?;
    let index = audit::index(&records);

    // This takes in the server's requests to itself as well.
    let during = events
        .iter()
        .filter(|(_, event)| (from.as_str()..until.as_str()).contains(&text(&event["requestReceivedTimestamp"])));
    let mut compared = 0;
    for (id, event) in during {
        let Some([record]) = index.get(id.as_str()).map(Vec::as_slice) else {
            panic!("{:?} for {event}", index.get(id.as_str()))
        };
        assert_eq!(facts_of_record(record), facts_of_event(event));
        let (ours, theirs): (jiff::Timestamp, jiff::Timestamp) =
            (text(&record["time"]).parse()?, text(&event["requestReceivedTimestamp"]).parse()?);
        let lead = theirs.duration_since(ours).as_micros();
        assert!(
            (-100_000..=100_000 + i128::from(record["durationMicros"].as_u64().unwrap())).contains(&lead),
            "{record} {event}"
        );
        compared += 1;
    }
    assert!(compared >= sent.len());
    for sent in &sent {
        workload::attributed(index[sent.audit_id.as_str()][0], sent, &callers);
    }
    let statuses: BTreeSet<_> = sent.iter().map(|sent| sent.status).collect();
    assert!(statuses.is_superset(&[200, 201, 401, 403, 404, 409, 422].into()), "{statuses:?}");
    assert_eq!(records.iter().map(|record| text(&record["id"])).collect::<BTreeSet<_>>().len(), records.len());
    checks::no_gaps(&records);
    checks::no_leaks(&agent, callers.iter().filter_map(|caller| caller.credential.token.as_deref()))
}

#[test]
fn on_1_29() -> Result<()> {
    agrees_with_the_audit_log("1.29.4")
}

#[test]
fn on_1_32() -> Result<()> {
    agrees_with_the_audit_log("1.32.3")
}

#[test]
fn on_1_34() -> Result<()> {
    agrees_with_the_audit_log("1.34.3")
}

/// Audit logging changes the handler chain, and the default policy takes another way through the probes.
#[test]
fn the_default_policy_with_audit_off() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let callers = workload::callers(&cluster, &cluster.server.endpoint)?;
    let mut agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    let sent = workload::send(&callers, 0, 4)?;
    let records = agent.stop()?;
    let index = audit::index(&records);
    for (position, sent) in sent.iter().enumerate() {
        let found = index.get(sent.audit_id.as_str()).map_or(&[][..], Vec::as_slice);
        assert_eq!(
            found.len(),
            usize::from(workload::is_write_or_refusal(position, sent)),
            "request {position}: {found:?}"
        );
        found.iter().for_each(|record| workload::attributed(record, sent, &callers));
    }
    checks::no_gaps(&records);
    Ok(())
}
