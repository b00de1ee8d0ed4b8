//! An agent whose probes are off the read path, against one on the same server that records everything.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::audit::{self, text};

/// What the default policy keeps, worked out apart from whodid's own code. `is_stored` is false only where
/// nothing was created or deleted.
pub fn is_kept(verb: &str, status: &Value, [group, resource, subresource]: [&str; 3], is_stored: bool) -> bool {
    let is_success = status.as_u64().is_some_and(|status| status < 400);
    let is_review = matches!(group, "authentication.k8s.io" | "authorization.k8s.io") && is_success;
    let is_renewal = (verb, resource) == ("update", "leases") && *status == 200 && !is_stored;
    let acts = matches!(verb, "create" | "update" | "patch" | "delete" | "deletecollection" | "proxy")
        || matches!(subresource, "exec" | "attach" | "portforward" | "proxy");
    *status == 401 || *status == 403 || (acts && !is_review && !is_renewal)
}

fn is_record_kept(record: &Value) -> bool {
    let object = ["group", "resource", "subresource"].map(|key| text(&record["object"][key]));
    let is_stored = record["effects"].as_array().into_iter().flatten().any(|effect| effect["op"] != "updated");
    is_kept(text(&record["verb"]), &record["status"], object, is_stored)
}

/// All of a record but what each agent measures for itself.
fn facts(record: &Value) -> Value {
    let mut facts = record.clone();
    for own in ["id", "time", "durationMicros"] {
        facts[own] = facts[own].is_null().into();
    }
    for list in ["effects", "possibleEffects"] {
        facts[list].as_array_mut().into_iter().flatten().for_each(|effect| effect["time"] = Value::Null);
    }
    facts
}

/// Fails unless `writes` has just those of the lab's requests in `all` that the default policy keeps, each the
/// same in every field. It gives their number.
pub fn compare(writes: &[Value], all: &[Value]) -> Result<usize> {
    let is_ours = |record: &&Value| text(&record["client"]["userAgent"]).starts_with("caller/");
    let index = audit::index(writes);
    let mut count = 0;
    for expected in all.iter().filter(is_ours).filter(|record| is_record_kept(record)) {
        let found = index.get(text(&expected["auditId"])).map_or(&[][..], Vec::as_slice);
        ensure!(found.len() == 1, "{} records are there for {expected}", found.len());
        ensure!(facts(found[0]) == facts(expected), "the records differ:\n{}\n{expected}", found[0]);
        let [ours, theirs] = [found[0], expected].map(|record| text(&record["time"]).parse::<jiff::Timestamp>());
        // The server notes its time of receipt just after the other agent's first probe.
        let lag = ours?.duration_since(theirs?).as_micros();
        let duration = i128::from(expected["durationMicros"].as_u64().unwrap_or(0));
        ensure!((-1000..=duration + 1000).contains(&lag), "the times differ:\n{}\n{expected}", found[0]);
        count += 1;
    }
    let surplus = writes.iter().filter(is_ours).count() - count;
    ensure!(surplus == 0, "{surplus} requests have a record that they should not have");
    let unfinished = |records: &[Value]| records.iter().filter(|record| record["truncated"][0] == "status").count();
    ensure!(unfinished(writes) <= unfinished(all) + 2, "{} requests were never seen to end", unfinished(writes));
    ensure!(writes.iter().all(|record| record["kind"] != "gap"), "there is a gap");
    Ok(count)
}
