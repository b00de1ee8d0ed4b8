//! Objects that go because something else went, or whose deletion another finishes.

use anyhow::Result;
use lab::{client::Credential, needs_root, objects::*, wait_until};
use serde_json::{Value, json};

use super::{BYSTANDER, reference, together};
use crate::{
    page::Story,
    truth::{answer::Answer, room::Room},
};

/// The `deleted` of each row of `top` that has any, by user.
fn deleters(top: &Answer) -> Value {
    let rows = top.json["rows"].as_array().unwrap().iter().filter(|row| row["deleted"] != 0);
    rows.map(|row| (row["key"]["user"].as_str().unwrap(), row["deleted"].clone())).collect()
}

#[test]
fn pods_go_with_their_deployment_and_endpoints_with_their_service() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("billing")?;
    let mut pods = vec![];
    for name in ["billing-2", "billing"] {
        pods = room.deploy(name)?;
        room.kubectl(&format!("expose deploy/{name} --port=80"))?;
        room.wait_until_there(&room.core(&format!("endpoints/{name}")))?;
    }
    together(
        || room.kubectl_as("alice", "delete deploy/billing svc/billing"),
        || room.kubectl_as(BYSTANDER, "delete deploy/billing-2 svc/billing-2"),
    )?;
    room.pods("billing", 0)?;
    room.wait_until_gone(&room.core("endpoints/billing"))?;

    let answer = room.ask(&format!("pod/{}", pods[0]))?;
    answer.has_causes(&["owner replicasets generic-garbage-collector", "owner deployments alice"]);
    answer.says("after alice deleted deployment billing").never_says("endpoints");
    assert_eq!(
        json!([answer.json["cause"]["reason"], answer.json["cause"]["object"]["name"]]),
        json!(["owner", "billing"])
    );
    room.ask("endpoints/billing")?.says("alice").says("billing").says("Service").spares_the_bystander();
    room.visit(|page| {
        let row = ["alice", "deleted deployment billing", "deleted service billing"];
        page.unfolds(&row, "followed")?.follows_in_row(&row, "endpoints billing")?.tells(&["alice", "Service"])?;
        page.goes_back()?.follows_in_row(&row, &pods[0])?.tells(&["after alice deleted deployment billing"])?;
        page.ends_at(".chain", "alice")
    })?;
    Ok(())
}

#[test]
fn a_foreground_deletion_and_a_namespace_take_their_objects_along() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("doomed")?;
    let other = Room::with_controllers("doomed-2")?;
    let [first, second] = [room.deploy("first")?, room.deploy("second")?];
    room.scene.admin.post(&room.core("secrets"), &secret("kept"))?.ok()?;
    room.kubectl_as("alice", "delete deploy/first --cascade=foreground")?;
    room.ask(&format!("pod/{}", first[0]))?
        .has_causes(&["owner replicasets generic-garbage-collector", "owner deployments alice"]);
    room.ask("deploy/first")?.has_causes(&[]).starts("Deleted by alice");

    together(
        || room.kubectl_as("bob", "delete ns doomed --wait=false"),
        || other.kubectl_as(BYSTANDER, "delete ns doomed-2 --wait=false"),
    )?;
    room.wait_until_gone(&room.core("secrets/kept"))?;
    room.ask("secret/kept")?.has_causes(&["namespace namespaces bob"]).says("after bob deleted namespace doomed");
    room.pods("second", 0)?;
    // The namespace's controller and the garbage collector race for the pod, and both follow bob.
    room.ask(&format!("pod/{}", second[0]))?.says("after bob deleted namespace doomed").spares_the_bystander();
    Ok(())
}

#[test]
fn a_saved_manifest_names_an_owner_that_is_gone() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("restored")?;
    let elsewhere = Room::with_controllers("restored-2")?;
    let (alice, bystander) = (room.person("alice")?, room.person(BYSTANDER)?);
    let restore = |name: &str, owner: Value| {
        alice.post(&room.core("secrets"), &json!({"metadata": {"name": name, "ownerReferences": [owner]}}))?.ok()?;
        room.wait_until_gone(&room.core(&format!("secrets/{name}")))?;
        room.ask(&format!("secret/{name}"))
    };
    // The bystander deletes an object of the owner's very name, and later the real owner before it is named again.
    let namesake = bystander.post(&room.core("configmaps"), &named("settings"))?.ok()?;
    bystander.delete(&room.core("configmaps/settings"))?.ok()?;
    let mut gone = reference(&namesake);
    gone["uid"] = json!("6f0c1f4e-0000-4000-8000-000000000000");
    let answer = restore("tls", gone)?;
    answer.has_causes(&[]).says("garbage collector").says("ConfigMap settings").says("deletion was not seen");
    assert_eq!(answer.each("trailOwners", "/name"), json!(["settings"]));
    room.visit(|page| {
        page.follows_in_row(&["generic-garbage-collector (cause not seen)"], "secret tls")?;
        page.tells(&["garbage collector", "ConfigMap settings", "deletion was not seen"])?.ends_at(".history", "alice")
    })?;

    restore("late", reference(&namesake))?.has_causes(&[]).says("ConfigMap settings was already gone when alice named");

    let foreign = bystander.post(&elsewhere.core("configmaps"), &named("shared"))?.ok()?;
    restore("copied", reference(&foreign))?
        .has_causes(&[])
        .says("ConfigMap shared")
        .says("was not seen")
        .says("another namespace");
    Ok(())
}

#[test]
fn a_sweep_of_volumes_is_credited_to_whoever_asked() -> Result<()> {
    needs_root!();
    const VOLUMES: &str = "/api/v1/persistentvolumes";
    let room = Room::with_controllers("volumes")?;
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/x"}});
    for (name, owner) in (0..12).map(|n| (format!("swept-{n}"), "alice")).chain([("spare".into(), "other")]) {
        room.scene
            .admin
            .post(VOLUMES, &json!({"metadata": {"name": name, "labels": {"of": owner}}, "spec": spec}))?
            .ok()?;
    }
    together(|| room.kubectl_as("alice", "delete pv -l of=alice"), || room.kubectl_as(BYSTANDER, "delete pv spare"))?;
    room.wait_for_names(VOLUMES, 0)?;

    let answer = room.ask_anywhere("pv/swept-3")?;
    answer.starts("Deleted by alice").says("deleted 12 persistentvolumes").spares_the_bystander();
    assert_eq!(answer.json["burst"]["user"], "alice");
    assert_eq!(deleters(&room.ask_anywhere("top --resource pv")?), json!({"alice": 12, BYSTANDER: 1}));
    room.visit(|page| {
        page.filters("namespace", "")?
            .filters("resource", "pv")?
            .follows_in_row(&["alice", "9 more writes"], "swept-")?;
        page.tells(&["Deleted by alice", "deleted 12 persistentvolumes"])?.ends_at(".history", "alice")
    })?;
    Ok(())
}

#[test]
fn a_drain_is_credited_to_whoever_asked_and_stays_in_the_headline() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("drained")?;
    let admin = &room.scene.admin;
    admin.post("/api/v1/nodes", &named("drained"))?.ok()?;
    let node = room.scene.cluster.base.ca.client("system:node:drained", &["system:nodes"])?;
    let kubelet = room.scene.endpoint.client(&Credential::cert(node))?;
    let names: Vec<_> = (0..11).map(|n| format!("app-{n}")).chain(["spare".into()]).collect();
    for name in &names {
        let mut object = pod(name);
        object["spec"]["nodeName"] = json!("drained");
        object["metadata"]["labels"] = json!({"drain": (name != "spare").to_string()});
        admin.post(&room.core("pods"), &object)?.ok()?;
    }
    // No kubelet runs, so this reports on each pod and removes it as one would.
    let stop_pods = || {
        for name in &names {
            let path = room.core(&format!("pods/{name}"));
            wait_until("an eviction", || Ok(admin.get(&path)?.body["metadata"]["deletionTimestamp"].is_string()))?;
            kubelet.patch(&format!("{path}/status"), &json!({"status": {"phase": "Failed"}}))?.ok()?;
            if name == "app-0" {
                room.ask("pod/app-0")?.starts("Evicted by alice").says("1 status update is folded");
            }
            kubelet.json("DELETE", &path, &json!({"gracePeriodSeconds": 0}))?;
        }
        Ok(String::new())
    };
    let drain = || room.kubectl_as("alice", "drain drained --force --pod-selector=drain=true");
    together(stop_pods, || together(drain, || room.kubectl_as(BYSTANDER, "delete pod spare")))?;

    let answer = room.ask("pod/app-5")?;
    answer.starts("Evicted by alice").says("evicted 11 pods").spares_the_bystander();
    assert_eq!(deleters(&room.ask("top --resource pods")?), json!({"alice": 11, BYSTANDER: 1}));
    room.visit(|page| {
        page.follows_in_row(&["alice", "kubectl drain"], "pod app-")?
            .tells(&["Evicted by alice", "evicted 11 pods"])?;
        page.ends_at(".history", "alice")?.reads("#deeds", &["evicted: pods", "11"])
    })?;
    Ok(())
}

#[test]
fn a_recreation_stays_in_the_headline_after_status_updates() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("recreated")?;
    room.deploy("web")?;
    room.deploy("web-2")?;
    together(|| room.kubectl_as("alice", "delete deploy/web"), || room.kubectl_as(BYSTANDER, "delete deploy/web-2"))?;
    let path = room.path("apps/v1", "deployments");
    room.scene.workload("recreated", "gitops")?.post(&path, &deployment("web"))?.ok()?;
    wait_until("a status", || Ok(room.scene.admin.get(&format!("{path}/web"))?.body["status"]["replicas"] == 2))?;
    room.ask("deploy/web")?
        .starts("Recreated by service account recreated/gitops")
        .says("after alice deleted it")
        .has_causes(&[]);
    room.visit(|page| {
        page.follows_in_row(&["gitops"], "deployment web")?;
        page.tells(&["Recreated by service account recreated/gitops", "after alice deleted it"])?
            .ends_at(".history", "alice")
    })?;
    Ok(())
}
