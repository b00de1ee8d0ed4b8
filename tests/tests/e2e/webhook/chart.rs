//! The chart in webhook mode, with its own rights, certificate and flags. `cargo xtask vm-test` runs its pod.

use std::fs;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    audit::text,
    backend::EchoServer,
    capture::{Capture, plugin, whodid},
    client::Credential,
    cluster::Cluster,
    helm,
    objects::*,
    packages::{HELM_3, HELM_4},
    process::{free_port, output},
};
use serde_json::{Value, json};

use super::{REGISTRATIONS, registrations};
use crate::{
    checks::{no_leaks, says},
    cluster::chart::helm,
    truth::answer::ask,
};

/// It is not one of those in which the plugin looks first.
const NAMESPACE: &str = "/api/v1/namespaces/whodid-x";

/// Does what a kubelet and a network would: runs the pod's container, and leads its Service to it.
fn run_pod(cluster: &Cluster, port: u16) -> Result<Capture> {
    let (base, admin) = (&cluster.base, &cluster.server.admin);
    let mut pod =
        admin.get("/apis/apps/v1/namespaces/whodid-x/deployments/whodid")?.ok()?.body["spec"]["template"].take();
    pod["metadata"]["name"] = json!("whodid-0");
    pod["spec"]["nodeName"] = json!("worker");
    // The namespace enforces the restricted level.
    admin.post(&format!("{NAMESPACE}/pods"), &pod)?.ok()?;
    admin.patch(&format!("{NAMESPACE}/pods/whodid-0/status"), &json!({"status": {"phase": "Running"}}))?.ok()?;
    let alias = json!({"metadata": {"name": "whodid"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    admin.put(&format!("{NAMESPACE}/services/whodid"), &alias)?.ok()?;
    let to_port = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": port}]);
    admin
        .send("PATCH", &format!("{REGISTRATIONS}/whodid"), "application/json-patch+json", to_port.to_string())?
        .ok()?;

    let files = admin.get(&format!("{NAMESPACE}/secrets/whodid-webhook"))?.ok()?.body["data"].take();
    fs::create_dir(base.folder().join("webhook"))?;
    for (name, content) in files.as_object().context("no data")? {
        fs::write(base.folder().join("webhook").join(name), BASE64_STANDARD.decode(text(content))?)?;
    }
    let token =
        admin.post(&format!("{NAMESPACE}/serviceaccounts/whodid/token"), &json!({}))?.ok()?.body["status"]["token"]
            .take();
    let local = |value: &Value| {
        text(value).replace("/etc/whodid", &base.folder().to_string_lossy()).replace("$(POD_IP)", "127.0.0.1")
    };
    let mut command = whodid("")?;
    command.args(pod["spec"]["containers"][0]["args"].as_array().context("no args")?.iter().map(local));
    command.arg("--kubeconfig").arg(base.kubeconfig(&cluster.server.endpoint, &Credential::token(text(&token)))?);
    Capture::start(base, &mut command, &base.fresh_path("data"))
}

/// The chart's rights leave Secrets out.
fn secrets_are_confirmed_by_their_next_review(cluster: &Cluster, webhook: &Capture) -> Result<()> {
    let admin = &cluster.server.admin;
    let fleet = cluster.server.endpoint.client(&cluster.server.service_account("fleet", "agent", "agent-7d9c")?)?;
    let path = format!("{SECRETS}/app-secret");
    for _ in 0..2 {
        admin.delete(&path)?;
        fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    }
    let answer = ask(webhook, "secret/app-secret")?;
    answer.starts("Admitted, not confirmed: service account fleet/agent (pod agent-7d9c) asked to recreate it");
    answer.says("after kubernetes-admin asked to delete it");
    assert_eq!(answer.each("records", "/review"), json!(["confirmed-later", "admitted", "admitted"]));
    ask(webhook, "top --name app-secret")?.says("1 (+1 admitted)").says("0 (+1 admitted)");
    ask(webhook, "log --resource secrets --action created")?.is_limited_by("unconfirmed");

    assert_eq!(admin.post(SECRETS, &secret("app-secret"))?.status, 409);
    admin.patch(&path, &json!({"stringData": {"password": "new"}}))?.ok()?;
    admin.patch(&format!("{path}?dryRun=All"), &json!({}))?.ok()?;
    let answer = ask(webhook, "secret/app-secret")?;
    answer.starts("Last changed by kubernetes-admin").says("Recreated by service account fleet/agent");
    assert_eq!(
        answer.each("records", "/action"),
        json!(["created", "deleted", "created", "unknown", "updated", "dry run"])
    );

    helm::write_chart(&cluster.base, 0)?;
    for _ in 0..2 {
        helm(cluster, HELM_3, "upgrade --install shop ./chart")?;
    }
    let release = ask(webhook, "helm shop")?;
    assert_eq!(
        release.starts("Revision 2 of shop was made by kubernetes-admin").each("revisions", "/status"),
        json!(["superseded", "deployed"])
    );
    release.says("deployed, not confirmed");
    helm(cluster, HELM_3, "uninstall shop")?;
    let changes = ask(webhook, "changes -n default")?;
    assert_eq!(
        changes.says("helm uninstall shop (not confirmed)").text.matches("helm uninstall").count(),
        1,
        "{}",
        changes.text
    );
    no_leaks(webhook, [])
}

#[test]
fn the_chart_installs_a_webhook_that_is_called_and_found() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, admin) = (&cluster.base, &cluster.server.admin);
    cluster.server.install_widgets()?;
    EchoServer::start(&base.ca)?.serve_node(admin, "worker", "plain")?;
    says(
        &helm(&cluster, HELM_3, "install whodid CHART --set namespace.name=whodid-x")?,
        &["no agent runs", "--set mode=webhook"],
    );
    let port = free_port()?;
    let ports = format!("webhook.port={port},query.port={},metrics.port={}", free_port()?, free_port()?);
    let upgrade = format!("upgrade whodid CHART --reset-then-reuse-values --set mode=webhook,{ports}");
    says(&helm(&cluster, HELM_3, &upgrade)?, &["watchSecrets=true", "no default StorageClass"]);

    let before = registrations(admin)?.remove(0)["webhooks"][0].take();
    helm(
        &cluster,
        HELM_4,
        "upgrade whodid CHART --reuse-values --set webhook.include={events},webhook.excludeResources={podtemplates}",
    )?;
    let mut charts = registrations(admin)?.remove(0)["webhooks"][0].take();
    assert_eq!(charts["clientConfig"].take(), before["clientConfig"], "an upgrade changed the certificate or the path");
    let flags = "--exclude-namespace whodid-x --include events --exclude-resource PodTemplate --changes off";
    let mut registered = Capture::webhook(base, &cluster.kubeconfig()?, flags)?;
    let mut own = registrations(admin)?.remove(1)["webhooks"][0].take();
    own["clientConfig"].take();
    assert_eq!(charts, own);
    registered.terminate()?;

    let webhook = run_pod(&cluster, port)?;
    let log = webhook.process.log();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("WARN"))
            .map(|line| line.contains("writes to secrets"))
            .collect::<Vec<_>>(),
        [true],
        "{log}"
    );
    admin.post(WIDGETS, &widget(json!({"name": "w"})))?.ok()?;
    let answer = output(&mut plugin(base, &cluster.kubeconfig()?, "widget/w")?)?;
    says(&answer, &["Created by kubernetes-admin", "Coverage: webhook since"]);
    assert!(!answer.contains("no agent"), "{answer}");
    secrets_are_confirmed_by_their_next_review(&cluster, &webhook)?;

    let autopilot = helm(
        &cluster,
        HELM_4,
        "template CHART --set mode=webhook,webhook.provider=gke-autopilot,webhook.hostNetwork=true",
    )?;
    says(&autopilot, &["enforce: privileged", "targetPort: 10260", "--exclude-resource=nodes,persistentvolumes"]);
    assert!(!autopilot.contains(r#"apiGroups: ["*"]"#) && !autopilot.contains("nodes/*"), "{autopilot}");
    for (value, cause) in [("excludeResources={secret}", "give the plural"), ("port=9464", "must differ")] {
        let refusal = helm(&cluster, HELM_4, &format!("template CHART --set mode=webhook,webhook.{value}"));
        says(&refusal.unwrap_err().to_string(), &[cause]);
    }
    helm(&cluster, HELM_3, "uninstall whodid")?;
    assert!(
        admin.get(&format!("{NAMESPACE}/persistentvolumeclaims/whodid"))?.ok()?.meta("deletionTimestamp").is_empty()
    );
    assert_eq!(registrations(admin)?, [json!(null); 0]);
    Ok(())
}
