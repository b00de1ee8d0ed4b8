//! From a controller's write back to the change of its owner.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use anyhow::Result;
use lab::{capture::Capture, needs_root, objects::*, packages::LATEST, wait_for, wait_until, webhook};
use serde_json::{Value, json};

use super::{BYSTANDER, reference, together};
use crate::{
    checks::says,
    page::Story,
    truth::{
        answer::Answer,
        room::{Room, label},
    },
};

const SCALED_BY_ALICE: [&str; 2] = ["owner replicasets deployment-controller", "owner deployments alice"];

fn only_new(before: &[String], after: Vec<String>) -> Option<String> {
    after.into_iter().find(|name| !before.contains(name))
}

#[test]
fn a_pod_is_gone_since_somebody_scaled_its_deployment() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("scaled")?;
    let pods = room.deploy("web")?;
    room.deploy("web-2")?;
    // Neither a label nor an annotation on the very owner is a cause, though the second raises its generation.
    room.person("alice")?.patch(&room.path("apps/v1", "deployments/web"), &label("before"))?.ok()?;
    together(
        || room.kubectl_as("alice", "scale deploy/web --replicas=0"),
        || {
            room.kubectl_as(BYSTANDER, "scale deploy/web-2 --replicas=0")?;
            room.kubectl_as(BYSTANDER, "annotate deploy/web note=seen")?;
            room.kubectl_as(BYSTANDER, "label deploy/web team=a")
        },
    )?;
    room.pods("web", 0)?;

    let answer = room.ask(&format!("pod/{}", pods[0]))?;
    answer.has_causes(&SCALED_BY_ALICE).starts("Deleted at ").says(", after alice scaled deployment web from 2 to 0.");
    says(
        &answer.text,
        &["\n  alice ", "spec.replicas 2 → 0", "└ deployment-controller", "└ replicaset-controller", "deleted"],
    );
    assert_eq!(answer.json["trail"], "origin");

    room.visit(|page| {
        let row = ["alice", "deployment web: spec.replicas 2 → 0"];
        page.unfolds(&row, "3 objects followed")?.follows_in_row(&row, &pods[0])?;
        page.tells(&["Deleted at", "after alice scaled deployment web from 2 to 0."])?;
        page.reads(".chain", &["alice", "deployment web", "deployment-controller", "replicaset-controller", &pods[0]])?;
        page.follows(".chain", "replicaset web")?
            .reads(".pointed-out", &["deployment-controller", "spec.replicas 2 → 0"])?;
        page.goes_back()?.ends_at(".chain", "alice")?.reads("#places", &["127.0.0.1", "kubectl/"])?;
        page.reads("#credentials", &["Client certificate", "system:masters", "CN=alice"])
    })?;

    let deleted = |answer: Answer, user: &str| {
        let rows = answer.json["rows"].as_array().unwrap().clone();
        rows.into_iter().find(|row| row["key"]["user"].as_str().unwrap().ends_with(user)).unwrap()["deleted"].clone()
    };
    assert_eq!(deleted(room.ask("top --resource pods")?, "alice"), 2);
    assert_eq!(deleted(room.ask("top --resource pods")?, "replicaset-controller"), 0);
    Ok(())
}

#[test]
fn a_replacement_follows_the_loss_of_its_sibling() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("replaced")?;
    let first = room.deploy("web")?;
    let others = room.deploy("web-2")?;
    let from_founder = ["owner replicasets deployment-controller", "owner deployments founder"];
    room.ask(&format!("pod/{}", first[0]))?.has_causes(&from_founder).says("after founder created deployment web.");

    together(
        || room.kubectl_as("bob", &format!("delete pod {}", first[0])),
        || room.kubectl_as(BYSTANDER, &format!("delete pod {}", others[0])),
    )?;
    let replacement = wait_for("a new pod", || Ok(only_new(&first, room.pods("web", 2)?)))?;
    room.ask(&format!("pod/{replacement}"))?.has_causes(&["sibling pods bob"]).never_says("founder");

    let before = room.pods("web", 2)?;
    room.visit(|page| {
        page.unfolds(&["bob"], "1 object followed")?.follows_in_row(&["bob"], &replacement)?;
        page.tells(&["after bob deleted pod"])?.reads(".chain", &["bob", "to replace it"])?.ends_at(".chain", "bob")
    })?;
    room.kubectl_as("alice", "scale deploy/web --replicas=3")?;
    let added = only_new(&before, room.pods("web", 3)?).unwrap();
    room.ask(&format!("pod/{added}"))?.has_causes(&SCALED_BY_ALICE).never_says("bob");

    // A pod that is taken out of its ReplicaSet is replaced too, and that is nobody's earlier doing.
    let before = room.pods("web", 3)?;
    room.kubectl_as("carol", &format!("label pod {added} app=debug --overwrite"))?;
    let refill = wait_for("a new pod", || Ok(only_new(&before, room.pods("web", 3)?)))?;
    room.ask(&format!("pod/{refill}"))?.has_causes(&[]).says("The trail ends there");
    Ok(())
}

#[test]
fn a_replacement_that_comes_while_a_webhook_holds_the_deletion_follows_it_too() -> Result<()> {
    needs_root!();
    // The pod garbage collector would remove the pod before the request does.
    let room = Room::alone_with_controllers("held", "deployment,replicaset,serviceaccount")?;
    // A pod with no node is marked and then removed by one request, and the webhook is asked before each.
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    webhook::install(&room.scene.cluster, "validating", room.namespace, move |request| {
        request["oldObject"]["metadata"].get("deletionTimestamp")?;
        _ = released.lock().unwrap().recv();
        None
    })?;
    let mut web = deployment("web");
    web["spec"]["template"]["metadata"]["labels"]["hooked"] = json!("true");
    room.person("founder")?.post(&room.path("apps/v1", "deployments"), &web)?.ok()?;
    let first = room.pods("web", 2)?;

    let replacement = thread::scope(|scope| -> Result<String> {
        let deletion = scope.spawn(|| room.person("bob")?.delete(&room.core(&format!("pods/{}", first[0])))?.ok());
        let replacement = only_new(&first, room.pods("web", 3)?).unwrap();
        // The deletion has no record yet.
        room.ask(&format!("pod/{replacement}"))?.has_causes(&[]);
        drop(release);
        deletion.join().unwrap()?;
        Ok(replacement)
    })?;
    room.ask(&format!("pod/{replacement}"))?.has_causes(&["sibling pods bob"]).never_says("founder");

    // That creation has answered the loss, so the next one is somebody else's.
    let before = room.pods("web", 2)?;
    room.kubectl_as("alice", "scale deploy/web --replicas=3")?;
    let added = only_new(&before, room.pods("web", 3)?).unwrap();
    room.ask(&format!("pod/{added}"))?.has_causes(&SCALED_BY_ALICE).never_says("bob");
    Ok(())
}

#[test]
fn a_rollout_follows_the_new_image_and_not_a_scaling_beside_it() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("rollout")?;
    room.deploy("web")?;
    let sets = room.path("apps/v1", "replicasets");
    let old = room.wait_for_names(&sets, 1)?;
    together(
        || room.kubectl_as("ci", "set image deploy/web main=web:2"),
        || room.kubectl_as(BYSTANDER, "patch deploy/web -p {\"spec\":{\"replicas\":3}}"),
    )?;
    let new = only_new(&old, room.wait_for_names(&sets, 2)?).unwrap();
    let answer = room.ask(&format!("rs/{new} --action created"))?;
    answer.has_causes(&["owner deployments ci"]).says("containers[main].image none → web:2");
    Ok(())
}

#[test]
fn a_stateful_sets_pod_comes_back_after_whoever_deleted_it() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("stateful")?;
    let mut set = deployment("db");
    set["spec"]["podManagementPolicy"] = json!("Parallel");
    room.person("founder")?.post(&room.path("apps/v1", "statefulsets"), &set)?.ok()?;
    room.pods("db", 2)?;
    together(|| room.kubectl_as("bob", "delete pod db-0"), || room.kubectl_as(BYSTANDER, "delete pod db-1"))?;
    room.pods("db", 2)?;
    room.ask("pod/db-0")?.has_causes(&["sibling pods bob"]).starts("Recreated at ").says("after bob deleted pod db-0");
    Ok(())
}

#[test]
fn an_autoscaler_and_a_schedule_are_origins() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("origins")?;
    let before = room.deploy("web")?;
    room.kubectl_as(BYSTANDER, "autoscale deploy/web --min=3 --max=5")?;
    let added = only_new(&before, room.pods("web", 3)?).unwrap();
    let answer = room.ask(&format!("pod/{added}"))?;
    answer.has_causes(&["owner replicasets deployment-controller", "owner deployments horizontal-pod-autoscaler"]);
    answer.says("after an autoscaler scaled deployment web from 2 to 3").never_says("founder");

    let mut template = deployment("report")["spec"]["template"].take();
    template["spec"]["restartPolicy"] = json!("Never");
    let job = json!({"metadata": {"name": "report"}, "spec": {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}});
    let bystander = room.person(BYSTANDER)?;
    bystander.post(&room.path("batch/v1", "cronjobs"), &job)?.ok()?;
    // A run is now overdue.
    let long_ago = json!({"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}});
    bystander.patch(&room.path("batch/v1", "cronjobs/report/status"), &long_ago)?.ok()?;
    let pod = room.pods("report", 1)?.remove(0);
    let answer = room.ask(&format!("pod/{pod}"))?;
    answer.has_causes(&["owner jobs cronjob-controller"]).says("The schedule of CronJob report did that.");
    assert_eq!(answer.json["trail"], "schedule");
    room.visit(|page| {
        page.reads("#changes", &["schedule of CronJob report", "autoscaler", "spec.replicas 2 → 3"])?;
        page.unfolds(&["autoscaler"], "followed")?
            .follows_in_row(&["autoscaler"], &added)?
            .tells(&["after an autoscaler"])
    })?;
    Ok(())
}

#[test]
fn a_chain_runs_through_custom_controllers() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("operators")?;
    let [outer, inner] = [room.scene.workload("operators", "outer")?, room.scene.workload("operators", "inner")?];
    let widgets = room.path("example.com/v1", "widgets");
    let owned = |name: &str, owner: Value| json!({"name": name, "ownerReferences": [owner]});
    let top = room.person("founder")?.post(&widgets, &widget(json!({"name": "top"})))?.ok()?;
    let middle = outer.post(&widgets, &widget(owned("middle", reference(&top))))?.ok()?;
    let mut workload = deployment("web");
    workload["metadata"] = owned("web", reference(&middle));
    inner.post(&room.path("apps/v1", "deployments"), &workload)?.ok()?;
    let pods = room.pods("web", 2)?;

    let size = |replicas: u32| json!({"spec": {"replicas": replicas}});
    room.person("alice")?.patch(&format!("{widgets}/top"), &size(0))?.ok()?;
    let bystander = room.person(BYSTANDER)?;
    bystander.patch(&format!("{widgets}/top"), &label("seen"))?.ok()?;
    outer.patch(&format!("{widgets}/middle"), &size(0))?.ok()?;
    bystander.patch(&format!("{widgets}/middle"), &json!({"status": {"seen": true}}))?.ok()?;
    inner.patch(&room.path("apps/v1", "deployments/web"), &size(0))?.ok()?;
    room.pods("web", 0)?;
    room.ask(&format!("pod/{}", pods[0]))?.has_causes(&[
        "owner replicasets deployment-controller",
        "owner deployments inner",
        "owner widgets outer",
        "owner widgets alice",
    ]);

    // Whoever else edits an owned object follows nobody, and neither does the controller that undoes it.
    room.scene.workload("operators", "ci")?.patch(&room.path("apps/v1", "deployments/web"), &size(1))?.ok()?;
    room.ask("deploy/web")?.has_causes(&[]).starts("Scaled from 0 to 1 by service account operators/ci");
    inner.patch(&room.path("apps/v1", "deployments/web"), &size(0))?.ok()?;
    room.ask("deploy/web")?.has_causes(&[]).never_says("alice");
    Ok(())
}

#[test]
fn a_chain_crosses_servers_and_ends_where_one_is_not_heard() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("servers")?;
    let base = &room.scene.cluster.base;
    let second = base.server(LATEST, &[""; 0])?;
    let agent = Capture::agent(base, &second, "--node-name cp-2")?;
    let pods = room.deploy("web")?;
    let scale = room.path("apps/v1", "deployments/web/scale");
    room.person(BYSTANDER)?.patch(&scale, &json!({"spec": {"replicas": 1}}))?.ok()?;
    let last = room.pods("web", 1)?.remove(0);
    assert!(pods.contains(&last));
    second.endpoint.client(&room.scene.person("alice")?)?.patch(&scale, &json!({"spec": {"replicas": 0}}))?.ok()?;
    room.pods("web", 0)?;
    wait_until("the Deployment's status", || {
        let deployment = room.scene.admin.get(&room.path("apps/v1", "deployments/web"))?.body;
        Ok(deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"])
    })?;

    let mut both = room.command(&format!("pod/{last}"))?;
    Answer::of(both.arg("--data-dir").arg(&agent.data_dir))?.has_causes(&SCALED_BY_ALICE);
    // This server saw only the bystander scale it down.
    room.ask(&format!("pod/{last}"))?.has_causes(&SCALED_BY_ALICE[..1]).says("The trail ends there");
    Ok(())
}

#[test]
fn a_service_accounts_pod_has_a_workload() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("workloads")?;
    let admin = &room.scene.admin;
    room.scene.cluster.server.grant("cluster-admin", "system:serviceaccount:workloads:default")?;
    let mut clients = vec![];
    for name in ["sync", BYSTANDER] {
        let mut workload = deployment(name);
        workload["spec"]["template"]["spec"]["serviceAccountName"] = json!("default");
        admin.post(&room.path("apps/v1", "deployments"), &workload)?.ok()?;
        let bound =
            json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": room.pods(name, 2)?[0]}}});
        let token =
            admin.post(&room.core("serviceaccounts/default/token"), &bound)?.ok()?.body["status"]["token"].take();
        clients.push(room.scene.endpoint.client(&lab::client::Credential::token(token.as_str().unwrap()))?);
    }
    together(
        || clients[0].post(&room.core("secrets"), &secret("synced")),
        || clients[1].post(&room.core("configmaps"), &named("other")),
    )?;
    clients[0].patch(&room.core("secrets/synced"), &label("again"))?.ok()?;

    room.ask("secret/synced")?.spares_the_bystander().says("belongs to Deployment workloads/sync.");
    let top = room.ask("top --resource secrets --by pod")?;
    assert_eq!(top.spares_the_bystander().each("rows", "/workload"), json!(["Deployment/sync"]));
    room.visit(|page| {
        page.follows("#changes", "secret synced")?.tells(&["belongs to Deployment workloads/sync."])?;
        page.follows(".history .row", "sa workloads/default")?.filters("resource", "secrets")?;
        page.follows("#credentials", "Deployment sync")?.ends_at(".history", "kubernetes-admin")
    })?;
    Ok(())
}
