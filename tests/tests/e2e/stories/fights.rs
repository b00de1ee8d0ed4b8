//! Parties who undo each other's changes, and those who only seem to.

use anyhow::Result;
use lab::{client::Client, needs_root, objects::*, wait_until};
use serde_json::{Value, json};

use super::BYSTANDER;
use crate::{
    page::Story,
    truth::room::{Room, label},
};

const ROUNDS: usize = 4;

#[test]
fn an_operator_fights_whoever_cordons_and_not_the_node_controller() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("cordons")?;
    let (admin, operator) = (&room.scene.admin, room.scene.workload("cordons", "operator")?);
    for name in ["contested", "spare"] {
        admin.post("/api/v1/nodes", &named(name))?.ok()?;
    }
    let wait_for_taint = |is_wanted: bool| {
        wait_until("the taint", || {
            let taints = admin.get("/api/v1/nodes/contested")?.body["spec"]["taints"].to_string();
            Ok(taints.contains("unschedulable") == is_wanted)
        })
    };
    for round in 0..ROUNDS {
        room.kubectl_as("alice", "cordon contested")?;
        room.person(BYSTANDER)?
            .patch("/api/v1/nodes/spare", &json!({"spec": {"unschedulable": round % 2 == 0}}))?
            .ok()?;
        wait_for_taint(true)?;
        operator.patch("/api/v1/nodes/contested", &json!({"spec": {"unschedulable": false}}))?.ok()?;
        wait_for_taint(false)?;
    }
    let answer = room.ask_anywhere("node/contested")?;
    answer.starts("Last changed by service account cordons/operator").spares_the_bystander();
    answer.says("alice and service account cordons/operator are fighting over spec.unschedulable");
    assert!(!answer.json["summary"].to_string().contains("node-controller"), "{}", answer.text);
    room.visit(|page| {
        page.filters("namespace", "")?.filters("name", "contested")?.follows(".bar", "Timeline")?;
        page.reads(
            "#patterns",
            &["fight", "alice and service account cordons/operator are fighting over spec.unschedulable"],
        )?;
        page.follows("#patterns", "node contested")?.tells(&["cordons/operator"])?.ends_at(".history", "alice")
    })?;
    Ok(())
}

#[test]
fn setting_the_image_while_another_scales_is_no_fight() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("peace")?;
    room.deploy("web")?;
    let path = room.path("apps/v1", "deployments/web");
    let (ci, alice) = (room.scene.workload("peace", "ci")?, room.person("alice")?);
    for round in 0..2 * ROUNDS {
        let containers = json!([{"name": "main", "image": format!("web:{}", round % 2)}]);
        ci.patch(&path, &json!({"spec": {"template": {"spec": {"containers": containers}}}}))?.ok()?;
        alice.patch(&format!("{path}/scale"), &json!({"spec": {"replicas": round % 2}}))?.ok()?;
    }
    assert_eq!(room.ask("deploy/web")?.never_says("fighting").json.get("fight"), None);
    room.visit(|page| {
        page.follows(".bar", "Timeline")?.reads(".labels", &["deployment", "web", "replicaset", "pod"])?;
        assert!(!page.text(".labels")?.contains("web\nfight") && !page.text("#patterns")?.contains("deployment web:"));
        page.ends_at(".legend", "alice")
    })?;
    Ok(())
}

#[test]
fn two_parties_overwrite_a_status_whatever_tells_them_apart() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("ingresses")?;
    let ingresses = room.path("networking.k8s.io/v1", "ingresses");
    let from_pod = |account: &str, pod: &str| {
        room.scene.endpoint.client(&room.scene.cluster.server.service_account("ingresses", account, pod)?)
    };
    let bystander = room.person(BYSTANDER)?;
    let fight = |name: &str, parties: [Client; 2]| -> Result<Value> {
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        room.scene
            .admin
            .post(&ingresses, &json!({"metadata": {"name": name}, "spec": {"defaultBackend": backend}}))?
            .ok()?;
        for (turn, party) in parties.iter().cycle().take(2 * ROUNDS).enumerate() {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": format!("10.0.0.{}", 1 + turn % 2)}]}}});
            party.patch(&format!("{ingresses}/{name}/status"), &status)?.ok()?;
            bystander.patch(&format!("{ingresses}/{name}"), &label(&turn.to_string()))?.ok()?;
        }
        let mut answer = room.ask(&format!("ingress/{name}"))?;
        answer.says("are fighting over status.loadBalancer.ingress[0].ip").says("updated status");
        assert!(!answer.json["fight"].to_string().contains(BYSTANDER));
        Ok(answer.json["fight"].take())
    };
    let accounts = fight("two-accounts", [from_pod("nginx", "nginx-a")?, from_pod("traefik", "traefik-a")?])?;
    assert_eq!(
        accounts["users"],
        json!(["system:serviceaccount:ingresses:nginx", "system:serviceaccount:ingresses:traefik"])
    );
    let pods = fight("two-pods", [from_pod("nginx", "nginx-a")?, from_pod("nginx", "nginx-b")?])?;
    assert_eq!(pods["pods"], json!(["nginx-a", "nginx-b"]));
    let one = from_pod("nginx", "nginx-a")?;
    let managers = fight("two-managers", [one.with("user-agent", "inner/1"), one.with("user-agent", "outer/1")])?;
    assert_eq!(managers["managers"], json!(["inner", "outer"]));
    room.visit(|page| {
        page.follows("#activity", "Show them")?.follows("#changes", "ingress two-pods")?;
        page.reads(".summary", &["the pods nginx-a and nginx-b", "are fighting over status.loadBalancer"])?;
        page.ends_at(".history", "ingresses/nginx")?.reads("#credentials", &["pod nginx-a", "pod nginx-b"])
    })?;
    Ok(())
}

#[test]
fn tokens_pile_up_since_their_account_keeps_being_reset() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("tokens")?;
    // Kubernetes no longer mints tokens by itself, so this writes what its controller did, and OpenShift's does.
    let (minter, operator) = (room.scene.workload("tokens", "minter")?, room.scene.workload("tokens", "operator")?);
    let bystander = room.person(BYSTANDER)?;
    for name in ["app", "other"] {
        room.scene.admin.post(&room.core("serviceaccounts"), &named(name))?.ok()?;
    }
    let mut last = String::new();
    for round in 0..ROUNDS {
        last = minter.post(&room.core("secrets"), &generated("app-token-"))?.ok()?.meta("name").to_owned();
        minter.patch(&room.core("serviceaccounts/app"), &json!({"secrets": [{"name": last}]}))?.ok()?;
        bystander
            .patch(&room.core("serviceaccounts/other"), &json!({"secrets": [{"name": format!("s{round}")}]}))?
            .ok()?;
        operator.patch(&room.core("serviceaccounts/app"), &json!({"secrets": null}))?.ok()?;
    }
    let fight = "service account tokens/minter and service account tokens/operator are fighting over secrets";
    room.ask("sa/app")?.says(fight).spares_the_bystander();
    for question in ["top --resource secrets --by user,name-prefix", "secret/app-token-*", &format!("secret/{last}")] {
        let answer = room.ask(question)?;
        answer.says("tokens/minter").says(&format!("{fight} of serviceaccount tokens/app"));
        assert_eq!(answer.each("relatedFights", "/fight/field"), json!(["secrets"]), "{question}");
    }
    room.visit(|page| {
        page.follows("#changes", &format!("secret {last}"))?.tells(&["tokens/minter", fight])?;
        page.follows(".related", "serviceaccount app")?.tells(&[fight])?.ends_at(".history", "tokens/operator")
    })?;
    Ok(())
}
