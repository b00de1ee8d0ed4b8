//! Objects and writes beyond the limits cost changes, and never a record or the truth.

use anyhow::Result;
use lab::{
    capture::Capture,
    needs_root,
    objects::*,
    process::Signal,
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::{Map, Value, json};

use crate::{
    checks::no_gaps,
    truth::{
        answer::ask,
        room::{Room, label},
    },
};

fn map_of(keys: usize, value: &str) -> Value {
    (0..keys).map(|n| (format!("k{n}"), json!(value))).collect::<Map<_, _>>().into()
}

#[test]
fn a_write_beyond_a_limit_says_so_and_lists_nothing_wrong() -> Result<()> {
    needs_root!();
    let room = Room::new("oversized")?;
    let admin = &room.scene.admin;
    let effect_of = |path: &str, patch: &Value| -> Result<Value> {
        let mut record = room.scene.capture.record(admin.patch(path, patch)?.ok()?.audit_id())?;
        let effect = record["effects"][0].take();
        assert!(effect["uid"].is_string(), "{effect}");
        Ok(json!([effect["changes"].as_array().map(Vec::len), effect["changesCut"], record["truncated"]]))
    };
    admin.post(&room.core("configmaps"), &json!({"metadata": {"name": "wide"}, "data": map_of(5000, "a")}))?.ok()?;
    assert_eq!(
        effect_of(&room.core("configmaps/wide"), &json!({"data": map_of(5000, "b")}))?,
        json!([256, true, ["changes"]])
    );
    assert_eq!(effect_of(&room.core("configmaps/wide"), &json!({"data": map_of(256, "c")}))?, json!([256, null, null]));
    room.ask("cm/wide --field data.k4999")?.is_limited_by("unread-changes");

    admin
        .post(&room.core("configmaps"), &json!({"metadata": {"name": "large"}, "data": {"a": "x".repeat(1_040_000)}}))?
        .ok()?;
    assert_eq!(effect_of(&room.core("configmaps/large"), &label("new"))?, json!([1, null, null]));

    room.define("limits.example.com", "things", "Thing", &["v1"])?;
    let things = room.path("limits.example.com/v1", "things");
    let deep = |last: u32| (0..120).fold(json!(last), |inner, _| json!({"a": inner}));
    for (name, before, after) in [("long", json!(vec![0; 60_000]), json!(vec![1; 60_000])), ("deep", deep(0), deep(1))]
    {
        let thing =
            json!({"apiVersion": "limits.example.com/v1", "kind": "Thing", "metadata": {"name": name}, "spec": before});
        admin.post(&things, &thing)?.ok()?;
        assert_eq!(
            effect_of(&format!("{things}/{name}"), &json!({"spec": after}))?,
            json!([null, null, ["changes"]]),
            "{name}"
        );
    }
    room.ask("things/long")?.says("not read");
    Ok(())
}

#[test]
fn a_burst_of_large_objects_loses_changes_and_no_record() -> Result<()> {
    needs_root!();
    let mut scene = Scene::start(Mode::Agent, "")?;
    let admin = scene.admin.clone();
    admin.post(CONFIG_MAPS, &json!({"metadata": {"name": "large"}, "data": {"a": "x".repeat(700_000)}}))?.ok()?;
    scene.capture.record(admin.post(CONFIG_MAPS, &named("small"))?.ok()?.audit_id())?;
    // An agent that is held up reads nothing, as one that cannot keep up.
    scene.capture.process.signal(Signal::STOP)?;
    let mut sent = vec![];
    for round in 0..20 {
        for name in ["large", "small"] {
            sent.push((name, round, admin.patch(&format!("{CONFIG_MAPS}/{name}"), &label(&round.to_string()))?.ok()?));
        }
    }
    scene.capture.process.signal(Signal::CONT)?;
    let mut lacking = 0;
    for (name, round, reply) in &sent {
        let record = scene.capture.record(reply.audit_id())?;
        assert_eq!(record["effects"][0]["resourceVersion"], reply.meta("resourceVersion"));
        match record["effects"][0]["changes"].as_array().map(Vec::as_slice) {
            Some([only]) => assert_eq!(only["to"], round.to_string()),
            None if *name == "large" && record["truncated"][0] == "changes" => lacking += 1,
            _ => panic!("{record}"),
        }
    }
    assert!((15..20).contains(&lacking), "{lacking}");
    ask(&scene.capture, "log --field metadata.labels --resource cm")?.is_limited_by("unread-changes");
    no_gaps(&scene.capture.stop()?);
    Ok(())
}

#[test]
fn two_storage_versions_are_not_compared() -> Result<()> {
    needs_root!();
    let cluster = lab::cluster::Cluster::with_flags(lab::packages::LATEST, &["--watch-cache=false"])?;
    let agent = Capture::agent(&cluster.base, &cluster.server, "")?;
    let admin = &cluster.server.admin;
    cluster.server.install_widgets()?;
    admin.post(WIDGETS, &widget(json!({"name": "old"})))?.ok()?;
    let mut versions = [(); 2].map(|()| widget_definition()["spec"]["versions"][0].take());
    versions[0]["storage"] = json!(false);
    versions[1]["name"] = json!("v2");
    admin.patch(&format!("{CRDS}/widgets.example.com"), &json!({"spec": {"versions": versions}}))?.ok()?;
    wait_until("the new version", || Ok(admin.get("/apis/example.com/v2/widgets")?.status == 200))?;
    let write = |value: &str| agent.record(admin.patch(&format!("{WIDGETS}/old"), &label(value))?.ok()?.audit_id());
    let migrating = write("first")?;
    assert_eq!(json!([migrating["effects"][0]["changes"], migrating["truncated"]]), json!([null, ["changes"]]));
    assert_eq!(write("second")?["effects"][0]["changes"][0]["from"], "first");
    Ok(())
}
