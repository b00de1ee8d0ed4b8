//! From `helm install` to `helm uninstall`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use lab::{
    audit::text,
    capture::plugin,
    client::Credential,
    helm,
    objects::{SECRETS, secret},
    packages::HELM_3,
    process::output,
};
use serde_json::{Value, json};

use super::{node::Node, says};

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/whodid/daemonsets/whodid";
const CULPRIT: &str = "Recreated by service account default/fleet (pod fleet-7d9c)";

pub fn helm(node: &Node, arguments: &str) -> Result<String> {
    helm::run(node.base, HELM_3, "secret", &node.kubeconfig, arguments)
}

fn ask_as(node: &Node, kubeconfig: &Path, arguments: &str) -> Result<String> {
    let ask = || output(&mut plugin(node.base, kubeconfig, arguments)?);
    // An emulated node can be slower than the plugin is patient.
    let is_answer = |outcome: &Result<String>| {
        !outcome.as_ref().map_or_else(ToString::to_string, Clone::clone).contains("no answer came in")
    };
    std::iter::repeat_with(ask).take(5).find(is_answer).context("the node is too slow to answer")?
}

pub fn ask(node: &Node, arguments: &str) -> Result<String> {
    ask_as(node, &node.kubeconfig, arguments)
}

/// Whether the API server has private copies of its code's pages, as it has under a uprobe.
fn is_probed(node: &mut Node) -> Result<bool> {
    let mapping = node.shell("grep -m1 -A20 'r-xp.*kube-apiserver' /proc/$(pidof kube-apiserver)/smaps")?;
    let copied = mapping.lines().find_map(|line| line.strip_prefix("Anonymous:")).context(mapping.clone())?;
    Ok(copied.trim() != "0 kB")
}

pub fn chart(node: &mut Node) -> Result<()> {
    let error = ask(node, "log").err().context("there was an answer without agents")?;
    says(&error.to_string(), &["there are no agents in this cluster", "helm install"])?;
    // `kubectl logs` is a read.
    let values = "--set record=all,readers[0].kind=Group,readers[0].name=sre";
    helm(node, &format!("install whodid {} {values}", helm::chart().display()))?;
    node.ready_pod("whodid")?;
    ensure!(is_probed(node)?, "the agent is ready, and the server's code has no probe");
    Ok(())
}

pub fn delete_until_it_is_back(node: &mut Node) -> Result<()> {
    let exists = |node: &mut Node| Ok(node.admin.get(&format!("{SECRETS}/app-secret"))?.status == 200);
    node.wait("the Secret", exists)?;
    node.kubectl("delete secret app-secret --wait=false")?;
    node.wait("the Secret to come back", exists)
}

pub fn the_secret_that_comes_back(node: &mut Node) -> Result<()> {
    delete_until_it_is_back(node)?;
    node.wait("its record", |node| Ok(ask(node, "secret/app-secret")?.contains("Recreated")))?;
    let answer = ask(node, "secret/app-secret")?;
    says(&answer, &[CULPRIT, "after kubernetes-admin deleted it", "10.42.0.", "Coverage: cp-1 since", "no gaps"])
}

pub fn readers(node: &mut Node) -> Result<()> {
    let member_of =
        |group| node.base.kubeconfig(&node.endpoint, &Credential::cert(node.base.ca.client(group, &[group])?));
    says(&ask_as(node, &member_of("sre")?, "secret/app-secret")?, &[CULPRIT, "no gaps"])?;
    let error = ask_as(node, &member_of("guests")?, "secret/app-secret").err().context("a guest got an answer")?;
    says(&error.to_string(), &["whodid-reader", "forbidden"])?;

    // From the pod network, metrics can be had and records cannot.
    let address = node.pods("whodid")?[0]["status"]["podIP"].take();
    let fetch = |port| format!("wget -q -O - http://{}:{port}/metrics 2>&1; true", text(&address));
    says(&node.shell(&fetch(9464))?, &["whodid_attached_servers 1"])?;
    says(&node.shell(&fetch(9465))?, &["Connection refused"])
}

/// An agent goes on without the probes that a kernel rejects, so only their results show that this one takes them.
pub fn changes_and_causes(node: &mut Node) -> Result<()> {
    let stranger = node.endpoint.client(&Credential::token("not-a-token"))?;
    ensure!(stranger.post(SECRETS, &secret("refused"))?.status == 401, "an unknown token was let in");
    node.kubectl("label pod fleet-7d9c tier=edge")?;
    // Its kubectl would also start again and again in the next step, while the server is away.
    node.kubectl("delete pod fleet-7d9c --grace-period=1")?;
    node.wait("the kubelet's delete", |node| Ok(ask(node, "log pod/fleet-7d9c --verb delete")?.contains("kubelet")))?;
    says(&ask(node, "pod/fleet-7d9c")?, &["Deleted by kubernetes-admin", "labels.tier", "edge"])?;
    says(&ask(node, "log --status 401 -o json")?, &[r#""refusal":{"#, r#""credential":"#])
}

/// The later steps attach again, and start a new agent. That is a case of its own, since aya asks a kernel only once.
pub fn lock_down(node: &mut Node) -> Result<()> {
    let raise =
        "mount -t securityfs none /sys/kernel/security && cd /sys/kernel/security && echo confidentiality >lockdown";
    says(&node.shell(&format!("{raise} && cat lockdown"))?, &["[confidentiality]"])
}

pub fn server_restart(node: &mut Node) -> Result<()> {
    let agent = node.ready_pod("whodid")?;
    node.restart_server()?;
    let followed = format!("ready: tracing the API server in process {}\n", node.server()?);
    node.wait("the agent to follow", |node| Ok(node.kubectl(&format!("-n whodid logs {agent}"))?.contains(&followed)))?;
    node.admin.post(SECRETS, &secret("after-restart"))?.ok()?;
    node.wait("its record", |node| Ok(ask(node, "secret/after-restart")?.contains("Created by kubernetes-admin")))?;
    says(&ask(node, "secret/after-restart")?, &["a gap on cp-1", "the API server was down or starting"])?;
    ensure!(node.pods("whodid")?[0]["status"]["containerStatuses"][0]["restartCount"] == 0, "the agent restarted");
    Ok(())
}

pub fn agent_restart(node: &mut Node) -> Result<()> {
    let set_privileged = |node: &Node, value: bool| {
        let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/securityContext/privileged", "value": value}]);
        node.admin.send("PATCH", DAEMON_SET, "application/json-patch+json", patch.to_string())?.ok()
    };
    let first = node.ready_pod("whodid")?;
    set_privileged(node, false)?;
    let mut status = Value::Null;
    node.wait("an agent that fails", |node| {
        status = node.pods("whodid")?.last().context("no pod")?["status"]["containerStatuses"][0].clone();
        Ok(status.to_string().contains("missing CAP_SYS_ADMIN"))
    })?;
    ensure!(status["ready"] == false, "{status}");
    says(&status.to_string(), &["in a privileged pod with hostPID"])?;
    let error = ask(node, "log").err().context("a failing agent answered")?;
    says(&error.to_string(), &["the agent on cp-1 did not answer", "kubectl -n whodid"])?;

    set_privileged(node, true)?;
    ensure!(node.ready_pod("whodid")? != first, "the first pod is still there");
    says(&ask(node, "secret/app-secret")?, &[CULPRIT, "whodid was not running"])?;
    // This agent started under lockdown.
    node.kubectl("label secret after-restart mode=locked")?;
    node.wait("the change", |node| Ok(ask(node, "secret/after-restart")?.contains("labels.mode")))
}

pub fn removal(node: &mut Node) -> Result<()> {
    ensure!(is_probed(node)?, "there is no probe to remove");
    helm(node, "uninstall whodid")?;
    node.wait("the agent to go", |node| Ok(node.pods("whodid")?.is_empty()))?;
    ensure!(!is_probed(node)?, "the server's code still differs from its file");
    node.admin.post(SECRETS, &secret("after-removal"))?.ok()?;
    says(&node.shell("stat -c '%a %n' /var/lib/whodid/whodid.db")?, &["600 "])
}
