//! What altered a write, and what refused it.

use anyhow::Result;
use lab::{client::Credential, needs_root, objects::*, wait_for, webhook};
use serde_json::json;

use super::BYSTANDER;
use crate::truth::room::Room;

#[test]
fn a_webhook_inflates_limits_and_a_limit_range_refuses_them() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("inflated")?;
    let inflate =
        json!([{"op": "add", "path": "/spec/containers/0/resources", "value": {"limits": {"memory": "64Gi"}}}]);
    webhook::install(&room.scene.cluster, "mutating", room.namespace, move |request| {
        (request["kind"]["kind"] == "Pod" && request["name"] != "plain").then(|| webhook::patching(&inflate))
    })?;
    // This one is asked too, and alters nothing.
    webhook::install(&room.scene.cluster, "validating", room.namespace, |_| None)?;
    let range =
        json!({"metadata": {"name": "small"}, "spec": {"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}});
    room.scene.admin.post(&room.core("limitranges"), &range)?.ok()?;
    let mut workload = deployment("web");
    workload["spec"]["template"]["metadata"]["labels"]["hooked"] = json!("true");
    room.scene.admin.post(&room.path("apps/v1", "deployments"), &workload)?.ok()?;
    let mut plain = pod("plain");
    plain["metadata"]["labels"] = json!({"hooked": "true"});
    let accepted = room.person(BYSTANDER)?.post(&room.core("pods"), &plain)?.ok()?;
    let refused = wait_for("the controller's attempt", || {
        Ok(room.ask("log --resource pods --status 403")?.json["records"].get(0).cloned())
    })?;

    assert_eq!(refused["mutatedBy"], json!(["mutating.lab.example.com"]));
    assert_eq!(refused["refusal"], json!({"reason": "Forbidden", "by": "LimitRanger"}));
    for question in ["log --resource pods --status 403", "pod/web-*"] {
        room.ask(question)?
            .says("altered by webhook mutating.lab.example.com")
            .says("refused by LimitRanger")
            .spares_the_bystander();
    }
    assert_eq!(room.scene.capture.record(accepted.audit_id())?.get("mutatedBy"), None);
    room.visit(|page| {
        page.reads("#refusals", &["replicaset-controller", "403 LimitRanger"])?
            .follows("#refusals", "403 LimitRanger")?;
        page.reads(".row", &["altered by webhook mutating.lab.example.com", "refused by LimitRanger"])
    })?;
    Ok(())
}

#[test]
fn a_flood_of_stale_tokens_says_why_each_was_refused() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("stale")?;
    let server = &room.scene.cluster.server;
    let [of_gone_pod, valid] =
        [server.service_account("stale", "app", "gone")?, server.service_account("stale", "app", "there")?];
    room.scene.admin.delete(&room.core("pods/gone"))?.ok()?;
    let flood = |credential: &Credential, agent: &str| {
        let client = room.scene.endpoint.client_over(lab::client::Http::One, credential)?.with("user-agent", agent);
        (0..20).try_for_each(|_| client.get(&room.core("pods")).map(drop))
    };
    flood(&of_gone_pod, "old-pod/1")?;
    flood(&valid, BYSTANDER)?;
    flood(&Credential::token("made-up"), "scanner/1")?;

    let top = room.ask("top --status 401 --by user-agent,refusal")?;
    assert_eq!(
        top.spares_the_bystander().each("rows", "/key"),
        json!([{"user-agent": "old-pod/1", "refusal": "token-invalidated"}, {"user-agent": "scanner/1", "refusal": "token-unknown"}])
    );
    room.ask("log --status 401 --tail 21")?.says("the token has been invalidated").says("invalid bearer token");
    room.visit(|page| {
        page.reads("#refusals", &["old-pod/1", "401 token-invalidated", "20", "scanner/1", "401 token-unknown"])?;
        page.follows("#refusals", "token-invalidated")?
            .reads("main", &["20 requests", "the token has been invalidated"])?;
        page.unfolds(&["unauthenticated"], "old-pod/1")?.reads(".facts", &["Address", "127.0.0.1"])
    })?;
    Ok(())
}
