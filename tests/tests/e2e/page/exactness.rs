//! Cases in which a summary could name the wrong caller, count wrongly or leave something out.

use anyhow::Result;
use lab::{capture::json_lines, needs_root, objects::*};
use serde_json::json;

use super::{Story, run_shown_command};
use crate::truth::room::{Room, label};

#[test]
fn those_whom_a_gateway_acts_as_are_told_apart() -> Result<()> {
    needs_root!();
    let room = Room::new("gateway")?;
    let gateway = room.person("gateway")?;
    let [alice, bob] =
        ["alice", "bob"].map(|name| gateway.with("impersonate-user", name).with("impersonate-group", "system:masters"));
    alice.post(&room.core("configmaps"), &named("flags"))?.ok()?;
    for (client, value) in [(&alice, "on"), (&bob, "off")].repeat(4) {
        client.patch(&room.core("configmaps/flags"), &label(value))?.ok()?;
    }
    // Together these would be a burst, and each one's own are too few.
    for (number, client) in [&alice, &bob].repeat(6).into_iter().enumerate() {
        client.post(&room.core("secrets"), &secret(&format!("key-{number}")))?.ok()?;
    }
    assert_eq!(gateway.with("impersonate-user", "mallory").delete(&room.core("secrets/key-0"))?.status, 403);

    assert_eq!(room.ask("changes --resource secrets")?.json["changes"].as_array().unwrap().len(), 12);
    assert_eq!(room.ask("secret/key-11")?.json.get("burst"), None);
    assert_eq!(room.ask("cm/flags")?.json["fight"]["people"], json!(["alice", "bob"]));
    room.visit(|page| {
        page.reads("#refusals", &["gateway as mallory", "403"])?;
        page.reads("#callers", &["gateway as alice", "gateway as bob", "gateway as mallory"])?;
        page.follows(".bar", "Timeline")?.reads(".legend", &["gateway as alice", "gateway as bob"])?;
        page.reads("#patterns", &["alice and bob, both by way of gateway, are fighting"])?;
        assert!(!page.text("#patterns")?.contains("burst"));
        page.follows("#patterns", "configmap flags")?.ends_at(".history .row", "bob")?;
        page.ends_at("#changes", "gateway")?.reads("#credentials", &["as alice", "as bob", "as mallory"])
    })
}

#[test]
fn a_namespace_has_its_own_writes_and_a_request_counts_once() -> Result<()> {
    needs_root!();
    let room = Room::new("counting")?;
    let person = room.person("tidy")?;
    room.define("counting.example", "services", "Service", &["v1"])?;
    let custom = json!({"apiVersion": "counting.example/v1", "kind": "Service", "metadata": {"name": "web"}});
    person.post(&room.path("counting.example/v1", "services"), &custom)?.ok()?;
    for number in 0..6 {
        person.post(&room.core("configmaps"), &named(&format!("note-{number}")))?.ok()?;
    }
    person.delete(&room.core("configmaps"))?.ok()?;
    person.patch("/api/v1/namespaces/counting", &label("old"))?.ok()?;
    // With no controllers, nothing follows from this.
    person.delete("/api/v1/namespaces/counting")?.ok()?;

    let report = room.scene.cluster.base.fresh_path("report.html").with_extension("html");
    std::fs::write(&report, lab::process::output(&mut room.command("changes --tail 2 -o html")?)?)?;
    room.visit(|page| {
        page.reads("#changes", &["deleted namespace counting", "namespace counting: ", "old"])?;
        page.reads("#activity", &["10 requests"])?.follows(".bar", "Timeline")?;
        assert_eq!(json_lines(&run_shown_command(page, ".timeline")?)?.len(), 10);
        page.reads(".timeline h2", &[", 10 requests"])?.reads(".labels", &["services.counting.example"])?;
        assert!(!page.text(".timeline")?.contains("routine request"));
        page.follows(".bar", "Requests")?.filters("name", "note-5")?.reads(".rows", &["among them note-5"])?;

        page.follows(".rows", "configmap note-5")?.filters("namespace", "default")?;
        page.follows(".summary .hint", "counting")?.tells(&["Deleted by tidy"])?;
        page.0.go(&format!("file://{}", report.display()))?;
        page.reads(".command", &["whodid changes -n counting --until 20", "--tail 2"])
    })
}
