//! Stores that hold more than one cluster, or one cluster under more than one name.

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, whodid},
    cluster::Cluster,
    needs_root,
    objects::*,
    process::output,
};
use serde_json::{Value, json};

use crate::checks::refused;

#[test]
fn one_store_keeps_two_clusters_apart() -> Result<()> {
    needs_root!();
    let [first, second] = [Cluster::start()?, Cluster::start()?];
    let folder = first.base.fresh_path("data");
    let record = |clusters: &[&Cluster], flags: &str, name: &str| {
        let pids: String = clusters.iter().map(|cluster| format!(" --pid {}", cluster.server.process.pid())).collect();
        let mut agent = Capture::start(&first.base, &mut whodid(&format!("agent {flags}{pids}"))?, &folder)?;
        for cluster in clusters {
            cluster.server.admin.post(SECRETS, &secret(name))?.ok()?;
        }
        agent.terminate()
    };
    let command = |question: &str| whodid(&format!("{question} --data-dir {}", folder.display()));
    let ask = |question: &str| Ok::<Value, anyhow::Error>(serde_json::from_str(&output(&mut command(question)?)?)?);
    let names = |flags: &str| -> Result<Value> {
        let answer = ask(&format!("top --resource secrets --by name -o json {flags}"))?;
        let rows = answer["rows"].as_array().unwrap().iter();
        Ok(rows.map(|row| json!(format!("{} {}", text(&row["key"]["name"]), row["count"]))).collect())
    };

    // Records from before a cluster was given a name stay with it.
    record(&[&first], "", "unnamed")?;
    record(&[&first], "--cluster-name prod", "named")?;
    assert_eq!(names("")?, json!(["named 1", "unnamed 1"]));

    record(&[&first, &second], "", "both")?;
    refused(&mut command("secret/both")?, 1, "several clusters");
    refused(&mut command("log --cluster-name staging")?, 1, "prod");
    assert_eq!(names("--cluster-name prod")?, json!(["both 1", "named 1", "unnamed 1"]));
    assert_eq!(names("--cluster-name *")?, json!(["both 2", "named 1", "unnamed 1"]));
    let of_second = format!("--kubeconfig {}", second.kubeconfig()?.display());
    assert_eq!(names(&of_second)?, json!(["both 1"]));
    let coverage = ask(&format!("secret/both -o json {of_second}"))?["coverage"].take();
    assert_eq!(coverage["noteCodes"], json!(["other-clusters"]));
    assert_eq!(coverage["view"]["servers"][0]["server"], format!("127.0.0.1:{}", second.server.endpoint.port));
    Ok(())
}
