//! The server's own audit log, as the oracle.

use std::{collections::HashMap, fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use crate::capture::json_lines;

pub const EVERYTHING: &str =
    "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules:\n- level: Metadata\n";

/// The first event of each request that has a status, by Audit-ID.
pub fn events(log: &Path) -> Result<HashMap<String, Value>> {
    let mut events = HashMap::new();
    for event in json_lines(&fs::read_to_string(log)?)?.into_iter().filter(|event| event["stage"] != "RequestReceived")
    {
        events.entry(text(&event["auditID"]).to_owned()).or_insert(event);
    }
    Ok(events)
}

/// Waits until the log has each of `ids`. The server writes an event after it has answered.
pub fn events_with(log: &Path, ids: &[String]) -> Result<HashMap<String, Value>> {
    crate::wait_for("the audit log", || {
        Ok(Some(events(log)?).filter(|events| ids.iter().all(|id| events.contains_key(id))))
    })
}

/// Records by Audit-ID.
pub fn index(records: &[Value]) -> HashMap<&str, Vec<&Value>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record["kind"] == "request") {
        index.entry(text(&record["auditId"])).or_default().push(record);
    }
    index
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn user(user: &Value, name: &str) -> Value {
    json!([user[name], user["uid"], user["groups"], user["extra"]])
}

/// What an audit event and a record both have, from the event.
pub fn facts_of_event(event: &Value) -> Value {
    let object = &event["objectRef"];
    json!({
        "verb": text(&event["verb"]),
        "uri": event["requestURI"],
        "status": event["responseStatus"]["code"],
        "object": (["apiGroup", "apiVersion", "resource", "subresource", "namespace", "name"].map(|key| text(&object[key]))),
        "user": user(&event["user"], "username"),
        "impersonated": user(&event["impersonatedUser"], "username"),
        "addresses": event["sourceIPs"],
        "userAgent": event["userAgent"],
    })
}

/// The same, from the record.
pub fn facts_of_record(record: &Value) -> Value {
    let (object, client) = (&record["object"], &record["client"]);
    let mut parts = ["group", "version", "resource", "subresource", "namespace", "name"].map(|key| text(&object[key]));
    // The audit log never learns a generated name.
    if object["generateName"].is_string() {
        parts[5] = "";
    }
    let mut addresses = client["forwardedFor"].as_array().cloned().unwrap_or_default();
    if addresses.last() != Some(&client["address"]) {
        addresses.push(client["address"].clone());
    }
    json!({
        "verb": text(&record["verb"]),
        "uri": format!("{}{}", text(&record["path"]), record["query"].as_str().map(|query| format!("?{query}")).unwrap_or_default()),
        "status": record["status"],
        "object": parts,
        "user": user(&record["user"], "name"),
        "impersonated": user(&record["impersonated"], "name"),
        "addresses": addresses,
        "userAgent": client["userAgent"],
    })
}
