//! Writes whose reviews and stored changes do not pair off one to one.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use anyhow::Result;
use lab::{
    audit::text,
    objects::*,
    scene::{Mode, Scene},
    wait_until, webhook,
};
use serde_json::{Value, json};

use super::{REGISTRATIONS, registrations};
use crate::truth::answer::ask;

fn about(scene: &Scene, name: &str) -> Result<Vec<Value>> {
    Ok(scene.capture.records()?.into_iter().filter(|record| record["object"]["name"] == name).collect())
}

fn retries_make_one_record(scene: &Scene) -> Result<()> {
    scene.admin.post(CONFIG_MAPS, &named("hot"))?.ok()?;
    thread::scope(|scope| {
        let patch = |caller: usize| {
            let client = scene.endpoint.client(&scene.person(&format!("caller-{caller}"))?)?;
            (0..5).try_for_each(|turn| {
                let label = json!({"metadata": {"labels": {"by": format!("caller-{caller}-{turn}")}}});
                client.patch(&format!("{CONFIG_MAPS}/hot"), &label)?.ok().map(drop)
            })
        };
        let callers: Vec<_> = (0..10).map(|caller| scope.spawn(move || patch(caller))).collect();
        callers.into_iter().try_for_each(|caller| caller.join().unwrap())
    })?;
    let records = scene.log("cm/hot --verb update,patch")?;
    assert_eq!(records.len(), 50);
    for record in &records {
        assert!(text(&record["effects"][0]["changes"][0]["to"]).starts_with(text(&record["user"]["name"])), "{record}");
    }
    Ok(())
}

fn a_write_that_another_webhook_holds_up_is_confirmed_late(scene: &Scene) -> Result<()> {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    webhook::hold_deletes(&scene.cluster, "default", move |_| _ = released.lock().unwrap().recv())?;
    scene.admin.post(CONFIG_MAPS, &webhook::hooked("slow"))?.ok()?;
    thread::scope(|scope| {
        let deletion = scope.spawn(|| scene.admin.delete(&format!("{CONFIG_MAPS}/slow"))?.ok());
        wait_until("the first record", || Ok(about(scene, "slow")?.len() == 2))?;
        ask(&scene.capture, "cm/slow")?
            .starts("Created by")
            .says("Not seen to be stored: kubernetes-admin tried to delete");
        drop(release);
        deletion.join().unwrap().map(drop)
    })?;
    let answer = ask(&scene.capture, "cm/slow")?;
    assert_eq!(
        answer.starts("Deleted by kubernetes-admin").each("records", "/review"),
        json!(["confirmed", "confirmed"])
    );
    assert_eq!(scene.json("top --name slow")?["rows"][0]["count"], 2);
    assert_eq!(answer.json["records"][1]["replaces"], about(scene, "slow")?[1]["id"]);
    Ok(())
}

fn types_are_followed_as_they_come_and_go(scene: &Scene) -> Result<()> {
    let mut definition = widget_definition();
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    definition["spec"]["versions"][0]["subresources"] = json!({"scale": scale});
    for round in ["first", "second"] {
        scene.admin.post(CRDS, &definition)?.ok()?;
        let mut object = widget(json!({"name": round}));
        object["spec"]["size"] = json!(1);
        wait_until("the type", || Ok(scene.admin.post(WIDGETS, &object)?.status == 201))?;
        scene.admin.patch(&format!("{WIDGETS}/{round}"), &json!({"spec": {"size": 2}}))?.ok()?;
        ask(&scene.capture, &format!("widgets.example.com/{round}"))?
            .says("spec.size 1 → 2")
            .says("Created by kubernetes-admin");
        scene.admin.patch(&format!("{WIDGETS}/{round}/scale"), &json!({"spec": {"replicas": 3}}))?.ok()?;
        scene.endpoint.client(&scene.person("tidy")?)?.delete(&format!("{CRDS}/widgets.example.com"))?.ok()?;
        wait_until("its removal", || Ok(scene.admin.get(&format!("{CRDS}/widgets.example.com"))?.status == 404))?;
        let answer = ask(&scene.capture, &format!("widgets.example.com/{round}"))?;
        answer.says("It went with its definition widgets.example.com, which tidy deleted").says("spec.size 2 → 3");
        assert_eq!(answer.each("records", "/action"), json!(["created", "updated", "scaled", "deleted"]));
        assert_eq!(answer.json["records"][3].get("user"), None);
    }
    Ok(())
}

fn what_is_left_out_is_not_recorded_and_is_said(scene: &Scene) -> Result<()> {
    let admin = &scene.admin;
    admin.post("/api/v1/nodes", &named("n"))?.ok()?;
    admin.patch("/api/v1/nodes/n/status", &json!({"status": {"phase": "Running"}}))?.ok()?;
    admin.post("/apis/coordination.k8s.io/v1/namespaces/default/leases", &named("n"))?.ok()?;
    let event = json!({"metadata": {"name": "n"}, "involvedObject": {"namespace": "default"}});
    admin.post("/api/v1/namespaces/default/events", &event)?.ok()?;
    admin.post("/api/v1/namespaces/kube-public/configmaps", &named("n"))?.ok()?;
    for question in ["lease/n", "event/n", "cm/n -n kube-public"] {
        ask(&scene.capture, question)?
            .is_limited_by("outside-rules")
            .says("leave out leases, events, nodes/status and the namespace kube-public");
    }
    assert_eq!(about(scene, "n")?.iter().map(|record| text(&record["path"])).collect::<Vec<_>>(), ["/api/v1/nodes"]);
    Ok(())
}

fn a_scaling_to_the_same_number_has_its_caller(scene: &Scene) -> Result<()> {
    scene.admin.post(DEPLOYMENTS, &deployment("web"))?.ok()?;
    for replicas in [2, 3] {
        scene.kubectl(&format!("scale deploy/web --replicas={replicas}"))?;
    }
    let answer = ask(&scene.capture, "deploy/web")?;
    assert_eq!(answer.each("records", "/effects/0/changes/0/to"), json!([null, null, 3]));
    assert_eq!(answer.each("records", "/user/name"), json!(vec!["kubernetes-admin"; 3]));
    Ok(())
}

fn a_narrowed_registration_limits_answers_and_blames_nobody(scene: &Scene) -> Result<()> {
    let path = format!("{REGISTRATIONS}/{}", text(&registrations(&scene.admin)?[0]["metadata"]["name"]));
    let condition = json!({"name": "skip", "expression": "request.userInfo.username != 'carol'"});
    let patch = json!([{"op": "add", "path": "/webhooks/0/matchConditions/-", "value": condition}]);
    scene.admin.send("PATCH", &path, "application/json-patch+json", patch.to_string())?.ok()?;
    wait_until("the limit", || Ok(ask(&scene.capture, "cm/hot")?.has_code("limitCodes", "narrowed")))?;
    scene.admin.delete(&format!("{CONFIG_MAPS}/hot"))?.ok()?;
    ask(&scene.capture, "cm/hot")?.starts("Deleted by an unknown caller (perhaps kubernetes-admin)");
    Ok(())
}

#[test]
fn each_stored_change_has_one_record() -> Result<()> {
    let scene = Scene::start(Mode::Webhook, "--exclude-namespace kube-public")?;
    retries_make_one_record(&scene)?;
    a_write_that_another_webhook_holds_up_is_confirmed_late(&scene)?;
    types_are_followed_as_they_come_and_go(&scene)?;
    what_is_left_out_is_not_recorded_and_is_said(&scene)?;
    a_scaling_to_the_same_number_has_its_caller(&scene)?;
    a_narrowed_registration_limits_answers_and_blames_nobody(&scene)
}
