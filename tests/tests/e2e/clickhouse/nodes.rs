//! The coverage of a control plane whose nodes stop, go and come.

use anyhow::Result;
use lab::{
    audit::text, capture::Capture, clickhouse::ClickHouse, cluster::Cluster, needs_python, needs_root, objects::*,
    packages::LATEST,
};
use serde_json::{Value, json};

use super::{Source, each, has_begun, is_behind, now};

const NODES: &str = "/api/v1/nodes";

#[track_caller]
fn is_complete_with(coverage: &Value, nodes: &[&str]) {
    let found = (&coverage["complete"], each(&coverage["view"]["servers"], "/node"));
    assert_eq!(found, (&json!(true), nodes.to_vec()), "{coverage}");
}

#[track_caller]
fn has_one_gap(coverage: &Value, node: &str, is_ongoing: bool) {
    let found = (&coverage["complete"], each(&coverage["gaps"], "/node"), coverage["gaps"][0]["ongoing"] == true);
    assert_eq!(found, (&json!(false), vec![node], is_ongoing), "{coverage}");
}

#[test]
fn a_node_counts_for_the_time_in_which_it_served() -> Result<()> {
    needs_root!();
    needs_python!();
    let (server, cluster) = (ClickHouse::shared()?, Cluster::start()?);
    let (admin, second) = (&cluster.server.admin, cluster.base.server(LATEST, &[""; 0])?);
    let database = Source::database(&server, "nodes");
    let agent =
        |server, node: &str| Capture::agent(&cluster.base, server, &format!("--node-name {node} {}", database.0));
    let coverage =
        |period: &str| Ok::<_, anyhow::Error>(database.ask(&format!("secret/s {period}"))?["coverage"].take());
    let since = |time: &str| coverage(&format!("--since {time} --until {}", database.vouched_now()?));
    admin.post(NODES, &named("cp-2"))?.ok()?;
    let (_first, mut old) = (agent(&cluster.server, "cp-1")?, agent(&second, "cp-2")?);
    ["cp-1", "cp-2"].into_iter().try_for_each(|node| has_begun(&server, "nodes", node))?;

    // An answer has a write that was just made, or says that it is behind.
    let began = now();
    second.admin.post(SECRETS, &secret("s"))?.ok()?;
    let first = database.wait_for(&format!("secret/s --since {began}"), |answer| !is_behind(answer))?;
    assert_eq!(each(&first["records"], "/node"), ["cp-2"]);
    is_complete_with(&first["coverage"], &["cp-1", "cp-2"]);
    let both_served = format!("--since {began} --until {}", database.vouched_now()?);

    // Neither a dry run nor a refused deletion removes a node.
    old.terminate()?;
    admin.delete(&format!("{NODES}/cp-2?dryRun=All"))?.ok()?;
    assert_eq!(admin.with("impersonate-user", "nobody").delete(&format!("{NODES}/cp-2"))?.status, 403);
    has_one_gap(&since(&began)?, "cp-2", true);

    let before = now();
    admin.delete(&format!("{NODES}/cp-2"))?.ok()?;
    let removed = now();
    let across = since(&began)?;
    has_one_gap(&across, "cp-2", false);
    assert!((before.as_str()..removed.as_str()).contains(&text(&across["gaps"][0]["to"])), "{across}");
    is_complete_with(&since(&removed)?, &["cp-1"]);
    is_complete_with(&coverage(&both_served)?, &["cp-1", "cp-2"]);

    admin.post(NODES, &named("cp-3"))?.ok()?;
    let mut new = agent(&second, "cp-3")?;
    has_begun(&server, "nodes", "cp-3")?;
    let joined = now();
    is_complete_with(&since(&joined)?, &["cp-1", "cp-3"]);
    is_complete_with(&coverage(&both_served)?, &["cp-1", "cp-2"]);

    new.process.kill();
    let silent = coverage(&format!("--since {joined}"))?;
    assert!(silent["limits"].to_string().contains("cp-3 has vouched only"), "{silent}");
    let given_up = database.wait_for(&format!("secret/s --since {joined}"), |answer| {
        assert_eq!(answer["coverage"]["complete"], false, "{answer}");
        answer["coverage"]["gaps"] != json!([])
    })?;
    has_one_gap(&given_up["coverage"], "cp-3", true);

    // Nothing shows that this one did not serve all along.
    agent(&second, "cp-4")?.terminate()?;
    assert_eq!(coverage(&both_served)?["limitCodes"], json!(["begins-late"]));
    Ok(())
}
