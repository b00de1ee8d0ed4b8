//! Requests in which one thing or another is far too long.

use anyhow::Result;
use lab::{
    audit::text,
    client::Reply,
    objects::*,
    raw::Connection,
    scene::{Mode, Scene},
};
use serde_json::Value;

use super::{MIB, answer_when_caught_up, items, peak_bytes};

/// The name and length of each text within `value` that is longer than it may be.
fn overlong(field: &str, value: &Value) -> Vec<(String, usize)> {
    let limit = match field {
        ".path" | ".query" => 4096,
        ".effects.name" => 2048,
        _ => 1024,
    };
    match value {
        Value::String(text) if text.len() > limit => vec![(field.into(), text.len())],
        Value::Array(items) => items.iter().flat_map(|item| overlong(field, item)).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| {
                [overlong(field, &key.as_str().into()), overlong(&format!("{field}.{key:.40}"), value)].concat()
            })
            .collect(),
        _ => vec![],
    }
}

#[test]
fn every_long_field_is_cut_and_named_and_counts_towards_the_size_limit() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "--record all --max-store-size 4MiB")?;
    let (folder, admin, long) = (&scene.capture.data_dir, &scene.admin, "x".repeat(5000));
    let id = |reply: Result<Reply>| reply.map(|reply| reply.audit_id().to_owned());
    let mut connection = Connection::open(&scene.endpoint, &scene.cluster.base.admin)?;
    let long_method = connection.send(format!("{} /version", "M".repeat(60_000)), "", "")?;
    let acting_as = |user: &str| admin.with("impersonate-user", user);
    let cases = [
        ("method", long_method.header("audit-id").to_owned()),
        ("impersonated", id(acting_as(&long).get("/version"))?),
        ("impersonated", id(acting_as("deployer").with("impersonate-group", &long).get("/version"))?),
        ("impersonated", id(acting_as("deployer").with(&format!("impersonate-extra-{long}"), &long).get("/version"))?),
        ("user", id(scene.endpoint.client(&scene.person(&long)?)?.get("/version"))?),
        ("client.userAgent", id(admin.with("user-agent", &long).get("/version"))?),
        ("object", id(admin.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &named(&long)))?),
        ("path", id(admin.get(&format!("{SECRETS}/{long}")))?),
        ("query", id(admin.get(&format!("/version?labelSelector={long}")))?),
    ];
    for (field, audit_id) in &cases {
        let printed = scene.capture.record(audit_id)?;
        assert_eq!(overlong("", &printed), [], "in a request with a long {field}");
        let truncated = &printed["truncated"];
        assert!(items(truncated).iter().any(|name| text(name).starts_with(field)), "{field} is not in {truncated}");
    }
    let log = answer_when_caught_up(folder, "log")?;
    for (field, audit_id) in &cases {
        let stored = items(&log["records"]).iter().find(|record| record["auditId"] == **audit_id);
        assert_eq!(stored.map(|record| overlong("", record)), Some(vec![]), "in the stored one with a long {field}");
    }

    // Together these are more than the store may hold, even when they are cut.
    let client = admin.with("kubectl-session", &long[..1100]).with("traceparent", &long[..1100]);
    let peak = peak_bytes(folder, || {
        (0..1200).try_for_each(|_| Reply::of(client.request(&"M".repeat(1100), "/version")).map(drop))?;
        answer_when_caught_up(folder, "top").map(drop)
    })?;
    assert!(peak <= 4 * MIB, "the store grew to {peak} bytes");
    Ok(())
}
