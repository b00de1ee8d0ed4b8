//! The chart in webhook mode: an unprivileged pod with a volume, which the server calls through its Service.

use anyhow::{Result, ensure};
use lab::{helm, workspace};
use serde_json::json;

use super::{
    install::{ask, delete_until_it_is_back, helm},
    node::Node,
    says,
};

const CULPRIT: &str = "service account default/fleet (pod fleet-7d9c) asked to recreate it";

pub fn chart(node: &mut Node) -> Result<()> {
    node.shell("mkdir /var/lib/volume")?;
    let is_here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let volume = json!({"metadata": {"name": "volume"}, "spec": {
        "capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/lib/volume"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [is_here]}},
    }});
    node.admin.post("/api/v1/persistentvolumes", &volume)?.ok()?;
    // The only node is a control-plane node, and no kube-proxy leads from a pod to the server.
    let values = json!({
        "mode": "webhook", "namespace": {"name": "hook"}, "webhook": {"tolerations": [{"operator": "Exists"}]},
        "extraEnv": [{"name": "KUBERNETES_SERVICE_HOST", "value": "10.0.2.15"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}],
    });
    std::fs::write(node.base.folder().join("webhook.json"), values.to_string())?;
    helm(node, &format!("install hook {} -f webhook.json", helm::chart().display()))?;
    node.kubectl("label namespace default pod-security.kubernetes.io/enforce=privileged")?;
    node.kubectl(&format!("create -f {}", workspace().join("xtask/src/vm/fleet.yaml").display()))?;
    node.ready_pod("hook").map(drop)
}

pub fn the_secret_that_comes_back(node: &mut Node) -> Result<()> {
    delete_until_it_is_back(node)?;
    node.wait("its record", |node| Ok(ask(node, "secret/app-secret")?.contains("recreate")))?;
    says(
        &ask(node, "secret/app-secret")?,
        &[CULPRIT, "after kubernetes-admin asked to delete it", "Coverage: webhook"],
    )?;
    says(&node.shell("stat -c '%u %n' /var/lib/volume/whodid.db")?, &["65532 "])?;

    helm(node, "uninstall hook")?;
    let left = node.kubectl("get validatingwebhookconfigurations -o name")?;
    ensure!(left.is_empty(), "{left} is still registered");
    Ok(())
}
