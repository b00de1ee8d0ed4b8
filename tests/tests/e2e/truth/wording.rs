//! A request is called a deletion only if it was one, and an update only if it was no more than that.

use anyhow::Result;
use lab::{
    backend::EchoServer,
    needs_root,
    objects::*,
    proxy::Proxy,
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::json;

use super::{
    answer::ask,
    room::{Room, label, with_finalizer},
};

#[test]
fn a_deletion_that_is_held_up_is_logged_as_asked() -> Result<()> {
    needs_root!();
    let room = Room::new("graceful")?;
    let (admin, operator) = (&room.scene.admin, room.person("operator")?);
    for name in ["deleted", "evicted", "labelled"] {
        let mut object = pod(name);
        object["spec"]["nodeName"] = json!("n");
        admin.post(&room.core("pods"), &object)?.ok()?;
        admin.patch(&room.core(&format!("pods/{name}/status")), &json!({"status": {"phase": "Running"}}))?.ok()?;
    }
    admin.post(&room.core("secrets"), &with_finalizer("held"))?.ok()?;
    operator.delete(&room.core("pods/deleted"))?.ok()?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}});
    operator.post(&room.core("pods/evicted/eviction"), &eviction)?.ok()?;
    operator.delete(&room.core("secrets/held"))?.ok()?;
    operator.patch(&room.core("pods/labelled"), &label("new"))?.ok()?;

    let answer = room.ask("log --user operator")?;
    let endings: Vec<_> = answer.text.lines().take(4).filter_map(|line| Some(line.split_once("-> ")?.1)).collect();
    assert_eq!(
        endings,
        ["deletion asked", "deletion asked", "deletion asked", "updated: metadata.labels.state added (new)"],
        "{}",
        answer.text
    );
    assert_eq!(answer.each("records", "/action"), json!(["deletion asked", "evicted", "deletion asked", "updated"]));
    for (action, names) in [("deleted", json!(["deleted", "evicted", "held"])), ("updated", json!(["labelled"]))] {
        let answer = room.ask(&format!("log --user operator --action {action}"))?;
        assert_eq!(answer.each("records", "/object/name"), names, "{action}");
    }
    Ok(())
}

#[test]
fn an_object_that_outlives_the_deletion_of_its_definition_is_only_updated() -> Result<()> {
    needs_root!();
    let room = Room::new("definitions")?;
    room.define("held.example.com", "gizmos", "Gizmo", &["v1"])?;
    let (admin, gizmos) = (&room.scene.admin, room.path("held.example.com/v1", "gizmos"));
    for mut object in [with_finalizer("held"), named("plain")] {
        object["apiVersion"] = json!("held.example.com/v1");
        object["kind"] = json!("Gizmo");
        admin.post(&gizmos, &object)?.ok()?;
    }
    admin.delete(&format!("{CRDS}/gizmos.held.example.com"))?.ok()?;
    room.wait_until_gone(&format!("{gizmos}/plain"))?;
    wait_until("the server to mark the object", || {
        Ok(!admin.get(&format!("{gizmos}/held"))?.ok()?.meta("deletionTimestamp").is_empty())
    })?;

    for (name, action) in [("held", "updated"), ("plain", "deleted")] {
        let answer = room.ask(&format!("gizmos/{name}"))?;
        let mut rows = answer.text.lines().skip_while(|line| !line.starts_with("TIME"));
        let row = rows.find(|row| row.contains("the API server itself"));
        assert!(
            row.is_some_and(|row| row.contains(action)),
            "the server's row should say `{action}`:\n{}",
            answer.text
        );
        assert_eq!(answer.each("records", "/action"), json!(["created", action]));
    }
    let cause = "with its definition gizmos.held.example.com, which kubernetes-admin deleted";
    room.ask("gizmos/held")?.says(&format!("It is being deleted {cause}"));
    room.person("cleaner")?.patch(&format!("{gizmos}/held"), &json!({"metadata": {"finalizers": null}}))?.ok()?;
    for filter in ["", "--user cleaner"] {
        let answer = room.ask(&format!("gizmos/held {filter}"))?;
        answer.says("Removed by cleaner").says(&format!("It went {cause}")).never_says("was not seen");
    }
    Ok(())
}

#[test]
fn dry_runs_change_nothing_even_where_the_effects_are_unknown() -> Result<()> {
    needs_root!();
    const THINGS: &str = "/apis/far.example.com/v1/namespaces/default/things";
    // The stand-in has no discovery documents, which would upset the controllers and kubectl of a shared scene.
    let scene = Scene::start(Mode::Agent, "")?;
    EchoServer::start(&scene.cluster.base.ca)?.serve_api(&scene.admin, "far.example.com")?;
    let proxy = Proxy::start(&scene.cluster, "")?;
    // Both captures see what is sent through the proxy.
    let client = proxy.endpoint.client(&scene.cluster.base.admin)?;
    client.delete(&format!("{THINGS}/deleted?dryRun=All"))?.ok()?;
    client.patch(&format!("{THINGS}/patched?dryRun=All"), &label("new"))?.ok()?;
    // kubectl asks for a dry run in the body, which only the proxy reads.
    client.json("DELETE", &format!("{THINGS}/by-body"), &json!({"dryRun": ["All"]}))?.ok()?;
    // With a body, the server ignores the query's dry run.
    client.post(SECRETS, &secret("gone"))?.ok()?;
    client.json("DELETE", &format!("{SECRETS}/gone?dryRun=All"), &json!({}))?.ok()?;

    for (capture, names) in
        [(&scene.capture, &["deleted", "patched"][..]), (&proxy.capture, &["deleted", "patched", "by-body"])]
    {
        for name in names {
            let answer = ask(capture, &format!("things/{name}"))?;
            answer.never_says("Deleted by").never_says("Last written by").says("dry run");
            assert_eq!(answer.each("records", "/action"), json!(["dry run"]), "{name}");
            assert_eq!(answer.each("records", "/dryRun"), json!([true]), "{name}");
        }
        ask(capture, "secret/gone")?.starts("Deleted by kubernetes-admin").never_says("dry run");
    }
    Ok(())
}
