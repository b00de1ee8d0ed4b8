//! Coverage records, in each output.

use anyhow::Result;
use lab::{
    audit::text,
    cluster::Cluster,
    collector::Collector,
    needs_python,
    objects::*,
    process::free_port,
    proxy::Proxy,
    scene::{Mode, Scene},
};
use serde_json::{Value, json};

fn kinds(records: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<_> = records.iter().map(|record| text(&record["kind"])).collect();
    kinds.dedup();
    kinds
}

#[test]
fn they_are_exported_and_are_printed_only_when_asked_for() -> Result<()> {
    needs_python!();
    let cluster = Cluster::start()?;
    let port = free_port()?;
    let collector = Collector::start(&cluster.base, "http", port, "ok", false)?;
    let flags = format!("--cluster-name prod --otlp-endpoint http://127.0.0.1:{port} --otlp-signals traces,logs");
    let mut scene = Scene::on(cluster, Mode::Proxy, &flags)?;
    let mut asking = Proxy::start(&scene.cluster, "--coverage --no-store")?;
    let reply = scene.admin.post(SECRETS, &secret("s"))?.ok()?;

    assert_eq!(kinds(&scene.capture.stop()?), ["request"]);
    assert_eq!(kinds(&asking.capture.stop()?), ["coverage"]);
    assert_eq!(kinds(&scene.log("")?), ["request"]);
    let stored = scene.log("--coverage")?;
    let [request, coverage] = &stored[..] else { panic!("{stored:?}") };
    let guarantees = json!({
        "everyClient": false, "refusalsAndReads": true, "authenticatedUser": true, "storedWrites": "sometimes",
        "changedFields": false, "everyServer": false, "requestDetails": true,
    });
    assert_eq!(json!([coverage["guarantees"], coverage["policy"]]), json!([guarantees, "writes"]));
    assert!(text(&coverage["from"]) < text(&request["time"]) && text(&request["time"]) < text(&coverage["to"]));

    for signal in ["traces", "logs"] {
        let exported = collector.wait_for(signal, "whodid.coverage.end", "stopped")?["attributes"].take();
        let facts = ["cluster", "coverage.to", "coverage.every_client"].map(|key| &exported[format!("whodid.{key}")]);
        assert_eq!(json!(facts), json!(["prod", coverage["to"], false]));
        let write = collector.wait_for(signal, "whodid.audit_id", reply.audit_id())?["attributes"].take();
        assert_eq!(json!([write["whodid.outcome"], write["whodid.action"]]), json!(["stored", "created"]));
    }
    Ok(())
}
