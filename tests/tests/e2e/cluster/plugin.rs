//! `kubectl whodid` on a control plane of three API servers.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use lab::{
    audit::text,
    backend::EchoServer,
    capture::{Capture, json_lines, plugin, whodid},
    client::{Client, Credential},
    cluster::{ApiServer, Base, Cluster},
    helm, needs_root,
    objects::*,
    packages::{self, HELM_3, LATEST},
    process::{Process, free_port, output},
    ui::{Ui, Visitor},
    wait_until,
};
use serde_json::{Value, json};

use crate::checks::{refused, says};

/// A server's Lease is named after its host, so each gets a host name of its own.
fn server_on(base: &Base, host: &str) -> Result<ApiServer> {
    let mut command = Command::new("unshare");
    command.args(["--uts", "sh", "-c", r#"echo "$0" >/proc/sys/kernel/hostname && exec "$@""#, host]);
    command.arg(packages::server("kube-apiserver", LATEST)?);
    base.launch(command, free_port()?, &[""; 0])
}

/// An agent's pod as the kubelet would report it.
fn add_pod(admin: &Client, namespace: &str, name: &str, node: &str, port: u16) -> Result<()> {
    let (path, mut object) = (format!("/api/v1/namespaces/{namespace}/pods"), pod(name));
    object["metadata"]["labels"] = json!({"app.kubernetes.io/name": "whodid"});
    object["spec"]["nodeName"] = json!(node);
    object["spec"]["hostPID"] = json!(namespace.starts_with("whodid"));
    object["spec"]["containers"][0]["ports"] = json!([{"name": "query", "containerPort": port}]);
    admin.post(&path, &object)?.ok()?;
    admin.patch(&format!("{path}/{name}/status"), &json!({"status": {"phase": "Running"}}))?.ok().map(drop)
}

struct Node {
    name: String,
    port: u16,
    server: ApiServer,
    data_dir: PathBuf,
}

impl Node {
    fn agent(&self, base: &Base) -> Result<Capture> {
        let (pid, Self { name, port, .. }) = (self.server.process.pid(), self);
        let flags = format!("agent --pid {pid} --node-name {name} --query-listen 127.0.0.1:{port}");
        Capture::start(base, &mut whodid(&flags)?, &self.data_dir)
    }
}

fn json(base: &Base, kubeconfig: &Path, question: &str) -> Result<Value> {
    Ok(serde_json::from_str(&output(&mut plugin(base, kubeconfig, &format!("{question} -o json"))?)?)?)
}

#[test]
fn three_agents_give_one_answer_and_say_when_one_is_missing() -> Result<()> {
    needs_root!();
    let base = Base::start()?;
    let kubelet = EchoServer::start(&base.ca)?;
    let node = |name: &str| -> Result<_> {
        let server = server_on(&base, name)?;
        kubelet.serve_node(&server.admin, name, name)?;
        Ok(Node { name: name.into(), port: free_port()?, server, data_dir: base.fresh_path("data") })
    };
    let nodes = [node("cp-1")?, node("cp-2")?, node("cp-3")?];
    let admin = &nodes[0].server.admin;
    let config_of = |node: &Node, name: &str, group| {
        base.kubeconfig(&node.server.endpoint, &Credential::cert(base.ca.client(name, &[group])?))
    };
    let root = config_of(&nodes[0], "root", "system:masters")?;
    let install = format!("install whodid {} --set readers[0].kind=Group,readers[0].name=sre", helm::chart().display());
    helm::run(&base, HELM_3, "secret", &root, &install)?;
    let reader = config_of(&nodes[0], "reader", "sre")?;
    let ask = |question: &str| output(&mut plugin(&base, &reader, question)?);
    let add_agent = |node: &Node| {
        add_pod(admin, "whodid", &format!("whodid-{}", node.name), &node.name, node.port)?;
        node.agent(&base)
    };

    let _first = [add_agent(&nodes[0])?, add_agent(&nodes[1])?];
    wait_until("three Leases", || {
        Ok(ask("top").is_ok_and(|top| top.contains("1 of 3 API servers has no agent: cp-3")))
    })?;
    let mut third = add_agent(&nodes[2])?;
    // A second pod on a node, as in a rollout, must not count its store twice.
    add_pod(admin, "whodid", "whodid-cp-1-old", "cp-1", nodes[0].port)?;

    helm::write_chart(&base, 0)?;
    let mut versions = vec![];
    for (index, node) in nodes.iter().cycle().take(9).enumerate() {
        let (client, path) = (&node.server.admin, format!("{SECRETS}/shared"));
        let change = json!({"stringData": {"turn": index.to_string()}});
        let reply = if index == 0 { client.post(SECRETS, &secret("shared")) } else { client.patch(&path, &change) };
        versions.push((reply?.ok()?.meta("resourceVersion").to_owned(), node.name.clone()));
        for _ in 0..10 * index {
            client.post(CONFIG_MAPS, &generated("pile-"))?.ok()?;
        }
    }
    for node in &nodes {
        let author = config_of(node, &format!("author-{}", node.name), "system:masters")?;
        helm::run(&base, HELM_3, "secret", &author, "upgrade --install shop ./chart")?;
        node.server.admin.post(SECRETS, &generated("last-"))?.ok()?;
    }
    wait_until("the stores", || Ok(ask("log --resource secrets")?.matches("last-").count() == 3))?;

    let history = json(&base, &reader, "secret/shared")?;
    let change = |record: &Value| (text(&record["effects"][0]["resourceVersion"]).into(), text(&record["node"]).into());
    assert_eq!(history["records"].as_array().unwrap().iter().map(change).collect::<Vec<_>>(), versions);
    assert_eq!(json_lines(&ask("log --name shared -o json")?)?.iter().map(change).collect::<Vec<_>>(), versions);
    says(&ask("secret shared")?, &["Coverage: cp-1, cp-2, cp-3 since", "no gaps"]);
    let pile = |top: &Value| json!([top["rows"][0]["key"], top["rows"][0]["count"], top["coverage"]["complete"]]);
    let top = "top --resource cm --by name-prefix";
    assert_eq!(pile(&json(&base, &reader, top)?), json!([{"name-prefix": "pile-"}, 360, true]));
    says(&ask("helm shop")?, &["author-cp-1", "author-cp-2", "author-cp-3"]);
    let named = format!("secret/shared -n other --context lab --kubeconfig {}", reader.display());
    says(&output(&mut plugin(&base, Path::new("/nonexistent"), &named)?)?, &["Nobody tried", "default"]);

    let follow_into = |file: &Path| {
        let mut follow = plugin(&base, &reader, "log -f --name live")?;
        let mut follow = Process::spawn(follow.stdout(File::create(file)?), &base.fresh_path("follow.log"))?;
        follow.wait_for_log("Coverage").map(|_| follow)
    };
    let (followed, followed_late) = (base.fresh_path("followed"), base.fresh_path("followed"));
    let mut follow = follow_into(&followed)?;
    let touch = |node: &Node, count: usize| {
        node.server.admin.delete(&format!("{SECRETS}/live"))?;
        let lines = || Ok::<_, anyhow::Error>(std::fs::read_to_string(&followed)?.matches("live").count());
        wait_until("the followed record", || Ok(lines()? == count))
    };
    nodes.iter().zip(1..).try_for_each(|(node, count)| touch(node, count))?;

    let ui = Ui::start(&mut plugin(&base, &reader, "ui --no-open --name live")?, &base.fresh_path("ui.log"))?;
    let browser = crate::page::browser()?;
    let page = browser.as_ref().map(Visitor);
    let forwards = || Ok::<_, anyhow::Error>(ask("log --resource pods/portforward")?.matches("portforward").count());
    if let Some(page) = &page {
        let before = forwards()?;
        page.opens(&ui.at("requests?resource=secrets&name=live&all=1"))?
            .reads("main", &["3 requests", "kubectl whodid log", "--context lab"])?;
        page.follows(".bar", "Live")?.reads(".coverage", &["cp-1, cp-2, cp-3 since", "no gaps"])?;
        // The page has used the tunnels that it had, and so only the second count has made any.
        assert_eq!(forwards()?, before + nodes.len());
    }

    third.terminate()?;
    follow.wait_for_log("incomplete until the agent on cp-3 answers again")?;
    touch(&nodes[1], 4)?;
    says(
        &ask("secret/shared")?,
        &["cp-1, cp-2 since", "incomplete", "the agent on cp-3 did not answer", "logs whodid-cp-3"],
    );
    assert_eq!(pile(&json(&base, &reader, top)?), json!([{"name-prefix": "pile-"}, 210, false]));
    let mut late = follow_into(&followed_late)?;
    if let Some(page) = &page {
        page.waits_until(".incomplete", "the agent on cp-3 did not answer", true)?;
    }

    admin.delete("/api/v1/namespaces/whodid/pods/whodid-cp-3?gracePeriodSeconds=0")?.ok()?;
    add_pod(admin, "whodid", "whodid-cp-3-new", "cp-3", nodes[2].port)?;
    let _third = nodes[2].agent(&base)?;
    touch(&nodes[2], 5)?;
    follow.wait_for_log("the agent on cp-3 answers again, and")?;
    says(&std::fs::read_to_string(followed)?, &["whodid was not running"]);

    if let Some(page) = &page {
        page.waits_until("h2", "5 requests", true)?.reads(".incomplete", &["a gap on cp-3"])?.check_console()?;
        assert!(!page.text(".incomplete")?.contains("did not answer"));
    }

    late.wait_for_log("the agent on cp-3 answers now")?;
    nodes[2].server.admin.post(SECRETS, &secret("live"))?.ok()?;
    wait_until("the late agent's record", || Ok(std::fs::read_to_string(&followed_late)?.contains("create")))
}

#[test]
fn each_obstacle_is_named_with_its_remedy() -> Result<()> {
    let cluster = Cluster::start()?;
    let (base, admin, root) = (&cluster.base, &cluster.server.admin, cluster.kubeconfig()?);
    let ask = |kubeconfig: &Path, question: &str, cause: &str| {
        plugin(base, kubeconfig, question).map(|mut command| refused(&mut command, 1, cause))
    };
    EchoServer::start(&base.ca)?.serve_node(admin, "cp-1", "plain")?;
    // A tenant's pod with the label is no agent.
    add_pod(admin, "default", "impostor", "cp-1", free_port()?)?;
    ask(&root, "log", "there are no agents in this cluster; install them")?;
    ask(&root, "log --agent-namespace kube-public", "no agents in the namespace kube-public")?;

    for namespace in ["whodid-a", "whodid-b"] {
        admin.post("/api/v1/namespaces", &named(namespace))?.ok()?;
        add_pod(admin, namespace, "agent", "cp-1", free_port()?)?;
    }
    ask(&root, "log", "agents in whodid-a and whodid-b; choose with --agent-namespace")?;
    ask(&root, "log --agent-namespace whodid-a", "the agent on cp-1 did not answer: its pod is not serving queries")?;
    admin.patch("/api/v1/namespaces/whodid-b/pods/agent/status", &json!({"status": {"phase": "Pending"}}))?.ok()?;
    ask(&root, "log --agent-namespace whodid-b", "its pod is Pending; see `kubectl -n whodid-b describe pod agent`")?;

    let guest = base.kubeconfig(&cluster.server.endpoint, &Credential::cert(base.ca.client("guest", &[])?))?;
    ask(&guest, "log", "you may not look for the agents; have the Role whodid-reader bound to you")?;
    base.kubectl(&root, "create clusterrole lister --verb list --resource pods")?;
    cluster.server.grant("lister", "guest")?;
    ask(&guest, "log --agent-namespace whodid-a", "you may not reach it; have the Role whodid-reader in whodid-a")?;

    let Cluster { mut server, base, .. } = cluster;
    server.process.kill();
    refused(&mut plugin(&base, &root, "log")?, 1, "cannot look for the agents: cannot reach the API server");
    Ok(())
}
